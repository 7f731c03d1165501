package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// table is the orchestrator's own state. A copy is changed, never the original.
type table struct {
	Index uint64                        `json:"index"`
	Tasks map[string]structs.Allocation `json:"tasks"`
}

// entry is one of the orchestrator's log entries. All of it applies, or none.
type entry struct {
	Tasks    map[string]structs.Allocation `json:"tasks,omitempty"`
	Volclaim []byte                        `json:"volclaim,omitempty"`
}

// hostFSM is the orchestrator's raft.FSM, with volclaim's inside it.
type hostFSM struct {
	claims *fsm.FSM
	table  atomic.Pointer[table]
}

// Apply responds with volclaim's outcomes, or with an error.
func (h *hostFSM) Apply(log *raft.Log) any {
	var e entry
	err := json.Unmarshal(log.Data, &e)
	if err != nil {
		return err
	}
	// Volclaim goes first, so that a refusal leaves our table alone too.
	var outcomes []state.Outcome
	if e.Volclaim != nil {
		if outcomes, err = h.claims.ApplyAt(log.Index, e.Volclaim); err != nil {
			return err
		}
		if outcomes[0].Refusal != nil {
			return outcomes
		}
	}
	next := &table{Index: log.Index, Tasks: maps.Clone(h.table.Load().Tasks)}
	maps.Copy(next.Tasks, e.Tasks)
	h.table.Store(next)
	return outcomes
}

// Snapshot fails if volclaim has halted, so raft keeps the entries that it lacks.
func (h *hostFSM) Snapshot() (raft.FSMSnapshot, error) {
	claims, err := h.claims.Store().Snapshot()
	return image{h.table.Load(), claims}, err
}

// Restore reads both parts before it installs either.
func (h *hostFSM) Restore(stream io.ReadCloser) error {
	r, t := bufio.NewReader(stream), new(table)
	line, err := r.ReadBytes('\n')
	if err = errors.Join(err, json.Unmarshal(line, t)); err != nil {
		return err
	}
	switch claims, err := fsm.ReadSnapshot(r); {
	case errors.Is(err, fsm.ErrNoSnapshot): // It is from before the orchestrator had volclaim.
		h.claims.Reset()
	case err != nil:
		return err
	default:
		h.claims.Install(claims)
	}
	h.table.Store(t)
	return nil
}

// image is a snapshot of both parts: one line of JSON, and then volclaim's section.
type image struct {
	table  *table
	claims *state.Snapshot
}

func (i image) write(w io.Writer) error {
	return errors.Join(json.NewEncoder(w).Encode(i.table), fsm.WriteSnapshot(w, i.claims))
}

func (i image) Persist(sink raft.SnapshotSink) error {
	if err := i.write(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (image) Release() {}
