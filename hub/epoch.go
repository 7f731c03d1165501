package hub

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// verifyPause bounds what leases cost the cluster, however many agents ask.
const verifyPause = 20 * time.Millisecond

// epoch is all that the hub knows during one leadership. Nothing is carried over to the next.
type epoch struct {
	hub        *Hub
	engine     *volclaim.Engine
	leadership *volclaim.Leadership
	ctx        context.Context // ends with the leadership, or with Serve
	end        context.CancelFunc
	number     uint64 // the Epoch of its watcher's requests

	// began is later than the moment at which any earlier leader last verified itself,
	// and so later than the start of any lease that it granted.
	began time.Time

	verifications chan chan<- error

	mu       sync.Mutex
	nodes    map[string]*node
	sides    map[string]pluginSides
	refusals map[string]refusal // by node
}

// node is what the hub knows of a node's agent. Its fields are guarded by the epoch's mutex.
type node struct {
	// heard is when a message that could grant a lease was last answered.
	heard time.Time

	// session is nil while the agent is not connected. Storage calls wait until it
	// is admitted, which it is once the records agree with the node.
	session  *session
	admitted bool

	changed chan struct{} // closed and replaced when a session is admitted

	// greeted says that it has had a session in this epoch, and turnedAway is when
	// another agent first asked for the present one's place.
	greeted    bool
	turnedAway time.Time

	// replaced is the process whose session another has last taken over, and copy
	// is one that has turned out to run on a copy of the directory.
	replaced, copy string
}

func newEpoch(ctx context.Context, h *Hub, engine *volclaim.Engine, leadership *volclaim.Leadership) (*epoch, error) {
	snap, err := engine.Read(ctx, volclaim.ReadOptions{Local: true})
	if err != nil {
		return nil, err
	}
	e := &epoch{
		hub: h, engine: engine, leadership: leadership, number: query.Epoch(snap), began: time.Now(),
		verifications: make(chan chan<- error), nodes: map[string]*node{}, sides: map[string]pluginSides{}, refusals: map[string]refusal{},
	}
	e.ctx, e.end = context.WithCancel(leadership.Context())
	unhook := context.AfterFunc(ctx, e.end)
	context.AfterFunc(e.ctx, func() { unhook() })
	return e, nil
}

// run returns when the epoch is over.
func (e *epoch) run() {
	defer e.end()
	var helpers sync.WaitGroup
	helpers.Go(e.serveVerifications)
	helpers.Go(e.skipLostIndexes)
	e.monitor()
	helpers.Wait()
}

// node returns the entry of a node, which it makes if need be. The caller holds mu.
func (e *epoch) node(id string) *node {
	n := e.nodes[id]
	if n == nil {
		n = &node{heard: e.began, changed: make(chan struct{})}
		e.nodes[id] = n
	}
	return n
}

// snapshot returns this server's newest state.
func (e *epoch) snapshot() (*state.Snapshot, error) {
	return e.engine.Read(e.ctx, volclaim.ReadOptions{Local: true})
}

// apply commits commands, all or none. With none it does nothing.
func (e *epoch) apply(ctx context.Context, commands ...structs.Command) error {
	if len(commands) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.hub.cfg.DownAfter)
	defer cancel()
	result, err := e.engine.Apply(ctx, commands...)
	if err == nil {
		_, err = e.engine.Read(ctx, volclaim.ReadOptions{Local: true, MinIndex: result.Index})
	}
	return err
}

// applyIfNews commits commands unless they would change nothing. Every agent reports to
// every new leader, and that must not cost an entry each.
func (e *epoch) applyIfNews(ctx context.Context, commands ...structs.Command) error {
	snap, err := e.snapshot()
	if err != nil {
		return err
	}
	if changes, err := snap.Check(commands...); err != nil || !changes {
		return err
	}
	return e.apply(ctx, commands...)
}

// applyEach commits commands one by one, whatever becomes of the others.
func (e *epoch) applyEach(ctx context.Context, commands []structs.Command) (err error) {
	for _, command := range commands {
		err = errors.Join(err, e.apply(ctx, command))
	}
	return err
}

// show makes the findings of one kind equal to wanted: a node's, or with an empty node all.
// These kinds need format level 3.
func (e *epoch) show(ctx context.Context, node string, kind structs.FindingKind, wanted []query.Finding) error {
	snap, err := e.snapshot()
	if err != nil || !atLevel3(snap) {
		return err
	}
	return e.applyEach(ctx, query.ReplaceFindings(snap, node, kind, wanted))
}

func atLevel3(snap *state.Snapshot) bool { return format.Level(snap.FormatLevel()) >= format.Level3 }

// clip keeps a text within [structs.MaxTextBytes].
func clip(text string) string { return fmt.Sprintf("%.*s", structs.MaxTextBytes/utf8.UTFMax, text) }

// verify returns nil if no later leader had begun when it was called.
func (e *epoch) verify(ctx context.Context) error {
	result := make(chan error, 1)
	select {
	case e.verifications <- result:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serveVerifications asks the cluster once for all who are waiting. Nobody joins a
// question that is under way, since its answer may be older than the latecomer's call.
func (e *epoch) serveVerifications() {
	for {
		var waiting []chan<- error
		select {
		case first := <-e.verifications:
			waiting = append(waiting, first)
		case <-e.ctx.Done():
			return
		}
		for more := true; more; {
			select {
			case next := <-e.verifications:
				waiting = append(waiting, next)
			default:
				more = false
			}
		}
		ctx, cancel := context.WithTimeout(e.ctx, e.hub.quietAfter())
		err := e.leadership.Verify(ctx)
		cancel()
		for _, result := range waiting {
			result <- err
		}
		time.Sleep(verifyPause)
	}
}
