package volclaim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/server/pack"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// resignTimeout bounds the courtesy that a closing leader does the next one.
const resignTimeout = time.Second

// term lasts from a watcher's first entry until that watcher is told to stop.
//
// A leader answers only within one. Before it, a write's intents would be taken
// for the last leader's and have to settle, and the index of a state that was
// restored from a backup would be lower than that of the state it replaced.
type term struct{ ctx context.Context }

func (t *term) lasts() bool { return t != nil && t.ctx.Err() == nil }

// confirm returns a state that has all that the cluster had committed when it
// was called. It works on the leader only.
func (e *Engine) confirm(ctx context.Context) (*state.Snapshot, error) {
	t := e.term.Load()
	if !t.lasts() {
		return nil, ErrNotLeader
	}
	if err := e.log.verify(ctx); err != nil {
		return nil, err
	}
	snap, err := e.snapshot()
	if err == nil && !t.lasts() {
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
	case e.throne <- struct{}{}:
		defer func() { <-e.throne }()
	case <-ctx.Done():
		if leadership.Err() != nil {
			return nil
		}
		return context.Cause(ctx)
	}

	const firstDelay, lastDelay = 10 * time.Millisecond, 10 * time.Second
	for delay := firstDelay; ; delay = min(2*delay, lastDelay) {
		began := time.Now()
		switch err := e.watch(leadership, ctx); {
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
	w, err := watcher.Start(ctx, watcher.Config{
		Store: e.store, Propose: e.proposeForWatcher, CallTimeout: e.cfg.CallTimeout, Logger: e.cfg.Logger,
		ControllerDriver: e.cfg.ControllerDriver, NodeDriver: e.cfg.NodeDriver, Fencer: e.cfg.Fencer,
	})
	if err != nil {
		return err
	}
	running, over := context.WithCancel(ctx)
	e.term.Store(&term{running})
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

func (e *Engine) proposeForWatcher(ctx context.Context, command structs.Command) (structs.Result, error) {
	batch, err := codec.EncodeBatch(time.Now(), command)
	if err != nil {
		return structs.Result{}, errors.New(err.Error()) // not a refusal by the store, so not an answer
	}
	outcome, err := e.packer.CommitYielding(ctx, batch, pack.Weight([]structs.Command{command}))
	return outcome.Result, cmp.Or(err, outcome.Err())
}
