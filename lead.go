package volclaim

import (
	"cmp"
	"context"
	"errors"
	"github.com/volclaim/volclaim/internal/core/command"
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// resignTimeout bounds the courtesy that a closing leader does the next one.
const resignTimeout = time.Second

// Leadership is one stretch of time in which this server leads and its watcher is
// in charge. A restore ends one and begins the next.
type Leadership struct {
	// A leader answers only within one. Before it, a write's intents would be taken
	// for the last leader's and have to settle, and the index of a state that was
	// restored from a backup would be lower than that of the state it replaced.

	engine *Engine
	ctx    context.Context // nil in an engine that has never led
	epoch  uint64          // the watcher's
	next   chan struct{}   // closed when a later leadership begins
}

func (l *Leadership) lasts() bool { return l.ctx != nil && l.ctx.Err() == nil }

// WaitLeading blocks until this server leads. With [Leadership.Context] it gives
// notice of both gaining and losing leadership, for work that the host does on
// the leader only:
//
//	for {
//		leadership, err := engine.WaitLeading(ctx)
//		if err != nil {
//			return err
//		}
//		lead(leadership.Context()) // returns when its context ends
//	}
func (e *Engine) WaitLeading(ctx context.Context) (_ *Leadership, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	if e.hooks.Leadership != nil {
		l := &Leadership{engine: e}
		_, err := e.waitUntil(ctx, tables.AnyTopic, func(*state.Snapshot) bool {
			l.ctx, l.epoch = e.hooks.Leadership()
			return l.lasts()
		})
		if err != nil {
			return nil, err
		}
		return l, nil
	}
	for {
		if _, err := e.snapshot(); err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		l := e.leadership.Load()
		if l.lasts() {
			return l, nil
		}
		select {
		case <-l.next:
		case <-e.store.Halted():
		case <-ctx.Done():
		}
	}
}

// RequestLeadership asks the leader to hand over to this server. A [Guest] can do so only
// through [GuestConfig].RequestLeadership.
func (e *Engine) RequestLeadership(ctx context.Context) (err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	return e.log.requestLeadership(ctx)
}

// Context returns a context that ends with the leadership, or with the engine. A
// leader that is cut off learns of that late: see [Leadership.Verify].
func (l *Leadership) Context() context.Context { return l.ctx }

// Verify asks the cluster, and returns nil if no later leader had begun when it
// was called. Once the leadership is over, the error is [ErrNotLeader]. It costs
// as much as a linearizable read.
func (l *Leadership) Verify(ctx context.Context) error {
	if !l.lasts() {
		return ErrNotLeader
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)() // or a deposed server would wait for the next leader

	snap, err := l.engine.Read(ctx, ReadOptions{})
	if !l.lasts() || err == nil && tables.Of(snap).Epoch != l.epoch {
		return ErrNotLeader
	}
	return err
}

// confirm returns a state that has all that the cluster had committed when it
// was called. It works on the leader only.
func (e *Engine) confirm(ctx context.Context) (*state.Snapshot, error) {
	l := e.leadership.Load()
	if !l.lasts() {
		return nil, ErrNotLeader
	}
	if err := e.log.verify(ctx); err != nil {
		return nil, err
	}
	snap, err := e.snapshot()
	if err == nil && !l.lasts() {
		return nil, ErrNotLeader
	}
	return snap, err
}

// lead runs watchers until leadership ends, the engine closes or the FSM halts.
// It needs more than one if the state is restored, or if a deposed leader's
// barrier arrives late.
func (e *Engine) lead(leadership context.Context) (err error) {
	ctx, leave := e.enter(leadership)
	defer leave(&err)
	select {
	case e.leadLock <- struct{}{}:
		defer func() { <-e.leadLock }()
	case <-ctx.Done():
		if leadership.Err() != nil {
			return nil
		}
		return context.Cause(ctx)
	}

	const firstDelay, lastDelay = 10 * time.Millisecond, 10 * time.Second
	for delay := firstDelay; ; delay = min(2*delay, lastDelay) {
		began := time.Now()
		err := e.watch(leadership, ctx)
		switch {
		case errors.Is(err, state.ErrHalted):
			return err
		case leadership.Err() != nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Since(began) > lastDelay:
			delay = firstDelay
		case delay > time.Second: // anything briefer is an election
			e.cfg.Logger.Warn("the watcher cannot keep running", "error", err, "retry_in", delay)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

// watch runs one watcher, until ctx ends at the latest. If leadership outlasts
// that, this server is closing and can still write to the log.
func (e *Engine) watch(leadership, ctx context.Context) error {
	if err := e.log.found(ctx); err != nil {
		return err
	}
	var epoch uint64
	propose := func(ctx context.Context, command structs.Command) (structs.Result, error) {
		if first, ok := command.(work.Lead); ok {
			epoch = first.Epoch
		}
		return e.proposeForWatcher(ctx, command)
	}
	w, err := watcher.Start(ctx, watcher.Config{
		Store: e.store, Propose: propose, Now: e.hooks.Now, Logger: e.cfg.Logger,
		CallTimeout: e.cfg.CallTimeout, AuditInterval: e.cfg.AuditInterval,
		ControllerDriver: e.cfg.ControllerDriver, NodeDriver: e.cfg.NodeDriver, Fencer: e.cfg.Fencer,
	})
	if err != nil {
		return err
	}
	running, over := context.WithCancel(ctx)
	last := e.leadership.Swap(&Leadership{engine: e, ctx: running, epoch: epoch, next: make(chan struct{})})
	close(last.next)
	err = w.Run()
	over()

	if leadership.Err() == nil && ctx.Err() != nil {
		grace, cancel := context.WithTimeout(leadership, resignTimeout)
		defer cancel()
		if err := w.Resign(grace); err != nil {
			e.cfg.Logger.Debug("the next leader will wait for unused intents to settle", "error", err)
		}
	}
	return err
}

func (e *Engine) proposeForWatcher(ctx context.Context, cmd structs.Command) (structs.Result, error) {
	commands := []structs.Command{cmd}
	snap, err := e.store.Snapshot() // even while closing, when the watcher resigns
	if err != nil {
		return structs.Result{}, err
	}
	if refusal := aboveLevel(snap, commands); refusal != nil {
		return structs.Result{}, refusal
	}
	batch, err := codec.EncodeBatch(e.now(), cmd)
	if err != nil {
		return structs.Result{}, errors.New(err.Error()) // not a refusal by the store, so not an answer
	}
	outcome, err := e.packer.CommitForWatcher(ctx, batch, command.Weight(commands...))
	return outcome.Result, cmp.Or(err, outcome.Err())
}
