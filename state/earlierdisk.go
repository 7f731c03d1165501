package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// A backup lacks the disks that were made after it. Where a create would not find such a disk by
// its name, it would give the volume an empty one. So it waits until someone has accounted for that.

// mayBeRenamed reports whether a volume's disk would be made under another name than the one
// on record: it is named anew once its first claim's node, or its source, is known.
func mayBeRenamed(r *tables.Resource) bool {
	if r.Key.Snapshot || r.Ready || r.Deleting {
		return false
	}
	return r.Request.OnFirstClaim && !r.Step.MayExist() || r.Source.ID != "" && r.SourceID == ""
}

// guardEarlierDisks makes the creates wait that a restore at a lower level has left to come.
func (tx *txn) guardEarlierDisks() {
	for _, old := range tx.Resources().List() {
		if old.Restored && mayBeRenamed(old) {
			r := *old
			r.MayHaveDisk = true
			tx.PutResource(old, &r)
		}
	}
}

// supplyDisk takes the host's word for the disk of a volume that has none on record. After a
// restore that disk may have been made long ago, and an allocation may be running on it.
func (tx *txn) supplyDisk(v *tables.Volume, disk tables.Disk) *structs.Refusal {
	key := v.Spec.Key()
	old, twin := tx.Resource(tables.VolumeResource(key)), tx.VolumeOfDisk(disk)
	// A restore gives each copy a long deadline. That is to hold up its deletion, and not the restore.
	underWay := old.MayYetBeMade(&tx.Meta, tx.Now) && (!tx.Restoring() || tx.CopyTimeout(old) == 0)
	switch {
	case tx.Maintenance == nil && !old.MayHaveDisk, !old.Restored || old.Deleting || underWay:
		return refuse(structs.ReasonVolumeUnavailable, "volume %q is being created; register changes to it once it has its disk. "+
			"Only after a restore can it be given a disk, once no create is under way", key)
	case disk.Plugin != old.Plugin:
		return refuse(structs.ReasonInvalid, "volume %q is of plugin %q, and that cannot change", key, old.Plugin)
	case twin != nil:
		return duplicateDisk(key, twin)
	}
	r := new(*old)
	r.AwaitsClaim, r.MayHaveDisk = false, false
	tx.created(r, &work.Result{Made: &work.Made{ExternalID: disk.ExternalID}})
	tx.doubtSize(r)
	forgetParameters(r)
	tx.PutResource(old, r)
	tx.reviewCopies(r.Key)
	return nil
}

func (tx *txn) allowCreate(cmd structs.AllowCreate) *structs.Refusal {
	before, forced := tx.Save(), tables.Forced{Action: structs.ActionAllowCreate, Plugin: cmd.Plugin}
	var waiting []*tables.Resource
	if cmd.Plugin == "" {
		forced.Volume = cmd.Volume.Canonical()
		if tx.Volume(forced.Volume) == nil {
			return volumeNotFound(forced.Volume)
		}
		waiting = append(waiting, tx.Resource(tables.VolumeResource(forced.Volume)))
	} else {
		old := tx.Plugin(cmd.Plugin)
		if old == nil {
			return refuse(structs.ReasonPluginMissing, "plugin %q is not registered", cmd.Plugin)
		}
		if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
			return refusal
		}
		if tx.MayHaveUnrecordedDisks(old) {
			p := *old
			p.AccountedIndex = tx.Index
			tx.PutPlugin(old, &p)
		}
		waiting = slices.DeleteFunc(tx.Resources().List(), func(r *tables.Resource) bool { return r.Plugin != cmd.Plugin })
	}
	for _, old := range waiting {
		if old != nil && old.MayHaveDisk {
			r := *old
			r.MayHaveDisk = false
			tx.reviewResource(old, &r, tx.Now)
		}
	}
	tx.recordIfChanged(before, forced, cmd.Decision)
	return nil
}
