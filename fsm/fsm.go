package fsm

import (
	"fmt"
	"runtime/debug"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
)

// FSM implements [raft.BatchingFSM]. As raft does, call its methods one at a
// time; [FSM.Store] may be used from anywhere.
type FSM struct {
	store  *state.Store
	writer *state.Writer
}

var _ raft.BatchingFSM = (*FSM)(nil)

// New returns an FSM with an empty store. That is at format level 1, as it may be about to
// replay an old log. A guest engine raises a new cluster's level by itself.
func New() *FSM {
	store, writer := state.NewStore()
	return &FSM{store, writer}
}

// Store returns the store that the FSM writes. It stays the same across restores.
func (f *FSM) Store() *state.Store { return f.store }

// ApplyAt applies an entry at an index, which must be greater than the last but
// need not be the next. It returns an outcome for each batch in the entry; one
// from [Encode] has exactly one. An error means that the FSM has halted.
func (f *FSM) ApplyAt(index uint64, entry []byte) ([]state.Outcome, error) {
	outcomes, err := f.apply([]*raft.Log{{Index: index, Data: entry}})
	return outcomes[0], err
}

// Apply implements [raft.FSM]. Its response is what [FSM.ApplyAt] returns: a
// []state.Outcome, or else an error.
func (f *FSM) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

// ApplyBatch implements [raft.BatchingFSM], with one transaction for all.
func (f *FSM) ApplyBatch(logs []*raft.Log) []any {
	outcomes, err := f.apply(logs)
	responses := make([]any, len(logs))
	for i, log := range logs {
		switch {
		case outcomes[i] != nil:
			responses[i] = outcomes[i]
		case log.Type == raft.LogCommand:
			responses[i] = err
		}
	}
	return responses
}

// apply returns the outcomes of each entry, or nil for one that it did not
// apply. The entries before one that halts the FSM are applied.
func (f *FSM) apply(logs []*raft.Log) (byEntry [][]state.Outcome, err error) {
	byEntry = make([][]state.Outcome, len(logs))
	snap, err := f.store.Snapshot()
	if err != nil {
		return byEntry, err
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = f.writer.Halt(fmt.Errorf("applying the entries from index %d panicked: %v\n%s", logs[0].Index, cause, debug.Stack()))
		}
	}()

	batches, sizes, failure := decodeLogs(snap.Index(), logs)
	if len(batches) > 0 {
		outcomes := f.writer.Apply(batches...)
		for i, size := range sizes {
			if size > 0 {
				byEntry[i], outcomes = outcomes[:size:size], outcomes[size:]
			}
		}
	}
	if failure != nil {
		return byEntry, f.writer.Halt(failure)
	}
	return byEntry, nil
}

// decodeLogs returns the batches up to the first bad entry, and how many each entry has.
func decodeLogs(last uint64, logs []*raft.Log) (all []state.Batch, sizes []int, _ error) {
	sizes = make([]int, len(logs))
	for i, log := range logs {
		if log.Type != raft.LogCommand {
			continue
		}
		if log.Index <= last {
			return all, sizes, fmt.Errorf("the entry at index %d comes after that at index %d", log.Index, last)
		}
		batches, err := codec.DecodeEntry(log.Index, log.Data)
		if err != nil {
			return all, sizes, fmt.Errorf("the entry at index %d is %w", log.Index, err)
		}
		all, sizes[i], last = append(all, batches...), len(batches), log.Index
	}
	return all, sizes, nil
}
