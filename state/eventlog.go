package state

import (
	"iter"
	"slices"
	"sort"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// eventLog holds the latest events. A copy that was published never changes: the
// writer appends beyond its length, and trims into new memory.
type eventLog struct {
	// The two are trimmed apart, so that a burst of provisioning makes no gap
	// for a reader of claim events.
	claims series[structs.ClaimEvent]
	others series[structs.Event]

	// restored is the index of the state that was last installed, and resumed that
	// of the first entry after it. An index between them belongs to a history that
	// a backup has replaced.
	restored, resumed uint64
	resuming          bool // no entry has come since the state was installed
}

type series[E any] struct {
	events []E
	floor  uint64 // all events after this index are held
}

func claimEventIndex(e *structs.ClaimEvent) uint64 { return e.Index }
func eventIndex(e *structs.Event) uint64           { return e.Index }

func restoredEventLog(index uint64) eventLog {
	l := eventLog{restored: index, resuming: true}
	l.claims.floor, l.others.floor = index, index
	return l
}

// record adds an event for each write of a batch that a user would see as a change.
func (l *eventLog) record(b Batch, changes []db.Change) {
	if l.resuming {
		l.resumed, l.resuming = b.Index, false
	}
	at := b.At.UTC()
	for _, change := range changes {
		switch w := change.(type) {
		case *db.Write[tables.Claim]:
			if w.Old.State() == w.New.State() && w.Old.Standing == w.New.Standing {
				continue
			}
			l.claims.events = append(l.claims.events, structs.ClaimEvent{
				Index: b.Index, At: at, Claim: w.Row().Key, Node: w.Row().Node.ID,
				State: w.New.State(), Leaving: w.New != nil && w.New.Standing == tables.Leaving,
			})
		case *db.Write[tables.Volume]:
			if change := volumeDeletion(w.Old, w.New); change != "" {
				event := &structs.VolumeEvent{Volume: w.Row().Spec.Key(), Change: change}
				l.others.events = append(l.others.events, structs.Event{Index: b.Index, At: at, Volume: event})
			}
		case *db.Write[tables.Resource]:
			for _, change := range resourceChanges(w.Old, w.New) {
				event := resourceEvent(w.Row(), change)
				event.Index, event.At = b.Index, at
				l.others.events = append(l.others.events, event)
			}
		}
	}
}

// volumeDeletion returns the step of a deletion that a write takes, if any. It is
// read off the volume, since one that needs no call is gone before it has a resource.
func volumeDeletion(old, v *tables.Volume) structs.Change {
	wasDeleting := old != nil && old.Status == structs.VolumeDeleting
	switch {
	case wasDeleting && v == nil:
		return structs.ChangeDeleted
	case !wasDeleting && v != nil && v.Status == structs.VolumeDeleting:
		return structs.ChangeDeleting
	}
	return ""
}

// resourceChanges returns the other steps that a write takes. old and r may be nil.
func resourceChanges(old, r *tables.Resource) []structs.Change {
	if r == nil || r.Deleting {
		switch {
		case r == nil && old.Key.Snapshot:
			return []structs.Change{structs.ChangeDeleted}
		case r != nil && r.Key.Snapshot && !old.Deleting:
			return []structs.Change{structs.ChangeDeleting}
		}
		return nil
	}

	var changes []structs.Change
	if !r.Ready && (old == nil || old.ID != r.ID) { // A corrected request has a new ID.
		changes = append(changes, structs.ChangeCreating)
	}
	if r.Ready && old != nil && !old.Ready {
		changes = append(changes, structs.ChangeCreated)
	}
	wasExpanding := old != nil && old.Expanding()
	if r.Expanding() && (!wasExpanding || old.WantedBytes != r.WantedBytes) {
		changes = append(changes, structs.ChangeExpanding)
	}
	if wasExpanding && !r.Expanding() {
		changes = append(changes, structs.ChangeExpanded)
	}
	return changes
}

func resourceEvent(r *tables.Resource, change structs.Change) structs.Event {
	if r.Key.Snapshot {
		return structs.Event{Snapshot: &structs.SnapshotEvent{
			Namespace: r.Key.Namespace, ID: r.Key.ID, Volume: r.Source.VolumeKey(), Change: change,
		}}
	}
	bytes := r.Bytes
	if change == structs.ChangeCreating || change == structs.ChangeExpanding {
		bytes = r.WantedBytes
	}
	return structs.Event{Volume: &structs.VolumeEvent{Volume: r.Key.VolumeKey(), Change: change, Bytes: bytes}}
}

// topicsSince returns the topics of the events that l has and old has not. l must
// not have been trimmed since.
func (l *eventLog) topicsSince(old *eventLog) []tables.Topic {
	switch {
	case len(l.claims.events) > len(old.claims.events) || l.resumed != old.resumed: // the latter may show a gap
		return []tables.Topic{tables.EventsTopic, tables.ClaimEventsTopic}
	case len(l.others.events) > len(old.others.events):
		return []tables.Topic{tables.EventsTopic}
	}
	return nil
}

func (l *eventLog) trim() {
	l.claims.trim(claimEventIndex)
	l.others.trim(eventIndex)
}

func (s *series[E]) trim(indexOf func(*E) uint64) {
	if len(s.events) > 2*keptEvents {
		cut := len(s.events) - keptEvents
		s.floor, s.events = indexOf(&s.events[cut-1]), slices.Clone(s.events[cut:])
	}
}

func (s *series[E]) after(index uint64, indexOf func(*E) uint64) []E {
	return s.events[sort.Search(len(s.events), func(i int) bool { return indexOf(&s.events[i]) > index }):]
}

// merge yields the events of both series by index, and within one index, the claims' last.
func merge(others []structs.Event, claims []structs.ClaimEvent) iter.Seq[structs.Event] {
	return func(yield func(structs.Event) bool) {
		for len(others)+len(claims) > 0 {
			var next structs.Event
			if len(claims) == 0 || len(others) > 0 && others[0].Index <= claims[0].Index {
				next, others = others[0], others[1:]
			} else {
				next, claims = structs.Event{Index: claims[0].Index, At: claims[0].At, Claim: &claims[0]}, claims[1:]
			}
			if !yield(next) {
				return
			}
		}
	}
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
