package state

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/eventlog"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// ErrHalted is wrapped by every error of a store whose FSM has met an entry
// that it cannot apply. Its state may be behind the cluster's for good.
var ErrHalted = errors.New("volclaim has halted")

// Store is the read side of the replicated state. It is safe for concurrent use.
type Store struct {
	current  atomic.Pointer[tables.Tables]
	notifier tables.Notifier
	readings tables.Readings

	halted chan struct{}
	err    error // set before halted is closed
}

// Snapshot returns the newest state. It fails only with [ErrHalted].
func (s *Store) Snapshot() (*Snapshot, error) {
	t := s.current.Load()
	select {
	case <-s.halted:
		return nil, s.err
	default:
		return tables.Bind(new(Snapshot), t), nil
	}
}

// Wait returns the first state that it sees for which done is true. It asks at
// once, and again after each change.
func (s *Store) Wait(ctx context.Context, done func(*Snapshot) bool) (*Snapshot, error) {
	for {
		snap, err := s.Snapshot()
		if err != nil || done(snap) {
			return snap, err
		}
		select {
		case <-tables.Of(snap).Signal(tables.AnyTopic):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Halted returns a channel that is closed when the store halts. From then on
// Snapshot returns the cause.
func (s *Store) Halted() <-chan struct{} { return s.halted }

// Batch is commands that take effect together or not at all.
type Batch struct {
	// Index is that of the log entry; batches may share one.
	Index uint64

	// At is the proposer's clock, and the only one that the commands see.
	At       time.Time
	Commands []structs.Command
}

// Outcome is what became of a [Batch].
type Outcome struct {
	Result structs.Result `json:"result" cbor:"1,keyasint,omitempty"`

	// Refusal is nil if the batch was accepted.
	Refusal *structs.Refusal `json:"refusal,omitempty" cbor:"2,keyasint,omitempty"`
}

// Err returns the refusal as an error, or nil.
func (o Outcome) Err() error {
	if o.Refusal == nil {
		return nil
	}
	return o.Refusal
}

// Writer is the write side of a [Store], for an FSM. One goroutine at a time
// may use it.
type Writer struct{ s *Store }

// NewStore returns an empty store and its only writer.
func NewStore() (*Store, *Writer) {
	s := &Store{halted: make(chan struct{})}
	w := &Writer{s}
	w.publish(tables.New(), nil, nil, tables.Wake{})
	return s, w
}

// Apply applies batches of valid commands in one transaction, and returns an
// outcome for each. How batches are spread over calls never shows in the state.
func (w *Writer) Apply(batches ...Batch) []Outcome {
	outcomes := make([]Outcome, len(batches))
	last := w.s.current.Load()
	tx := begin(last)
	start := tx.Save()
	var topics []tables.Topic
	for i, b := range batches {
		before := tx.Save()
		outcomes[i] = tx.applyBatch(b)
		if tx.Events.Append(b.Index, eventsOf(b, tx.Since(before), tx.renamed)) {
			topics = append(topics[:0], tables.EventsTopic)
		}
	}
	if tx.Maintenance != last.Maintenance { // which may change every verdict
		topics = append(topics, tables.FleetTopic)
	}
	tx.ForgetRewind()
	changes := tx.Since(start)
	wake := tx.wakeFor(last, changes)
	w.publish(tx.Commit(), changes, topics, wake)
	return outcomes
}

// Install makes snap the store's state, and wakes every blocked reader.
func (w *Writer) Install(snap *Snapshot) {
	t := *snap.tables()
	t.Events = eventlog.Restored(t.Index)
	t.NoteRewind(w.s.current.Load())
	w.publish(&t, nil, nil, tables.Wake{Replaced: true})
}

// Halt makes every read fail from now on, and wakes every blocked reader. It
// returns the error that they get, which keeps the first cause.
func (w *Writer) Halt(cause error) error {
	if w.s.err == nil {
		w.s.err = fmt.Errorf("%w: %w", ErrHalted, cause)
		close(w.s.halted)
		w.publish(new(*w.s.current.Load()), nil, nil, tables.Wake{Replaced: true})
	}
	return w.s.err
}

func (w *Writer) publish(t *tables.Tables, changes []db.Change, topics []tables.Topic, wake tables.Wake) {
	t.Readings = &w.s.readings
	w.s.notifier.Announce(t, changes, topics, wake, func() { w.s.current.Store(t) })
}
