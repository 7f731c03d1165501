package state

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) renameVolume(cmd structs.RenameVolume) *structs.Refusal {
	from, to := cmd.Volume.Canonical(), cmd.To.Canonical()
	moves := []move{{from, to}}
	switch {
	case cmd.Swap:
		moves = append(moves, move{to, from})
	case tx.Volume(from) != nil && tx.Volume(to) != nil:
		return refuse(structs.ReasonInvalid, "volume %q cannot be renamed to %q, which exists; swap the two, or rename that one first", from, to)
	}
	for _, m := range moves {
		if refusal := tx.checkIdle(m.from); refusal != nil {
			return refusal
		}
	}
	labels := map[move]structs.Labels{}
	for _, m := range moves {
		labels[m] = tx.Labels(volumeLabels(m.from))
		tx.PutLabels(volumeLabels(m.from), nil)
	}
	tx.moveVolumes(moves)
	for _, m := range moves {
		tx.PutLabels(volumeLabels(m.to), labels[m])
	}
	tx.recordForced(tables.Forced{Action: structs.ActionRename, Volume: from, Other: to}, cmd.Decision)
	return nil
}

// checkIdle refuses to rename a volume while a claim, or the result of a call, may yet come to its name.
func (tx *txn) checkIdle(key structs.VolumeKey) *structs.Refusal {
	v := tx.Volume(key)
	if v == nil {
		return volumeNotFound(key)
	}
	if claims := tx.ClaimsOfVolume(key).List(); len(claims) > 0 {
		return refuse(structs.ReasonInUse, "volume %q cannot be renamed until it is released from %s", key, nameClaims(claims))
	}
	return tx.checkAtRest(v, "renamed")
}

// checkAtRest refuses a volume whose disk is being made, grown, deleted or replaced, or is held without a claim.
func (tx *txn) checkAtRest(v *tables.Volume, done string) *structs.Refusal {
	key := v.Spec.Key()
	switch r := tx.Resource(tables.VolumeResource(key)); {
	case v.Rollback != nil:
		return rollingBack(v, done)
	case v.Status == structs.VolumeDeleting || v.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "volume %q is %s, and cannot be %s", key, v.Status, done)
	case r != nil && r.Unfinished():
		return refuse(structs.ReasonInUse, "volume %q cannot be %s while its disk is being made, grown or modified", key, done)
	case len(tx.OpenMountsOf(v.Disk(), "")) > 0:
		return refuse(structs.ReasonInUse, "volume %q cannot be %s while a node has a mount of it that is neither adopted nor given up", key, done)
	}
	return nil
}

type move struct{ from, to structs.VolumeKey }

// moveVolumes puts volumes under other names, all at once, with their resources and as the sources
// of their copies. No claim of theirs has started. Leftovers and findings go by the disk, and follow by themselves.
func (tx *txn) moveVolumes(moves []move) {
	type rows struct {
		volume   *tables.Volume
		resource *tables.Resource
		copies   []tables.ResourceKey
	}
	taken := make([]rows, len(moves))
	for i, m := range moves {
		taken[i] = rows{volume: tx.Volume(m.from), resource: tx.Resource(tables.VolumeResource(m.from))}
		for r := range tx.CopiesOf(tables.VolumeResource(m.from)).All {
			if tx.HasSource(r) {
				taken[i].copies = append(taken[i].copies, r.Key)
			}
		}
	}
	// One volume of a swap may be a copy of the other, so the copies come before any key changes.
	for i, m := range moves {
		for _, key := range taken[i].copies {
			old := tx.Resource(key)
			r := *old
			r.Source = tables.VolumeResource(m.to)
			tx.PutResource(old, &r)
		}
	}
	for i, m := range moves {
		tx.PutVolume(taken[i].volume, nil)
		if taken[i].resource != nil {
			taken[i].resource = tx.Resource(tables.VolumeResource(m.from))
			tx.PutResource(taken[i].resource, nil)
		}
	}
	for i, m := range moves {
		v := *taken[i].volume
		v.Spec = new(*v.Spec)
		v.Spec.Namespace, v.Spec.ID = m.to.Namespace, m.to.ID
		v.AddedIndex = tx.Index // a decision about what had the name before is stale
		tx.PutVolume(nil, &v)
		if taken[i].resource != nil {
			r := *taken[i].resource
			r.Key = tables.VolumeResource(m.to)
			tx.PutResource(nil, &r)
		}
		tx.renamed = append(tx.renamed, structs.VolumeEvent{Volume: m.to, Change: structs.ChangeRenamed, From: m.from})
	}
}
