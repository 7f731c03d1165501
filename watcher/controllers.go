package watcher

import (
	"cmp"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

const (
	// localAttempts is how many attempts go to the controller on the attachment's
	// own node before any other is tried.
	localAttempts = 3

	// stayAttempts is how often in a row a controller that does not answer is called
	// before another gets a try.
	stayAttempts = 10

	// oneAtATimeFor is how long a plugin's word that it is busy is remembered.
	oneAtATimeFor = time.Hour
)

// controllers chooses among a plugin's controllers, and remembers what the
// answers to calls have shown.
type controllers struct {
	mu        sync.Mutex
	failed    map[key]failedCall
	busyUntil map[string]time.Time // by plugin
}

// failedCall is what is known of a key's last call, if that failed.
type failedCall struct {
	controller string // empty for a call to a node

	// unanswered counts the calls in a row that this controller has left pending.
	unanswered int

	// turn is the last controller that was called because it was the next one.
	turn string
}

// choose returns the controller for a call that concerns a node, which may be
// empty. The plugin must have a healthy one. failure may be nil.
func (c *controllers) choose(t *tables.Tables, k key, plugin, node string, failure *tables.Failure) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, known := c.failed[k]
	if !known && failure != nil {
		last.controller = failure.Controller // an earlier leader's choice
		if failure.Unanswered {
			last.unanswered = 1
		}
	}

	// A controller that has not answered alone knows of the call that is pending.
	givenUp := last.unanswered >= stayAttempts
	if last.unanswered > 0 && !givenUp && t.Serves(t.Controller(plugin, last.controller)) {
		return last.controller
	}

	// The one on the node may be the only one that can serve it, so it has every
	// other attempt even when it keeps failing.
	if n := attempts(failure); !givenUp && (n < localAttempts || n%2 == 0) {
		for local := range t.ControllersOnNode(node).All {
			if local.Plugin == plugin && t.Serves(local) {
				return local.ID
			}
		}
	}

	last.turn = t.NextController(plugin, cmp.Or(last.turn, last.controller)).ID
	put(&c.failed, k, last)
	return last.turn
}

// note takes in how a call ended. controller is empty for a call to a node.
func (c *controllers) note(k key, plugin, controller string, a answer, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.err == nil {
		delete(c.failed, k)
		return
	}
	last := c.failed[k]
	if controller != last.controller {
		last.controller, last.unanswered = controller, 0
	}
	busy := a.is(structs.ErrBusy)
	switch {
	case a.timedOut:
		last.unanswered++
	case busy && last.unanswered > 0:
		last.unanswered++ // with this very key's last call, which says nothing of others
	case busy && controller != "" && k.kind == siteKind:
		put(&c.busyUntil, plugin, now.Add(oneAtATimeFor))
	default:
		last.unanswered = 0
	}
	put(&c.failed, k, last)
}

// timedOut reports whether a key's last call did.
func (c *controllers) timedOut(k key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failed[k].unanswered > 0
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
	delete(c.failed, k)
}

// put writes to a map, which it makes if need be.
func put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[k] = v
}
