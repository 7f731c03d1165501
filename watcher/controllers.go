package watcher

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

const (
	// localAttempts is how many attempts go to the controller on the attachment's
	// own node before any other is tried.
	localAttempts = 3

	// stayAttempts is how often at most a controller that never answers is called
	// before another gets a try.
	stayAttempts = 10

	// oneAtATimeFor is how long a plugin's word that it is busy is remembered.
	oneAtATimeFor = time.Hour
)

// controllers chooses among a plugin's controllers, and remembers what their
// answers have shown.
type controllers struct {
	mu sync.Mutex

	// unanswered holds the keys whose last call timed out, with the controller
	// that it went to, if any.
	unanswered map[key]string

	busyUntil map[string]time.Time // by plugin
	byNode    map[string]nodeIndex // by plugin
}

// nodeIndex files the controllers of one version of a plugin's row by node.
type nodeIndex struct {
	row    *tables.Plugin
	onNode map[string]structs.Controller
}

// choose returns the controller for a call that concerns a node, which may be
// empty. The plugin must have a healthy one. last may be nil.
func (c *controllers) choose(t *tables.Tables, k key, plugin, node string, last *tables.Failure) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	attempt := attempts(last)
	var all []structs.Controller
	for row := range t.ControllersOf(plugin).All {
		all = append(all, *row)
	}
	healthy := func(c structs.Controller) bool { return c.Healthy && (c.Node == "" || t.Node(c.Node).Ready()) }

	// A controller that timed out alone knows of the call that is pending.
	i, found := slices.BinarySearchFunc(all, c.unanswered[k], func(c structs.Controller, id string) int {
		return strings.Compare(c.ID, id)
	})
	turn := attempt
	switch {
	case !found || !healthy(all[i]):
	case attempt == 0 || attempt%stayAttempts != 0:
		return all[i].ID
	default:
		for j := range all {
			if next := all[(i+1+j)%len(all)]; healthy(next) {
				return next.ID
			}
		}
	}

	// The one on the node may be the only one that can serve it, so it has every
	// other attempt even when it keeps failing.
	if local := index(all)[node]; healthy(local) {
		if attempt < localAttempts || attempt%2 == 0 {
			return local.ID
		}
		turn = attempt / 2
	}

	// The others take turns. The search ends early, since there may be thousands.
	var passed []string
	for _, candidate := range all {
		if !healthy(candidate) {
			continue
		}
		if len(passed) == turn {
			return candidate.ID
		}
		passed = append(passed, candidate.ID)
	}
	return passed[turn%len(passed)]
}

func index(all []structs.Controller) map[string]structs.Controller {
	onNode := map[string]structs.Controller{}
	for _, controller := range slices.Backward(all) {
		if controller.Node != "" && controller.Healthy {
			onNode[controller.Node] = controller
		}
	}
	return onNode
}

// note takes in how a call ended.
func (c *controllers) note(k key, plugin, controller string, a answer, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, pending := c.unanswered[k]
	switch {
	case a.timedOut:
		put(&c.unanswered, k, controller)
	case a.is(structs.ErrBusy) && pending:
		// It is busy with this very key's last call, which says nothing of others.
	case a.is(structs.ErrBusy) && controller != "":
		put(&c.busyUntil, plugin, now.Add(oneAtATimeFor))
	default:
		delete(c.unanswered, k)
	}
}

// timedOut reports whether a key's last call did.
func (c *controllers) timedOut(k key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.unanswered[k]
	return ok
}

// oneAtATime reports whether a plugin takes only one call for a disk at once.
func (c *controllers) oneAtATime(plugin string, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.busyUntil[plugin].After(now)
}

func (c *controllers) forget(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unanswered, k)
}

// put writes to a map, which it makes if need be.
func put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[k] = v
}
