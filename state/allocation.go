package state

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func canonicalAllocation(a structs.Allocation) structs.Allocation {
	a.Namespace = cmp.Or(a.Namespace, structs.DefaultNamespace)
	a.Status = cmp.Or(a.Status, structs.AllocationPending)
	tables.ShareAllocation(&a)
	return a
}

// checkTransition refuses the updates that would revive or move an allocation.
func checkTransition(old *tables.Allocation, a structs.Allocation) *structs.Refusal {
	switch {
	case old == nil:
		return nil
	case old.Spec.Node != a.Node:
		return refuse(structs.ReasonInvalid, "allocation %q is on node %q and cannot move to %q", a.ID, old.Spec.Node, a.Node)
	case old.Spec.Status.Ended() && !a.Status.Ended():
		return refuse(structs.ReasonInvalid, "allocation %q has ended as %s and cannot be %s again", a.ID, old.Spec.Status, a.Status)
	case old.Spec.Stop && !a.Stop && !a.Status.Ended():
		return refuse(structs.ReasonInvalid, "allocation %q was told to stop, and that cannot be taken back", a.ID)
	}
	return nil
}

func (tx *txn) upsertAllocation(cmd structs.UpsertAllocation) *structs.Refusal {
	a := canonicalAllocation(structs.Allocation(cmd))
	old := tx.Allocation(a.ID)
	if refusal := checkTransition(old, a); refusal != nil {
		return refusal
	}
	tx.putAllocation(old, a)
	return nil
}

func (tx *txn) setAllocationStatus(cmd structs.SetAllocationStatus) *structs.Refusal {
	old := tx.Allocation(cmd.ID)
	if old == nil {
		return refuse(structs.ReasonInvalid, "allocation %q is unknown", cmd.ID)
	}
	a := old.Spec
	a.Status = cmd.Status
	return tx.upsertAllocation(structs.UpsertAllocation(a))
}

func (tx *txn) putAllocation(old *tables.Allocation, a structs.Allocation) {
	row := &tables.Allocation{Spec: a, Index: tx.Index}
	if old != nil {
		row.Spec.Stop, row.Revoked, row.HostSpec = a.Stop || old.Spec.Stop, old.Revoked, old.HostSpec
	}
	tx.PutAllocation(old, row)
	if a.Stop || a.Status.Ended() {
		tx.denormalize(tx.ClaimsOfAllocation(a.ID).List())
	}
}

// setSpec gives an allocation its spec, unless it has another, which its node may be running.
func (tx *txn) setSpec(id string, spec []byte) *structs.Refusal {
	old := tx.Allocation(id)
	switch {
	case len(spec) == 0 || bytes.Equal(spec, old.HostSpec):
		return nil
	case len(old.HostSpec) > 0:
		return refuse(structs.ReasonInvalid, "allocation %q has another spec; place a new allocation in its stead", id)
	}
	a := *old
	a.HostSpec = bytes.Clone(spec)
	tx.PutAllocation(old, &a)
	return nil
}

// setRevoked notes that a live allocation has had a volume taken from it, or has it again.
func (tx *txn) setRevoked(id string, volume structs.VolumeKey, revoked bool) {
	old := tx.Allocation(id)
	if old == nil || old.Spec.Status.Ended() || slices.Contains(old.Revoked, volume) == revoked {
		return
	}
	a := *old
	a.Revoked = slices.DeleteFunc(slices.Clone(old.Revoked), func(k structs.VolumeKey) bool { return k == volume })
	if revoked {
		a.Revoked = append(a.Revoked, volume)
	}
	tx.PutAllocation(old, &a)
}

func (tx *txn) deleteAllocation(cmd structs.DeleteAllocation) {
	tx.noteDeletion(tables.Deletion{Allocation: cmd.ID})
	if old := tx.Allocation(cmd.ID); old != nil {
		tx.removeAllocation(old)
	}
}

func (tx *txn) removeAllocation(a *tables.Allocation) {
	tx.PutAllocation(a, nil)
	tx.PutLabels(tables.LabelsKey{Allocation: a.Spec.ID}, nil)
	tx.denormalize(tx.ClaimsOfAllocation(a.Spec.ID).List())
}
