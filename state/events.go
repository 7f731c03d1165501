package state

import (
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/eventlog"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// ErrGap says that some of the events asked for are no longer held. Read a
// snapshot instead, and go on from its index.
var ErrGap = eventlog.ErrGap

// eventsOf returns an event for each write of a batch that a user would see as a change.
func eventsOf(b Batch, changes []db.Change, renamed []structs.VolumeEvent) (events []structs.Event) {
	at := b.At.UTC()
	add := func(e structs.Event) {
		e.Index, e.At = b.Index, at
		events = append(events, e)
	}
	for _, change := range changes {
		switch w := change.(type) {
		case *db.Write[tables.Claim]:
			if w.Old.State() == w.New.State() && w.Old.Standing == w.New.Standing {
				continue
			}
			add(structs.Event{Claim: &structs.ClaimEvent{
				Index: b.Index, At: at, Claim: w.Row().Key, Node: w.Row().Node.ID,
				State: w.New.State(), Leaving: w.New != nil && w.New.Standing == tables.Leaving,
			}})
		case *db.Write[tables.Volume]:
			if change := volumeDeletion(w.Old, w.New); change != "" {
				add(structs.Event{Volume: &structs.VolumeEvent{Volume: w.Row().Spec.Key(), Change: change}})
			}
		case *db.Write[tables.Resource]:
			// A resource that only moves to another name is not being created anew.
			if w.Old == nil && slices.ContainsFunc(renamed, func(e structs.VolumeEvent) bool { return e.Volume == w.New.Key.VolumeKey() }) {
				continue
			}
			for _, change := range resourceChanges(w.Old, w.New) {
				add(resourceEvent(w.Row(), change))
			}
		}
	}
	for _, e := range renamed {
		add(structs.Event{Volume: &e})
	}
	return events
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
	if registered := old == nil && r.Key.Snapshot; r.Ready && (registered || old != nil && !old.Ready) {
		changes = append(changes, structs.ChangeCreated)
	}
	wasExpanding := old != nil && old.Expanding()
	if r.Expanding() && (!wasExpanding || old.WantedBytes != r.WantedBytes) {
		changes = append(changes, structs.ChangeExpanding)
	}
	if wasExpanding && !r.Expanding() {
		changes = append(changes, structs.ChangeExpanded)
	}
	wasModifying := old != nil && old.Modifying()
	if r.Modifying() && (!wasModifying || !maps.Equal(old.WantedParameters, r.WantedParameters)) {
		changes = append(changes, structs.ChangeModifying)
	}
	if wasModifying && len(r.MutableParameters) > len(old.MutableParameters) {
		changes = append(changes, structs.ChangeModified)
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
