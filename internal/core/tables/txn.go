package tables

import (
	"reflect"

	"github.com/volclaim/volclaim/internal/core/db"
)

// Txn builds the next state from an earlier one, which it leaves as it is. It
// needs no aborting: one that is dropped has had no effect.
type Txn struct{ Tables }

// Begin starts a transaction on t.
func (t *Tables) Begin() *Txn {
	tx := &Txn{*t}
	tx.view, tx.sampled = t.view.Begin(), new(sample)
	return tx
}

// Commit returns the new state. The transaction is then over.
func (tx *Txn) Commit() *Tables {
	tx.view.Commit()
	tx.sampled = nil
	return new(tx.Tables)
}

// NextSerial hands out a number that was never used before.
func (tx *Txn) NextSerial() uint64 {
	tx.Serial++
	return tx.Serial
}

// Savepoint is a place in a transaction to return to.
type Savepoint struct {
	meta   Meta
	counts Counts
	rows   db.Savepoint
}

// Save marks the present place.
func (tx *Txn) Save() Savepoint { return Savepoint{tx.Meta, tx.Counts, tx.view.Save()} }

// Since returns the writes made after sp, in order.
func (tx *Txn) Since(sp Savepoint) []db.Change { return tx.view.Since(sp.rows) }

// ChangedSince reports whether a row or the meta was written after sp.
func (tx *Txn) ChangedSince(sp Savepoint) bool {
	return len(tx.Since(sp)) > 0 || !reflect.DeepEqual(tx.Meta, sp.meta)
}

// Rollback undoes all that was written after sp.
func (tx *Txn) Rollback(sp Savepoint) {
	tx.view.Rollback(sp.rows)
	tx.Meta, tx.Counts, *tx.sampled = sp.meta, sp.counts, sample{}
}

func (tb *table[R]) write(tx *Txn, from, to *R) {
	tb.Put(&tx.view, from, to)
	if tb.count != nil && from != nil {
		tb.count(&tx.Counts, from, -1)
	}
	if tb.count != nil && to != nil {
		tb.count(&tx.Counts, to, +1)
	}
}

// PutPlugin replaces from, which must be the stored row or nil, by to. A nil to
// deletes. The other Put methods work alike.
func (tx *Txn) PutPlugin(from, to *Plugin) { plugins.write(tx, from, to) }

// PutNode writes a node.
func (tx *Txn) PutNode(from, to *Node) {
	if to != nil {
		to.derive()
	}
	nodes.write(tx, from, to)
	forMachinesOnlyOf(from, to, func(l *machineLink) { machines.write(tx, l, nil) })
	forMachinesOnlyOf(to, from, func(l *machineLink) { machines.write(tx, nil, l) })
}

// forMachinesOnlyOf calls f for each machine that n is and other is not. Either may be nil.
func forMachinesOnlyOf(n, other *Node, f func(*machineLink)) {
	for i := 0; n != nil && i < len(n.Instances); i++ {
		m := n.Instances[i].Machine()
		if other == nil || other.Instance(m.Plugin) == nil || other.Instance(m.Plugin).Machine() != m {
			f(&machineLink{m, n.Ref.ID})
		}
	}
}

// PutVolume writes a volume.
func (tx *Txn) PutVolume(from, to *Volume) { volumes.write(tx, from, to) }

// PutAllocation writes an allocation.
func (tx *Txn) PutAllocation(from, to *Allocation) { allocations.write(tx, from, to) }

// PutSite writes a site.
func (tx *Txn) PutSite(from, to *Site) {
	sites.write(tx, from, to)
	if from == nil || to == nil || from.Node != to.Node {
		tx.countSite(from, -1)
		tx.countSite(to, +1)
	}
}

// PutClaim writes a claim.
func (tx *Txn) PutClaim(from, to *Claim) {
	claims.write(tx, from, to)
	*tx.sampled = sample{}
	tx.updateLine(from, to)
}

// PutController writes a controller.
func (tx *Txn) PutController(from, to *Controller) { controllers.write(tx, from, to) }

// PutResource writes a resource.
func (tx *Txn) PutResource(from, to *Resource) { resources.write(tx, from, to) }

// PutFinding writes a finding.
func (tx *Txn) PutFinding(from, to *Finding) { findings.write(tx, from, to) }

// PutDeletion writes a deletion.
func (tx *Txn) PutDeletion(from, to *Deletion) { deletions.write(tx, from, to) }
