package volclaimtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/state"
)

// patience is how far a wait with no deadline moves the clock before it gives up.
const patience = 24 * time.Hour

// host is the cluster's engine, and what lets other goroutines use it.
type host struct {
	guest      *volclaim.Guest
	background context.Context
	stop       context.CancelFunc

	// now copies the rig's clock, so that a read need not wait for a step to end.
	now atomic.Pointer[time.Time]

	mu sync.Mutex // guards the rig, the timeline and the maps below

	// These hold the fake time at which waits give up: for each real deadline, and
	// for each call that has none.
	deadlines map[time.Time]time.Time
	calls     map[context.Context]time.Time
}

type backgroundKey struct{}

// Engine returns the cluster as a real [volclaim.Engine] that always leads, so
// that a host's own code runs on it unchanged.
//
// A call that would block, such as WaitMounted or Events, lets the watcher work
// and moves the fake clock until it can return. The time left to its context's
// deadline, rounded up to a second, counts as fake time. Once that has passed, or
// with no deadline after 24 fake hours, the call fails with
// [context.DeadlineExceeded], although the context itself goes on. For code that
// runs beside the test, see [Cluster.Background].
//
// Once a test has the engine, the drivers of [Config].Wrap may read through it,
// but must not write, wait or call the cluster.
func (c *Cluster) Engine() *volclaim.Engine {
	c.t.Helper()
	if c.host != nil {
		return c.host.guest.Engine
	}
	h := &host{deadlines: map[time.Time]time.Time{}, calls: map[context.Context]time.Time{}}
	h.setTime(c.rig.Now())
	cfg := volclaim.GuestConfig{
		Config: volclaim.Config{Logger: slog.New(slog.DiscardHandler)},
		FSM:    c.rig.FSM(), Propose: c.propose,
		Barrier: func(ctx context.Context) error { return ctx.Err() }, // the only server is never behind
	}
	seam.Set(&cfg.Config, seam.Hooks{Now: func() time.Time { return *h.now.Load() }, Await: c.await, Leadership: c.leadership})
	var err error
	h.guest, err = volclaim.NewGuest(cfg)
	if err != nil {
		c.t.Fatalf("making the engine: %v", err)
	}
	h.background, h.stop = context.WithCancel(context.WithValue(context.Background(), backgroundKey{}, true))
	c.host = h
	return h.guest.Engine
}

// Background returns the context for a host's code that runs in a goroutine of its
// own, such as a loop over events. The engine's calls under it never move the
// clock: they block until the test has changed something. It ends with the test.
func (c *Cluster) Background() context.Context {
	c.t.Helper()
	c.Engine()
	return c.host.background
}

// lock takes the rig for one step. Until there is an engine, only one goroutine
// runs at a time, and a test's driver is free to call the cluster within a step.
func (c *Cluster) lock() (unlock func()) {
	h := c.host
	if h == nil {
		return func() {}
	}
	h.mu.Lock()
	return func() {
		h.setTime(c.rig.Now())
		h.mu.Unlock()
	}
}

func (h *host) setTime(now time.Time) {
	if h != nil {
		h.now.Store(&now)
	}
}

func (h *host) close() {
	if h != nil {
		h.stop()
		_ = h.guest.Close() // always nil
	}
}

// propose gives an entry's commands to the rig, so that the simulated world follows them.
func (c *Cluster) propose(_ context.Context, entry []byte) ([]state.Outcome, error) {
	batches, err := fsm.Decode(0, entry)
	if err != nil {
		return nil, err
	}
	defer c.lock()()
	outcomes := make([]state.Outcome, len(batches))
	for i, batch := range batches {
		outcomes[i].Result, err = c.apply(batch.Commands)
		if err != nil && !errors.As(err, &outcomes[i].Refusal) {
			return nil, err
		}
	}
	return outcomes, nil
}

func (c *Cluster) leadership() (context.Context, uint64) {
	defer c.lock()()
	return c.rig.Leadership(), tables.Of(c.rig.Snapshot()).Epoch
}

// await stands in for each place where the engine would block until the state
// has moved on from seen.
func (c *Cluster) await(ctx context.Context, seen *state.Snapshot) error {
	if ctx.Err() != nil || ctx.Value(backgroundKey{}) != nil {
		select {
		case <-seen.Changed(ctx):
		case <-ctx.Done():
		}
		return ctx.Err()
	}

	defer c.lock()()
	deadline, gaveUp := c.host.fakeDeadline(ctx, c.rig.Now())
	moved := func() bool { return tables.Of(c.rig.Snapshot()) != tables.Of(seen) }
	if err := c.wait(max(deadline.Sub(c.rig.Now()), 0), moved); err != nil {
		return err
	}
	if violation := c.rig.Err(); violation != nil {
		return fmt.Errorf("a promise was broken: %w", violation)
	}
	if !moved() {
		return gaveUp
	}
	return nil
}

// fakeDeadline returns when a call gives up, and with what error. ctx is the
// engine's own for that call.
func (h *host) fakeDeadline(ctx context.Context, now time.Time) (time.Time, error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		if h.calls[ctx].IsZero() {
			h.calls[ctx] = now.Add(patience)
		}
		return h.calls[ctx], fmt.Errorf("%w: the fake clock moved on by %v in vain; a call that runs beside the test needs Cluster.Background",
			context.DeadlineExceeded, patience)
	}
	if h.deadlines[deadline].IsZero() {
		// Rounding takes out the real time that has passed since the context was made.
		h.deadlines[deadline] = now.Add((time.Until(deadline) + time.Second - 1).Truncate(time.Second))
	}
	return h.deadlines[deadline], context.DeadlineExceeded
}
