package state

import (
	"cmp"
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// A rollback makes its disk as a volume of its own, like any copy of a snapshot, and then swaps the
// two in one transaction. So whenever the leader dies, both disks are on record and the name is on one.

func (tx *txn) rollBackVolume(cmd structs.RollBackVolume) *structs.Refusal {
	key := cmd.Volume.Canonical()
	rollback := &structs.Rollback{Volume: key, KeepAs: cmd.KeepAs.Canonical()}
	if cmd.KeepAs.ID == "" {
		rollback.KeepAs = structs.VolumeKey{Namespace: key.Namespace, ID: fmt.Sprintf("%s.before-%d", key.ID, cmd.Decision.AsOf)}
	}
	tx.result.KeptAs = rollback.KeepAs

	v, kept := tx.Volume(key), tx.Resource(tables.VolumeResource(rollback.KeepAs))
	switch {
	case v == nil:
		return volumeNotFound(key)
	case v.Rollback != nil && *v.Rollback == *rollback && kept.Source == tables.SnapshotResource(cmd.Snapshot):
		return nil // a repeat
	case v.Spec.ExternalID == "":
		return refuse(structs.ReasonVolumeUnavailable, "volume %q cannot be rolled back: it has no disk yet", key)
	case tx.Volume(rollback.KeepAs) != nil:
		return refuse(structs.ReasonInvalid, "the disk of volume %q cannot be kept as %q, which exists; choose another name", key, rollback.KeepAs)
	}
	if refusal := cmp.Or(tx.checkUnclaimed(key, "rolled back"), tx.checkAtRest(v, "rolled back"), checkDerivedName(rollback.KeepAs)); refusal != nil {
		return refusal
	}

	create := structs.CreateVolume{Volume: *v.Spec, FromSnapshot: cmd.Snapshot}
	create.Volume.Namespace, create.Volume.ID = rollback.KeepAs.Namespace, rollback.KeepAs.ID
	create.Volume.ExternalID, create.Volume.Context, create.Volume.Bytes, create.Bytes = "", nil, 0, v.Spec.Bytes
	if r := tx.Resource(tables.VolumeResource(key)); r != nil {
		create.Bytes = max(create.Bytes, r.Bytes) // it does not shrink to the size that it had then
		if tx.featuresOf(r.Plugin).Modify {
			create.MutableParameters = without(r.MutableParameters, nil)
		}
		if r.Request != nil {
			create.Parameters = r.Request.Parameters
		}
	}
	if refusal := tx.createVolume(create); refusal != nil {
		return refusal
	}
	tx.markRollback(*rollback, rollback)
	tx.recordForced(tables.Forced{Action: structs.ActionRollBack, Volume: key, Snapshot: cmd.Snapshot.Canonical(), Other: rollback.KeepAs}, cmd.Decision)
	return nil
}

// markRollback notes on both volumes of a rollback that it is under way, or with nil that it is over.
func (tx *txn) markRollback(of structs.Rollback, mark *structs.Rollback) {
	for _, key := range []structs.VolumeKey{of.Volume, of.KeepAs} {
		old := tx.Volume(key)
		v := *old
		v.Rollback = mark
		tx.PutVolume(old, &v)
	}
	tx.freed.add(of.Volume)
}

func rollingBack(v *tables.Volume, done string) *structs.Refusal {
	return refuse(structs.ReasonVolumeUnavailable, "volume %q cannot be %s during the rollback of %q; wait, or call that off by deleting volume %q",
		v.Spec.Key(), done, v.Rollback.Volume, v.Rollback.KeepAs)
}

// callOffRollback comes before a volume's removal. Removing the new disk ends its rollback, and
// the volume that was to get it cannot be removed until then.
func (tx *txn) callOffRollback(v *tables.Volume, done string) *structs.Refusal {
	switch {
	case v.Rollback == nil:
	case v.Rollback.Volume == v.Spec.Key():
		return rollingBack(v, done)
	default:
		tx.markRollback(*v.Rollback, nil)
	}
	return nil
}

// finishRollback swaps the disks, once the new one is made and the old one is released. The status,
// the options, the labels and the claims that wait all stay with the name.
func (tx *txn) finishRollback(key structs.VolumeKey) {
	if tx.Counts.Resources == 0 {
		return
	}
	old := tx.Volume(key)
	if old == nil || old.Rollback == nil || old.Rollback.Volume != key {
		return
	}
	rollback := *old.Rollback
	if !tx.Resource(tables.VolumeResource(rollback.KeepAs)).Ready || tx.Usage(key).Started != nil {
		return
	}
	tx.markRollback(rollback, nil)
	tx.moveVolumes([]move{{rollback.KeepAs, key}, {key, rollback.KeepAs}})

	made := tx.Volume(key)
	v := made.WithStatus(old.Status)
	v.Spec = new(*made.Spec)
	v.Spec.Capabilities, v.Spec.FSType = old.Spec.Capabilities, old.Spec.FSType
	v.Spec.MountFlags, v.Spec.SecretRef = old.Spec.MountFlags, old.Spec.SecretRef
	tx.PutVolume(made, v)
	for _, waiting := range tx.ClaimsOfVolume(key).List() {
		c := *waiting
		c.Site.ExternalID = v.Spec.ExternalID
		tx.putClaim(waiting, &c)
	}
}
