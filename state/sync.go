package state

import (
	"cmp"

	"github.com/volclaim/volclaim/structs"
)

// sync believes the host's lists about every row that is no newer than they
// are. It creates none if one of that kind was deleted since, as that may be it.
func (tx *txn) sync(cmd structs.Sync) *structs.Refusal {
	switch {
	case cmd.AsOf > tx.Index:
		return refuse(structs.ReasonInvalid, "a sync as of index %d cannot be applied at index %d", cmd.AsOf, tx.Index)
	case cmd.AsOf < tx.SyncedAsOf:
		return refuse(structs.ReasonStale, "a sync as of index %d is older than the last one, as of %d", cmd.AsOf, tx.SyncedAsOf)
	}
	tx.SyncedAsOf = cmd.AsOf
	// Allocations first: a lost one must not be taken for a holder when its
	// node turns ready.
	tx.syncAllocations(cmd)
	tx.syncNodes(cmd)
	return nil
}

func (tx *txn) syncAllocations(cmd structs.Sync) {
	listed := make(map[string]bool, len(cmd.Allocations))
	for _, a := range cmd.Allocations {
		listed[a.ID] = true
		a = canonicalAllocation(a)
		switch old := tx.Allocation(a.ID); {
		case old == nil:
			if tx.AllocationDeleted <= cmd.AsOf {
				tx.putAllocation(nil, a)
			}
		case old.Index > cmd.AsOf || old.Spec == a:
		case old.Spec.Node != a.Node || old.Spec.Status.Ended() && !a.Status.Ended():
			// Only another allocation under the same ID can differ so.
			tx.removeAllocation(old)
			tx.putAllocation(nil, a)
		default:
			tx.putAllocation(old, a)
		}
	}
	for _, old := range tx.Allocations().List() {
		if !listed[old.Spec.ID] && old.Index <= cmd.AsOf {
			tx.removeAllocation(old)
		}
	}
}

func (tx *txn) syncNodes(cmd structs.Sync) {
	listed := make(map[string]bool, len(cmd.Nodes))
	for _, n := range cmd.Nodes {
		listed[n.ID] = true
		switch old := tx.Node(n.ID); {
		case old == nil:
			if tx.NodeDeleted <= cmd.AsOf {
				tx.upsertNode(n)
			}
		case old.Index > cmd.AsOf:
		case old.Ready() == n.Down || old.Draining != n.Draining || old.BootID != cmp.Or(n.BootID, old.BootID):
			tx.upsertNode(n)
		}
	}
	for _, old := range tx.Nodes().List() {
		if listed[old.Ref.ID] || old.Index > cmd.AsOf {
			continue
		}
		// Missing from a list is no proof that a machine has stopped writing.
		if old.Status == structs.NodeFenced || tx.attachmentOn(old) == nil {
			tx.removeNode(tx.Node(old.Ref.ID), false)
			continue
		}
		if old.Ready() {
			tx.upsertNode(structs.Node{ID: old.Ref.ID, Down: true, Draining: old.Draining})
		}
		tx.result.KeptNodes = append(tx.result.KeptNodes, old.Ref.ID)
	}
}
