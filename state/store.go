package state

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// ErrHalted is wrapped by every error of a store whose FSM has met an entry
// that it cannot apply. Its state may be behind the cluster's for good.
var ErrHalted = errors.New("volclaim has halted")

// errNoStore is what the zero values of Store and Writer give.
var errNoStore = errors.New("the store was not made by NewStore")

// Store is the read side of the replicated state. It is safe for concurrent use.
type Store struct {
	current  atomic.Pointer[version]
	notifier tables.Notifier

	halted chan struct{}
	err    error // set before halted is closed
}

// version is a state and the events that led to it. They are published together,
// so that no reader gets an event before a snapshot shows it.
type version struct {
	tables *tables.Tables
	events eventLog
}

func (s *Store) newest() (*version, error) {
	if s == nil || s.halted == nil {
		return nil, errNoStore
	}
	v := s.current.Load()
	select {
	case <-s.halted:
		return nil, s.err
	default:
		return v, nil
	}
}

// Snapshot returns the newest state. On a store from [NewStore], it fails only
// with [ErrHalted].
func (s *Store) Snapshot() (*Snapshot, error) {
	v, err := s.newest()
	if err != nil {
		return nil, err
	}
	return tables.Bind(new(Snapshot), v.tables), nil
}

// Wait returns the first state that it sees for which done is true. It asks at
// once, and again after each change.
func (s *Store) Wait(ctx context.Context, done func(*Snapshot) bool) (*Snapshot, error) {
	return s.wait(ctx, tables.AnyTopic, done)
}

func (s *Store) wait(ctx context.Context, topic tables.Topic, done func(*Snapshot) bool) (*Snapshot, error) {
	if ctx == nil || done == nil {
		return nil, errors.New("waiting needs a context and a condition, and one of them is nil")
	}
	for {
		snap, err := s.Snapshot()
		if err != nil || done(snap) {
			return snap, err
		}
		select {
		case <-tables.Of(snap).Signal(topic):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Halted returns a channel that is closed when the store halts. From then on
// Snapshot returns the cause.
func (s *Store) Halted() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.halted
}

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
	w.publish(&version{tables: tables.New()}, nil, nil, tables.Wake{})
	return s, w
}

func (w *Writer) hasStore() bool { return w != nil && w.s != nil }

// Apply applies batches of valid commands in one transaction, and returns an
// outcome for each. How batches are spread over calls never shows in the state.
func (w *Writer) Apply(batches ...Batch) []Outcome {
	outcomes := make([]Outcome, len(batches))
	if !w.hasStore() {
		for i := range outcomes {
			outcomes[i].Refusal = refuse(structs.ReasonInvalid, "%v", errNoStore)
		}
		return outcomes
	}

	last := w.s.current.Load()
	tx, events := begin(last.tables), last.events
	start := tx.Save()
	for i, b := range batches {
		before := tx.Save()
		outcomes[i] = tx.applyBatch(b)
		events.record(b, tx.Since(before))
	}
	changes := tx.Since(start)
	wake, topics := tx.wakeFor(last.tables, changes), events.topicsSince(&last.events)
	if tx.Maintenance != last.tables.Maintenance { // which may change every verdict
		topics = append(topics, tables.FleetTopic)
	}
	events.trim()
	w.publish(&version{tx.Commit(), events}, changes, topics, wake)
	return outcomes
}

// Install makes snap the store's state, and wakes every blocked reader. Given a
// nil or zero snapshot, it halts the store, which would otherwise go on from the
// wrong state.
func (w *Writer) Install(snap *Snapshot) {
	if !w.hasStore() {
		return
	}
	if !tables.Bound(snap) {
		_ = w.Halt(errors.New("a nil or zero snapshot was installed")) // every read reports it
		return
	}
	t := tables.Of(snap).Begin().Commit()
	w.publish(&version{t, restoredEventLog(t.Index)}, nil, nil, tables.Wake{Replaced: true})
}

// Halt makes every read fail from now on, and wakes every blocked reader. It
// returns the error that they get, which keeps the first cause.
func (w *Writer) Halt(cause error) error {
	if !w.hasStore() {
		return errNoStore
	}
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	if w.s.err == nil {
		w.s.err = fmt.Errorf("%w: %w", ErrHalted, cause)
		close(w.s.halted)
		w.publish(&version{tables: w.s.current.Load().tables.Begin().Commit()}, nil, nil, tables.Wake{Replaced: true})
	}
	return w.s.err
}

func (w *Writer) publish(v *version, changes []db.Change, topics []tables.Topic, wake tables.Wake) {
	w.s.notifier.Announce(v.tables, changes, topics, wake, func() { w.s.current.Store(v) })
}
