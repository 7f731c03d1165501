package volclaim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"github.com/volclaim/volclaim/internal/codec"
	"github.com/volclaim/volclaim/internal/pack"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Apply commits commands, in order, all or none. It works on any server.
//
// Commands that are malformed or break a rule change nothing, and give a
// [*structs.Refusal]. What the leader's state refuses already, or what has
// nothing to do, costs no log entry. After [ErrUnknownOutcome] the same commands
// are safe to repeat.
func (e *Engine) Apply(ctx context.Context, commands ...structs.Command) (_ structs.Result, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	defer metrics.MeasureSince([]string{"volclaim", "apply"}, time.Now())

	if commands, err = e.dateDecisions(ctx, commands); err != nil {
		return structs.Result{}, err
	}
	batch, err := codec.EncodeBatch(time.Now(), commands...)
	if err != nil {
		return structs.Result{}, err
	}
	outcome, err := state.Outcome{}, ErrNotLeader
	if e.leading.Load() {
		outcome, err = e.commit(ctx, commands, batch)
	}
	if errors.Is(err, ErrNotLeader) {
		outcome, err = e.log.submit(ctx, batch, pack.Weight(commands))
	}
	if outcome.Refusal != nil {
		e.cfg.Logger.Debug("a command was refused", "reason", string(outcome.Refusal.Reason), "message", outcome.Refusal.Message)
	}
	if err = cmp.Or(err, outcome.Err()); err != nil {
		return structs.Result{}, err
	}
	return outcome.Result, nil
}

// commit is the leader's part of a write.
func (e *Engine) commit(ctx context.Context, commands []structs.Command, batch []byte) (state.Outcome, error) {
	outcome, decided, err := e.precheck(commands)
	if decided {
		// A deposed leader's answer could be out of date, so make sure and ask again.
		if err := e.log.verify(ctx); err != nil {
			return state.Outcome{}, err
		}
		outcome, decided, err = e.precheck(commands)
	}
	if decided || err != nil {
		return outcome, err
	}
	return e.hostLine.Commit(ctx, batch, pack.Weight(commands))
}

// precheck reports whether the present state decides the outcome with no entry.
func (e *Engine) precheck(commands []structs.Command) (outcome state.Outcome, decided bool, err error) {
	snap, err := e.store.Snapshot()
	// A sync has a result even when it changes nothing, and may be as of an
	// entry of the host's that this state knows nothing of.
	if err != nil || slices.ContainsFunc(commands, isSync) {
		return outcome, false, err
	}
	changes, err := snap.Check(commands...)
	outcome.Result.Index = snap.Index()
	outcome.Refusal, _ = errors.AsType[*structs.Refusal](err)
	return outcome, err != nil || !changes, nil
}

func isSync(c structs.Command) bool {
	_, ok := c.(structs.Sync)
	return ok
}

// dateDecisions gives the present index to each decision that names none.
func (e *Engine) dateDecisions(ctx context.Context, commands []structs.Command) ([]structs.Command, error) {
	var index uint64
	var err error
	date := func(d structs.Decision) structs.Decision {
		if d.AsOf == 0 && index == 0 && err == nil {
			index, err = e.log.readIndex(ctx)
		}
		d.AsOf = cmp.Or(d.AsOf, index, 1)
		return d
	}
	dated := slices.Clone(commands)
	for i, command := range dated {
		switch c := command.(type) {
		case structs.ForceRelease:
			c.Decision = date(c.Decision)
			dated[i] = c
		case structs.FenceNode:
			c.Decision = date(c.Decision)
			dated[i] = c
		case structs.Deregister:
			if c.Force != nil {
				c.Force = new(date(*c.Force))
				dated[i] = c
			}
		}
	}
	return dated, err
}
