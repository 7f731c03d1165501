package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// ErrGap says that some of the events asked for are no longer held. Read a
// snapshot instead, and go on from its index.
var ErrGap = errors.New("a gap in the claim events")

// keptEvents is how many events a store holds at least, once it has seen so
// many. It holds up to twice as many.
const keptEvents = 16_384

// Events returns the claim events after an index, in order, and waits if there
// are none yet. It returns all events of an index or none, so the index of the
// last one is where to resume, on this server or on any other.
//
// A store holds the last 16,384 events or more, and none from before a restore.
// Asking for older ones gives [ErrGap].
func (s *Store) Events(ctx context.Context, after uint64) ([]structs.ClaimEvent, error) {
	var events []structs.ClaimEvent
	var gap error
	_, err := s.Wait(ctx, func(*Snapshot) bool {
		events, gap = s.events.after(after)
		return len(events) > 0 || gap != nil
	})
	return events, errors.Join(err, gap)
}

type eventLog struct {
	mu     sync.Mutex
	events []structs.ClaimEvent
	floor  uint64 // all events after this index are held

	// resumed is the index of the first entry after a restore. One between it
	// and floor belongs to a history that a backup has replaced.
	resumed  uint64
	restored bool // and no entry has come since
}

func (l *eventLog) add(batches []Batch, events []structs.ClaimEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.restored && len(batches) > 0 {
		l.resumed, l.restored = batches[0].Index, false
	}
	if l.events = append(l.events, events...); len(l.events) > 2*keptEvents {
		cut := len(l.events) - keptEvents
		l.floor = l.events[cut-1].Index
		l.events = slices.Delete(l.events, 0, cut)
	}
}

func (l *eventLog) reset(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events, l.floor, l.resumed, l.restored = nil, index, 0, true
}

func (l *eventLog) after(index uint64) ([]structs.ClaimEvent, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < l.floor {
		return nil, fmt.Errorf("%w: those after index %d were asked for, and only those after %d are held", ErrGap, index, l.floor)
	}
	if l.floor < index && index < l.resumed {
		return nil, fmt.Errorf("%w: the state went back from index %d or later to a backup of index %d", ErrGap, index, l.floor)
	}
	first := sort.Search(len(l.events), func(i int) bool { return l.events[i].Index > index })
	return slices.Clone(l.events[first:]), nil
}

// appendEvents adds an event for each write that a user would see as a change.
func appendEvents(events []structs.ClaimEvent, changes []tables.Change, b Batch) []structs.ClaimEvent {
	for _, change := range changes {
		w, ok := change.(*tables.Write[tables.Claim])
		if !ok || w.Old.State() == w.New.State() && w.Old.Standing == w.New.Standing {
			continue
		}
		events = append(events, structs.ClaimEvent{
			Index: b.Index, At: b.At.UTC(), Claim: w.Row().Key, Node: w.Row().Node.ID,
			State: w.New.State(), Leaving: w.New != nil && w.New.Standing == tables.Leaving,
		})
	}
	return events
}
