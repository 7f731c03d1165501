package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// tables is the orchestrator's own state. A copy is changed, never the original.
type tables struct {
	Index   uint64          `json:"index"`
	Version int             `json:"version"` // that the job should run
	Nodes   []string        `json:"nodes"`
	Tasks   map[string]task `json:"tasks"`
}

// task is one replica of the job, at one version.
type task struct {
	ID      string                   `json:"id"`
	Replica int                      `json:"replica"`
	Version int                      `json:"version"`
	Node    string                   `json:"node"`
	Stop    bool                     `json:"stop,omitempty"`
	Status  structs.AllocationStatus `json:"status"`
}

func (t task) allocation() structs.Allocation {
	return structs.Allocation{ID: t.ID, Job: "db", Index: t.Replica, Node: t.Node, Stop: t.Stop, Status: t.Status}
}

// entry is one of the orchestrator's log entries. All of it applies, or none.
type entry struct {
	Version  int      `json:"version,omitempty"`
	Nodes    []string `json:"nodes,omitempty"`
	Tasks    []task   `json:"tasks,omitempty"`
	Volclaim []byte   `json:"volclaim,omitempty"`
}

// response is what applying an entry gives.
type response struct {
	outcomes []state.Outcome
	err      error
}

// hostFSM is the orchestrator's raft.FSM, with volclaim's inside it.
type hostFSM struct {
	claims *fsm.FSM

	mu       sync.Mutex
	tables   tables
	changed  chan struct{}
	restores int
}

func newHostFSM() *hostFSM {
	return &hostFSM{claims: fsm.New(), tables: tables{Tasks: map[string]task{}}, changed: make(chan struct{})}
}

// read returns the tables, and a channel that is closed when they are replaced.
func (h *hostFSM) read() (tables, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tables, h.changed
}

func (h *hostFSM) publish(t tables) {
	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.changed)
	h.tables, h.changed = t, make(chan struct{})
}

func (h *hostFSM) Apply(log *raft.Log) any {
	var e entry
	if err := json.Unmarshal(log.Data, &e); err != nil {
		return response{err: err}
	}
	// Volclaim goes first, so that a refusal leaves our tables alone too. It sees
	// only the entries that concern it, so its indexes are sparse.
	var r response
	if e.Volclaim != nil {
		r.outcomes, r.err = h.claims.ApplyAt(log.Index, e.Volclaim)
		if r.err != nil || r.outcomes[0].Refusal != nil {
			return r
		}
	}
	t, _ := h.read()
	t.Index, t.Version, t.Tasks = log.Index, max(t.Version, e.Version), maps.Clone(t.Tasks)
	if e.Nodes != nil {
		t.Nodes = e.Nodes
	}
	for _, task := range e.Tasks {
		t.Tasks[task.ID] = task
	}
	h.publish(t)
	return r
}

// Snapshot fails if volclaim has halted, so raft keeps the entries that it lacks.
func (h *hostFSM) Snapshot() (raft.FSMSnapshot, error) {
	claims, err := h.claims.Store().Snapshot()
	if err != nil {
		return nil, err
	}
	t, _ := h.read()
	return image{t, claims}, nil
}

// Restore reads both parts before it installs either.
func (h *hostFSM) Restore(stream io.ReadCloser) error {
	i, err := readImage(stream)
	if err != nil {
		return err
	}
	if i.claims == nil {
		h.claims.Reset()
	} else {
		h.claims.Install(i.claims)
	}
	h.mu.Lock()
	h.restores++
	h.mu.Unlock()
	h.publish(i.tables)
	return nil
}

func (h *hostFSM) restored() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.restores > 0
}

// image is a snapshot of both parts.
type image struct {
	tables tables
	claims *state.Snapshot // nil if a release without volclaim wrote it
}

func readImage(stream io.Reader) (i image, _ error) {
	r := bufio.NewReader(stream)
	line, err := r.ReadBytes('\n')
	if err != nil {
		return i, err
	}
	if err := json.Unmarshal(line, &i.tables); err != nil {
		return i, err
	}
	i.claims, err = fsm.ReadSnapshot(r)
	if errors.Is(err, fsm.ErrNoSnapshot) {
		return i, nil
	}
	return i, err
}

func (i image) write(w io.Writer) error {
	if err := json.NewEncoder(w).Encode(i.tables); err != nil { // ends in a newline
		return err
	}
	return fsm.WriteSnapshot(w, i.claims)
}

func (i image) Persist(sink raft.SnapshotSink) error {
	if err := i.write(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (image) Release() {}
