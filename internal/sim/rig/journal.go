package rig

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// journal is the log.
type journal struct {
	// entries lead from base, which is nil for the empty state, to the present.
	base    *state.Snapshot
	entries []*raft.Log

	commanded bool            // the host has sent a command
	paths     map[string]bool // every target path that a claim has started at

	counted int
	last    *state.Snapshot

	logFaults []*LogFault
	declared  []declaredFault

	verified  uint64 // the last index whose invariants were checked
	logFailed bool   // this watcher may be holding results back
}

// Entries counts the entries since [Rig.Mark]. Those of a change of leader are
// left out, as raft's own would be.
func (r *Rig) Entries() int { return r.counted }

func (r *Rig) commit(entry []byte) state.Outcome {
	before := r.tables()
	log := &raft.Log{Index: before.Index + 1, Data: entry}
	r.entries = append(r.entries, log)
	r.counted++
	outcomes, err := r.machine.ApplyAt(log.Index, entry)
	if err != nil {
		r.breakf("%w", err)
		return state.Outcome{}
	}
	// The events of the last entry are always held.
	events, _ := r.tables().Events.After(before.Index, 0)
	for _, e := range events {
		if e.Claim != nil {
			r.observe(before, e.Claim)
		}
		if e.Volume != nil {
			r.observeVolume(before, e.Volume)
		}
	}
	return outcomes[0]
}

// observe follows a change in a claim, as its allocation's agent would.
func (r *Rig) observe(before *tables.Tables, e *structs.ClaimEvent) {
	if e.Leaving {
		r.logf("claim of %q on %q is %s and leaving", e.Claim.Allocation, e.Claim.Volume, e.State)
	} else {
		r.logf("claim of %q on %q is %s", e.Claim.Allocation, e.Claim.Volume, e.State)
	}
	t := r.tables()
	old, c := before.Claim(e.Claim), t.Claim(e.Claim)
	if c == nil || c.State() != e.State {
		return
	}
	if e.State == structs.ClaimMounted {
		r.Storage.HandOver(c.TargetPath)
		r.mounted[c.Key.Volume] = t.Index
	}
	if e.State != structs.ClaimStarting || old != nil && old.TargetPath == c.TargetPath {
		return
	}
	if r.paths[c.TargetPath] {
		r.breakf("the claim of %q on %q starts at %q, a path that was used before", e.Claim.Allocation, e.Claim.Volume, c.TargetPath)
	}
	r.paths[c.TargetPath] = true
	if r.Storage.Fencing(e.Node) {
		r.breakf("the claim of %q on %q starts on node %q, which is being fenced", e.Claim.Allocation, e.Claim.Volume, e.Node)
	}
}

func (r *Rig) proposeForWatcher(_ context.Context, command structs.Command) (structs.Result, error) {
	entry, err := fsm.Encode(r.wallClock(), command)
	if err != nil {
		r.breakf("the watcher proposed %v: %w", command, err)
		return structs.Result{}, err
	}
	fault := r.takeLogFault()
	if _, barrier := command.(work.Lead); barrier {
		r.counted--
		if fault.How != Twice {
			fault = LogFault{} // or there would be no leader to test
		}
	}
	r.logFailed = r.logFailed || fault.How != "" && fault.How != Twice
	if fault.How == Delayed || fault.How == Twice {
		r.at(r.now.Add(fault.Delay), func() { r.commit(entry) })
	}
	if fault.How == Dropped || fault.How == Delayed {
		return structs.Result{}, errLog
	}
	outcome := r.commit(entry)
	if fault.How == Unacknowledged {
		return structs.Result{}, errLog
	}
	return outcome.Result, outcome.Err()
}

// Apply commits a host's commands, all or none, and lets the simulated world
// follow: an allocation reported as ended has stopped, a fenced node is off.
func (r *Rig) Apply(commands ...structs.Command) (structs.Result, error) {
	return r.apply(commands, r.follow)
}

// tell commits commands that say only what is true in the simulated world already.
func (r *Rig) tell(commands ...structs.Command) error {
	_, err := r.apply(commands, func(*state.Snapshot, []structs.Command) {})
	return err
}

func (r *Rig) apply(commands []structs.Command, follow func(*state.Snapshot, []structs.Command)) (structs.Result, error) {
	before := r.Snapshot()
	commands, r.commanded = r.decided(commands), true
	r.names.addFrom(commands)
	entry, err := fsm.Encode(r.wallClock(), commands...)
	if err != nil {
		return structs.Result{}, err
	}
	changes, foreseen := before.Check(commands...)
	if !changes {
		// A leader would not propose this. It is applied all the same, uncounted,
		// to see that the FSM agrees.
		r.counted--
	}
	outcome := r.commit(entry)
	if fmt.Sprint(foreseen) != fmt.Sprint(outcome.Err()) {
		r.breakf("the leader foresaw %v, and the FSM answered %v", foreseen, outcome.Err())
	}
	if outcome.Refusal != nil {
		return structs.Result{}, outcome.Refusal
	}
	follow(before, commands)
	r.judgeDecisions(tables.Of(before), commands)

	fault := r.takeLogFault()
	if fault.Delay > 0 && !slices.ContainsFunc(commands, func(c structs.Command) bool { return !r.mayCommitLate(c) }) {
		r.at(r.now.Add(fault.Delay), func() { r.commit(entry) })
	} else if fault.How != "" {
		r.commit(entry)
	}
	return outcome.Result, nil
}

// CheckReplay applies the whole log again, in other batches and through
// snapshots at other points, and compares the digests.
func (r *Rig) CheckReplay() error {
	random := rand.New(rand.NewPCG(uint64(len(r.entries)), 4))
	machine := fsm.New()
	if r.base != nil {
		machine.Install(r.base)
	}
	for rest := r.entries; len(rest) > 0; {
		size := min(len(rest), 1+random.IntN(32))
		machine.ApplyBatch(rest[:size])
		rest = rest[size:]
		if random.IntN(4) > 0 {
			continue
		}
		snap, err := machine.Store().Snapshot()
		var stream bytes.Buffer
		if err == nil {
			err = fsm.WriteSnapshot(&stream, snap)
		}
		machine = fsm.New()
		if err == nil {
			err = machine.Restore(io.NopCloser(&stream))
		}
		if err != nil {
			return fmt.Errorf("replaying the log: %w", err)
		}
	}
	snap, err := machine.Store().Snapshot()
	if err != nil {
		return fmt.Errorf("replaying the log: %w", err)
	}
	if want, got := fsm.Digest(r.Snapshot()), fsm.Digest(snap); got != want {
		return fmt.Errorf("the log, replayed, gives the digest %s and not %s", got, want)
	}
	return nil
}

// Log returns every entry that was committed, oldest first. After a restore, it
// has only those since.
func (r *Rig) Log() [][]byte {
	log := make([][]byte, len(r.entries))
	for i, entry := range r.entries {
		log[i] = entry.Data
	}
	return log
}
