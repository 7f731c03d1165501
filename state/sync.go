package state

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// sync believes the host's lists about every row that is no newer than they are, and
// brings back nothing that was deleted after them.
func (tx *txn) sync(cmd structs.Sync) *structs.Refusal {
	switch {
	case cmd.AsOf > tx.Index:
		return refuse(structs.ReasonInvalid, "a sync as of index %d cannot be applied at index %d", cmd.AsOf, tx.Index)
	case cmd.AsOf < tx.SyncedAsOf:
		return refuse(structs.ReasonStale, "a sync as of index %d is older than the last one, as of %d", cmd.AsOf, tx.SyncedAsOf)
	}
	tx.SyncedAsOf = cmd.AsOf
	deleted := map[tables.Deletion]bool{}
	for d := range tx.Deletions().All {
		if d.Index > cmd.AsOf {
			deleted[tables.Deletion{Node: d.Node, Allocation: d.Allocation}] = true
		}
	}
	// Allocations first: a lost one must not be taken for a holder when its
	// node turns ready.
	tx.syncAllocations(cmd, deleted)
	tx.syncNodes(cmd, deleted)
	return nil
}

// noteDeletion is for later syncs. Where the name is not remembered, a sync creates
// nothing of that kind, as any might be the one.
func (tx *txn) noteDeletion(d tables.Deletion) {
	if tx.Format().RemembersDeletions() {
		tx.NoteDeletion(d)
		return
	}
	d.Index = tx.Index
	tx.NoteNamelessDeletion(d)
}

func (tx *txn) skip(list *[]string, id string) {
	if tx.Format().RemembersDeletions() {
		*list = append(*list, id)
	}
}

func (tx *txn) syncAllocations(cmd structs.Sync, deleted map[tables.Deletion]bool) {
	listed := make(map[string]bool, len(cmd.Allocations))
	for _, a := range cmd.Allocations {
		listed[a.ID] = true
		a = canonicalAllocation(a)
		switch old := tx.Allocation(a.ID); {
		case old == nil && (tx.AllocationDeletedIndex > cmd.AsOf || deleted[tables.Deletion{Allocation: a.ID}]):
			tx.skip(&tx.result.SkippedAllocations, a.ID)
		case old == nil:
			tx.putAllocation(nil, a)
		case old.Spec == a:
		case old.Index > cmd.AsOf:
			tx.skip(&tx.result.SkippedAllocations, a.ID)
		case old.Spec.Node != a.Node || old.Spec.Status.Ended() && !a.Status.Ended():
			// Only another allocation under the same ID can differ so.
			tx.removeAllocation(old)
			tx.putAllocation(nil, a)
		default:
			tx.putAllocation(old, a)
		}
	}
	for _, old := range tx.Allocations().List() {
		switch {
		case listed[old.Spec.ID]:
		case old.Index > cmd.AsOf:
			tx.skip(&tx.result.SkippedAllocations, old.Spec.ID)
		default:
			tx.removeAllocation(old)
		}
	}
}

func (tx *txn) syncNodes(cmd structs.Sync, deleted map[tables.Deletion]bool) {
	listed := make(map[string]bool, len(cmd.Nodes))
	for _, n := range cmd.Nodes {
		listed[n.ID] = true
		switch old := tx.Node(n.ID); {
		case old == nil && (tx.NodeDeletedIndex > cmd.AsOf || deleted[tables.Deletion{Node: n.ID}]):
			tx.skip(&tx.result.SkippedNodes, n.ID)
		case old == nil:
			tx.upsertNode(structs.UpsertNode(n))
		case agrees(old, n):
		case old.Index > cmd.AsOf, tx.staysFenced(old, n):
			tx.skip(&tx.result.SkippedNodes, n.ID)
		default:
			tx.upsertNode(structs.UpsertNode(n))
		}
	}
	for _, old := range tx.Nodes().List() {
		id := old.Ref.ID
		if listed[id] {
			continue
		}
		// Missing from a list is no proof that a machine has stopped writing.
		kept := tx.mayWriteTo(old) != nil || tx.unaccountedFor(old)
		// An earlier copy of this sync may be what marked it down.
		keptBefore := kept && !old.Ready() && tx.Format().RemembersDeletions()
		switch {
		case old.Index > cmd.AsOf && !keptBefore:
			tx.skip(&tx.result.SkippedNodes, id)
		case !kept:
			tx.removeNode(tx.Node(id), false)
		default:
			if old.Ready() {
				tx.upsertNode(structs.UpsertNode{ID: id, Down: true, Draining: old.Draining})
			}
			tx.result.KeptNodes = append(tx.result.KeptNodes, id)
		}
	}
}

// agrees reports whether a node's record has nothing to learn from the host's list.
func agrees(old *tables.Node, n structs.Node) bool {
	sameBoot := old.BootID == cmp.Or(n.BootID, old.BootID) && old.Identity == cmp.Or(n.Identity, old.Identity) && !old.BootOutdated
	return sameBoot && old.Ready() != n.Down && old.Draining == n.Draining
}
