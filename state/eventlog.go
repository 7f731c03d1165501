package state

import (
	"iter"
	"slices"
	"sort"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// eventLog holds the latest events. A copy that was published never changes: the
// writer appends beyond its length, and trims into new memory.
type eventLog struct {
	// The two are trimmed apart, so that a burst of provisioning makes no gap
	// for a reader of claim events.
	claims, others series

	// restored is the index of the state that was last installed, and resumed that
	// of the first entry after it. An index between them belongs to a history that
	// a backup has replaced.
	restored, resumed uint64
	resuming          bool // no entry has come since the state was installed
}

type series struct {
	events []structs.Event
	floor  uint64 // all events after this index are held
}

func restoredEventLog(index uint64) eventLog {
	return eventLog{claims: series{floor: index}, others: series{floor: index}, restored: index, resuming: true}
}

// record adds an event for each write of a batch that a user would see as a change.
func (l *eventLog) record(b Batch, changes []tables.Change) {
	if l.resuming {
		l.resumed, l.resuming = b.Index, false
	}
	at := b.At.UTC()
	for _, change := range changes {
		switch w := change.(type) {
		case *tables.Write[tables.Claim]:
			if w.Old.State() == w.New.State() && w.Old.Standing == w.New.Standing {
				continue
			}
			l.claims.events = append(l.claims.events, structs.Event{Index: b.Index, At: at, Claim: &structs.ClaimEvent{
				Index: b.Index, At: at, Claim: w.Row().Key, Node: w.Row().Node.ID,
				State: w.New.State(), Leaving: w.New != nil && w.New.Standing == tables.Leaving,
			}})
		case *tables.Write[tables.Volume]:
			if change := volumeDeletion(w.Old, w.New); change != "" {
				event := &structs.VolumeEvent{Volume: w.Row().Spec.Key(), Change: change}
				l.others.events = append(l.others.events, structs.Event{Index: b.Index, At: at, Volume: event})
			}
		case *tables.Write[tables.Resource]:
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
	for _, s := range []*series{&l.claims, &l.others} {
		if len(s.events) > 2*keptEvents {
			cut := len(s.events) - keptEvents
			s.floor, s.events = s.events[cut-1].Index, slices.Clone(s.events[cut:])
		}
	}
}

func (s series) after(index uint64) []structs.Event {
	return s.events[sort.Search(len(s.events), func(i int) bool { return s.events[i].Index > index }):]
}

// merge yields the events of two series by index, and within one index, a's first.
func merge(a, b []structs.Event) iter.Seq[structs.Event] {
	return func(yield func(structs.Event) bool) {
		for len(a)+len(b) > 0 {
			next := &b
			if len(b) == 0 || len(a) > 0 && a[0].Index <= b[0].Index {
				next = &a
			}
			if !yield((*next)[0]) {
				return
			}
			*next = (*next)[1:]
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
