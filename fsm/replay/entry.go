package replay

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// enter moves to the entry at an index. With no machine it only decodes it.
func (r *Replay) enter(index uint64, machine *fsm.FSM) (Step, error) {
	log, err := r.read(index)
	if err != nil {
		return Step{}, err
	}
	entry, batches, err := r.decode(log)
	if err != nil {
		return Step{}, err
	}
	step := Step{Index: index, Term: log.Term, Batches: batches}
	if machine != nil {
		step.State = r.at.State
	}
	if machine != nil && len(batches) > 0 {
		step.Outcomes, err = machine.ApplyAt(index, entry)
		if err == nil {
			step.State, err = machine.Store().Snapshot()
		}
		if err != nil {
			return Step{}, &Error{Index: index, Err: err}
		}
		step.Events, step.Renames = eventsBetween(r.at.State, step.State)
	}
	r.at, r.machine = step, machine
	r.progress("log", index-r.first+1, r.last-r.first+1)
	return step, nil
}

func (r *Replay) read(index uint64) (*raft.Log, error) {
	if index < r.first {
		return nil, errorAt(index, "the entry is %w, which begins at index %d", ErrLogGap, r.first)
	}
	log, err := new(raft.Log), raft.ErrLogNotFound
	if index <= r.last {
		err = r.logs.GetLog(index, log)
	}
	switch {
	case errors.Is(err, raft.ErrLogNotFound):
		return nil, errorAt(index, "the entry is %w", ErrLogGap)
	case err != nil:
		return nil, errorAt(index, "the entry cannot be read: %w", err)
	case log.Index != index:
		return nil, errorAt(index, "the entry is %w: it claims index %d", fsm.ErrCorrupt, log.Index)
	case log.Type > raft.LogConfiguration:
		return nil, errorAt(index, "the entry is %w: raft has no type %d", fsm.ErrCorrupt, log.Type)
	}
	return log, nil
}

// decode returns volclaim's part of a raft entry, if it has one.
func (r *Replay) decode(log *raft.Log) (entry []byte, batches []state.Batch, err error) {
	if log.Type != raft.LogCommand {
		return nil, nil, nil
	}
	entry = log.Data
	if r.cfg.UnwrapEntry != nil {
		entry, err = r.cfg.UnwrapEntry(log)
		if err != nil {
			return nil, nil, errorAt(log.Index, "unwrapping the entry: %w", err)
		}
		if len(entry) == 0 {
			return nil, nil, nil
		}
	}
	batches, err = fsm.Decode(log.Index, entry)
	if err != nil {
		return nil, nil, errorAt(log.Index, "the entry is %w", err)
	}
	return entry, batches, nil
}

// eventsBetween returns the events of the entry that a store has just applied.
func eventsBetween(before, after *state.Snapshot) (claims []structs.ClaimEvent, renames []structs.VolumeEvent) {
	events, err := tables.Of(after).Events.After(before.Index(), 0)
	if errors.Is(err, state.ErrGap) {
		return compareClaims(tables.Of(before), tables.Of(after)), nil
	}
	for _, e := range events {
		if e.Claim != nil {
			claims = append(claims, *e.Claim)
		}
		if e.Volume != nil && e.Volume.Change == structs.ChangeRenamed {
			renames = append(renames, *e.Volume)
		}
	}
	return claims, renames
}

// compareClaims serves an entry with more events than a store keeps. It gives
// one for each claim that has changed.
func compareClaims(before, after *tables.Tables) (events []structs.ClaimEvent) {
	add := func(c *tables.Claim, now structs.ClaimState) {
		events = append(events, structs.ClaimEvent{
			Index: after.Index, At: after.Now.Std(), Claim: c.Key, Node: c.Node.ID,
			State: now, Leaving: now != structs.ClaimGone && c.Standing == tables.Leaving,
		})
	}
	for c := range before.Claims().All {
		if after.Claim(c.Key) == nil {
			add(c, structs.ClaimGone)
		}
	}
	for c := range after.Claims().All {
		if old := before.Claim(c.Key); old.State() != c.State() || old.Standing != c.Standing {
			add(c, c.State())
		}
	}
	return events
}
