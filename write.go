package volclaim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	metrics "github.com/hashicorp/go-metrics"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Apply commits commands, in order, all or none. A [Server] forwards them
// to the leader, and tries again through an election until ctx ends.
//
// Commands that are malformed or break a rule change nothing, and give a
// [*structs.Refusal]. What the leader's state refuses already, or what has
// nothing to do, costs no log entry; an upsert or a registration always costs one.
// A command above the cluster's format level never reaches the log.
//
// After [ErrUnknownOutcome] the same commands are safe to repeat. After any other
// error they have not taken effect, and never will.
func (e *Engine) Apply(ctx context.Context, commands ...structs.Command) (_ structs.Result, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	defer metrics.MeasureSince([]string{"volclaim", "apply"}, time.Now())

	commands, batch, err := e.encode(ctx, commands)
	if err != nil {
		return structs.Result{}, err
	}
	var outcome state.Outcome
	outcome.Refusal, err = e.checkLevel(ctx, commands)
	if outcome.Refusal != nil && slices.ContainsFunc(commands, offersModify) {
		commands, batch, err = e.encode(ctx, withoutModify(commands))
		if err == nil {
			outcome.Refusal, err = e.checkLevel(ctx, commands)
		}
	}
	if err == nil && outcome.Refusal == nil {
		outcome, err = e.log.submit(ctx, commands, batch)
	}
	if outcome.Refusal != nil {
		e.cfg.Logger.Debug("a command was refused", "reason", string(outcome.Refusal.Reason), "message", outcome.Refusal.Message)
	}
	if err := cmp.Or(err, outcome.Err()); err != nil {
		return structs.Result{}, err
	}
	return outcome.Result, nil
}

// checkLevel refuses commands that are above the cluster's format level. Unlike
// any other refusal, this one cannot be left to the FSM: a server of an older
// release would halt on the entry.
func (e *Engine) checkLevel(ctx context.Context, commands []structs.Command) (*structs.Refusal, error) {
	snap, err := e.snapshot()
	if err != nil || aboveLevel(snap, commands) == nil {
		return nil, err // The level never falls, so a state of any age is enough to allow them.
	}
	if err := e.log.found(ctx); err != nil {
		return nil, err
	}
	snap, err = e.read(ctx, ReadOptions{}) // This server may not have heard of the raise yet.
	if err != nil {
		return nil, err
	}
	return aboveLevel(snap, commands), nil
}

func offersModify(c structs.Command) bool {
	plugin, _ := c.(structs.UpsertPlugin)
	return plugin.Features.Modify
}

// withoutModify is for a level that cannot record that feature. A host passes on what its
// plugins say of themselves, and they must stay usable until the level is raised.
func withoutModify(commands []structs.Command) []structs.Command {
	commands = slices.Clone(commands)
	for i, c := range commands {
		if plugin, ok := c.(structs.UpsertPlugin); ok {
			plugin.Features.Modify = false
			commands[i] = plugin
		}
	}
	return commands
}

func aboveLevel(snap *state.Snapshot, commands []structs.Command) *structs.Refusal {
	return command.CheckLevel(tables.Of(snap).Format(), commands)
}

// commit is the leader's part of a write.
func (e *Engine) commit(ctx context.Context, commands []structs.Command, batch []byte) (state.Outcome, error) {
	snap, err := e.snapshot()
	if err != nil {
		return state.Outcome{}, err
	}
	if !e.leadership.Load().lasts() {
		return state.Outcome{}, ErrNotLeader
	}
	if _, decided := precheck(snap, commands); decided {
		// A deposed leader's answer could be out of date, so make sure and ask again.
		snap, err = e.confirm(ctx)
		if err != nil {
			return state.Outcome{}, err
		}
		if outcome, decided := precheck(snap, commands); decided {
			return outcome, nil
		}
	}
	return e.packer.Commit(ctx, batch, command.Weight(commands...))
}

// precheck reports whether a state decides the outcome with no entry.
func precheck(snap *state.Snapshot, commands []structs.Command) (outcome state.Outcome, decided bool) {
	// The sender of a forwarded write has checked the level too, but it is the leader who proposes.
	if refusal := aboveLevel(snap, commands); refusal != nil {
		return state.Outcome{Result: structs.Result{Index: snap.Index()}, Refusal: refusal}, true
	}
	// A sync has a result even when it changes nothing, and may be as of an
	// entry of the host's that this state knows nothing of.
	// A rollback has a result too.
	if slices.ContainsFunc(commands, is[structs.Sync]) || slices.ContainsFunc(commands, is[structs.RollBackVolume]) {
		return outcome, false
	}
	changes, err := snap.Check(commands...)
	outcome.Result = structs.Result{Index: snap.Index(), Unchanged: err == nil && !changes}
	outcome.Refusal, _ = errors.AsType[*structs.Refusal](err)
	return outcome, outcome.Refusal != nil || err == nil && !changes
}

// is reports whether a command has the type C.
func is[C structs.Command](c structs.Command) bool {
	_, ok := c.(C)
	return ok
}

// encode validates and encodes commands, and gives the present index to each
// decision that names none. Bad input is refused before the leader is asked.
func (e *Engine) encode(ctx context.Context, commands []structs.Command) ([]structs.Command, []byte, error) {
	dated, changed := dateDecisions(commands, 1)
	batch, err := codec.EncodeBatch(e.now(), dated...)
	if err != nil || !changed {
		return dated, batch, err
	}
	index, err := e.log.readIndex(ctx)
	if err != nil {
		return nil, nil, err
	}
	dated, _ = dateDecisions(commands, max(index, 1))
	batch, err = codec.EncodeBatch(e.now(), dated...)
	return dated, batch, err
}

// dateDecisions returns a copy of commands in which no decision's AsOf is zero.
func dateDecisions(commands []structs.Command, index uint64) (dated []structs.Command, changed bool) {
	dated = command.MapDecisions(commands, func(d structs.Decision) structs.Decision {
		if d.AsOf == 0 {
			d.AsOf, changed = index, true
		}
		return d
	})
	return dated, changed
}
