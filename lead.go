package volclaim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/volclaim/volclaim/internal/codec"
	"github.com/volclaim/volclaim/internal/pack"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// resignTimeout bounds the courtesy that a closing leader does the next one.
const resignTimeout = time.Second

// lead runs watchers until the term ends, the engine closes or the FSM halts.
// It needs more than one if the state is restored, or if a deposed leader's
// barrier arrives late.
func (e *Engine) lead(term context.Context) (err error) {
	ctx, leave := e.enter(term)
	defer leave(&err)
	e.term.Lock()
	defer e.term.Unlock()

	const firstDelay, lastDelay = 10 * time.Millisecond, 10 * time.Second
	for delay := firstDelay; ; delay = min(2*delay, lastDelay) {
		began := time.Now()
		switch err := e.watch(term, ctx); {
		case errors.Is(err, state.ErrHalted):
			return err
		case term.Err() != nil:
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

// watch runs one watcher, until ctx ends at the latest. If the term outlasts
// that, this server is closing and can still write to the log.
func (e *Engine) watch(term, ctx context.Context) error {
	w, err := watcher.Start(ctx, watcher.Config{
		Store: e.store, Propose: e.proposeForWatcher, CallTimeout: e.cfg.CallTimeout, Logger: e.cfg.Logger,
		ControllerDriver: e.cfg.ControllerDriver, NodeDriver: e.cfg.NodeDriver, Fencer: e.cfg.Fencer,
	})
	if err != nil {
		return err
	}
	e.leading.Store(true)
	err = w.Run()
	e.leading.Store(false)

	if term.Err() == nil && ctx.Err() != nil {
		grace, cancel := context.WithTimeout(term, resignTimeout)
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
	outcome, err := e.watcherLine.Commit(ctx, batch, pack.Weight([]structs.Command{command}))
	return outcome.Result, cmp.Or(err, outcome.Err())
}
