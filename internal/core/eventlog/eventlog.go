// Package eventlog holds the latest events of a store, in memory.
package eventlog

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/volclaim/volclaim/structs"
)

// ErrGap says that some of the events asked for are no longer held.
var ErrGap = errors.New("a gap in the events")

// kept is how many events a log holds at least, once it has seen so many. It holds up
// to twice as many.
const kept = 16_384

// Log is one series of events of every kind, by index. The zero value is that of an
// empty state.
//
// Invariant: a copy that was published never changes. Only the newest copy is appended
// to, which writes beyond the length of the others, and it trims into new memory.
type Log struct {
	events []structs.Event
	floor  uint64 // all events after this index are held

	// restoredIndex is that of the state that was last installed, and resumedIndex that
	// of the first entry after it. An index between them belongs to a history that a
	// backup has replaced.
	restoredIndex, resumedIndex uint64
	resuming                    bool // no entry has come since the state was installed
}

// Restored returns the log of a state that was installed from a snapshot.
func Restored(index uint64) Log { return Log{floor: index, restoredIndex: index, resuming: true} }

// Append adds the events of the entry at an index, which may have none. It reports whether
// a reader who waits has anything to learn: an event, or a gap.
func (l *Log) Append(index uint64, events []structs.Event) (news bool) {
	news = len(events) > 0 || l.resuming
	if l.resuming {
		l.resumedIndex, l.resuming = index, false
	}
	l.events = append(l.events, events...)
	if len(l.events) > 2*kept {
		cut := len(l.events) - kept
		l.floor, l.events = l.events[cut-1].Index, slices.Clone(l.events[cut:])
	}
	return news
}

// After returns copies of the events after an index. It ends with the index at which it
// has limit events, unless that is zero.
func (l *Log) After(index uint64, limit int) ([]structs.Event, error) {
	if index < l.floor {
		return nil, fmt.Errorf("%w: those after index %d were asked for, and only those after %d are held", ErrGap, index, l.floor)
	}
	if l.restoredIndex < index && index < l.resumedIndex {
		return nil, fmt.Errorf("%w: the state went back from index %d or later to a backup of index %d", ErrGap, index, l.restoredIndex)
	}
	first := sort.Search(len(l.events), func(i int) bool { return l.events[i].Index > index })
	var events []structs.Event
	for _, e := range l.events[first:] {
		if limit > 0 && len(events) >= limit && e.Index > events[len(events)-1].Index {
			break
		}
		events = append(events, copyEvent(e))
	}
	return events, nil
}

// OfVolume returns copies of the events of a volume, its claims and its snapshots.
func (l *Log) OfVolume(volume structs.VolumeKey) []structs.Event {
	var events []structs.Event
	for _, e := range l.events {
		if e.Claim != nil && e.Claim.Claim.Volume == volume ||
			e.Volume != nil && e.Volume.Volume == volume ||
			e.Snapshot != nil && e.Snapshot.Volume == volume {
			events = append(events, copyEvent(e))
		}
	}
	return events
}

// copyEvent keeps a reader from changing what the store holds.
func copyEvent(e structs.Event) structs.Event {
	switch {
	case e.Claim != nil:
		e.Claim = new(*e.Claim)
	case e.Volume != nil:
		e.Volume = new(*e.Volume)
	case e.Snapshot != nil:
		e.Snapshot = new(*e.Snapshot)
	}
	return e
}
