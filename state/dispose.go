package state

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// resourceOf returns a volume's resource as it is stored, which may be nil, and a copy to
// change. For a volume that was registered, the copy says that its disk is there.
func (tx *txn) resourceOf(v *tables.Volume) (old, r *tables.Resource) {
	key := tables.VolumeResource(v.Spec.Key())
	if old := tx.Resource(key); old != nil {
		return old, new(*old)
	}
	return nil, &tables.Resource{
		Key: key, ID: tx.NextSerial(), Plugin: v.Spec.Plugin, Index: v.AddedIndex,
		ExternalID: v.Spec.ExternalID, Ready: true, Step: tables.Step{Progress: tables.Done},
	}
}

// featuresOf returns what a plugin offers, which is nothing if it is not registered.
func (tx *txn) featuresOf(plugin string) structs.PluginFeatures {
	if p := tx.Plugin(plugin); p != nil {
		return p.Spec.Features
	}
	return structs.PluginFeatures{}
}

func (tx *txn) deleteVolume(cmd structs.DeleteVolume) *structs.Refusal {
	key := cmd.Volume.Canonical()
	v := tx.Volume(key)
	if v == nil {
		return volumeNotFound(key)
	}
	old, r := tx.resourceOf(v)
	if refusal := cmp.Or(tx.checkDeletion(r, cmd.Decision), tx.checkUnclaimed(key, "deleted"), tx.callOffRollback(v, "deleted")); refusal != nil {
		return refusal
	}
	switch {
	case r.Deleting:
	case v.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "%v is deregistering, and cannot be deleted", r.Key)
	case r.Name == "" && !cmd.Registered:
		return refuse(structs.ReasonInvalid, "%v was registered, not created; to destroy its data all the same, say so with Registered", r.Key)
	case r.Name == "" && !tx.featuresOf(r.Plugin).Create:
		return unsupported(r.Key, "deleted", r.Plugin)
	case !r.Ready:
		// A copy would wait for ever for a disk that is never made.
		if refusal := tx.checkNoCopy(r.Key, "deleted"); refusal != nil {
			return refusal
		}
	}
	if !r.Deleting {
		v = tx.Volume(key) // it may have been written since
		tx.PutVolume(v, v.WithStatus(structs.VolumeDeleting))
	}
	forced := tables.Forced{Action: structs.ActionDeleteVolume, Volume: key}
	if cmd.Gone {
		forced.Action = structs.ActionForgetVolume
	}
	return tx.beginDeletion(old, r, cmd.Gone, forced, cmd.Decision)
}

func (tx *txn) deleteSnapshot(cmd structs.DeleteSnapshot) *structs.Refusal {
	key := tables.SnapshotResource(cmd.Snapshot)
	old := tx.Resource(key)
	if old == nil {
		return snapshotNotFound(key)
	}
	if refusal := cmp.Or(tx.checkDeletion(old, cmd.Decision), tx.checkNoCopy(key, "deleted")); refusal != nil {
		return refusal
	}
	forced := tables.Forced{Action: structs.ActionDeleteSnapshot, Snapshot: key.SnapshotKey()}
	if cmd.Gone {
		forced.Action = structs.ActionForgetSnapshot
	}
	return tx.beginDeletion(old, new(*old), cmd.Gone, forced, cmd.Decision)
}

// checkDeletion keeps a delayed deletion from hitting a later resource of the same name.
func (tx *txn) checkDeletion(r *tables.Resource, d structs.Decision) *structs.Refusal {
	if r.Index > d.AsOf {
		return refuse(structs.ReasonStale, "%v was added after index %d; look again before deleting it", r.Key, d.AsOf)
	}
	return tx.checkDecision(d)
}

// checkNoCopy refuses to take away a source that has yet to be read.
func (tx *txn) checkNoCopy(source tables.ResourceKey, done string) *structs.Refusal {
	for r := range tx.UnsettledCopiesOf(source).All {
		if r.Copying() {
			return refuse(structs.ReasonInUse, "%v cannot be %s while %v is being made from it", source, done, r.Key)
		}
	}
	return nil
}

func (tx *txn) beginDeletion(old, r *tables.Resource, gone bool, forced tables.Forced, d structs.Decision) *structs.Refusal {
	switch {
	case gone && r.MayYetBeMade(&tx.Meta, tx.Now):
		return refuse(structs.ReasonInUse,
			"nobody can vouch that %v is gone while a call may still make it; try again once that call is answered, or its settle time is over", r.Key)
	case r.Deleting && (!gone || r.Step.Vouched):
		return nil // a repeat
	case gone && r.MadeIndex > d.AsOf:
		return refuse(structs.ReasonStale, "a call may have made %v since index %d; look again before vouching that it is gone", r.Key, d.AsOf)
	case !r.Deleting:
		r.Deleting, r.Since, r.Step.Failure = true, tx.Now, nil
	}
	if gone {
		r.Step.Vouch(&tx.Meta)
	}
	tx.recordForced(forced, d)
	tx.reviewResource(old, r, tx.Now)
	return nil
}
