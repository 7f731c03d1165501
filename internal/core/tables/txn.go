package tables

import "slices"

// Txn builds the next state from an earlier one, which it leaves as it is. It
// needs no aborting: one that is dropped has had no effect.
type Txn struct {
	Tables
	changes []Change
}

// Begin starts a transaction on t.
func (t *Tables) Begin() *Txn {
	tx := &Txn{Tables: *t}
	tx.buffer = spareBuffers.Get().(*buffer)
	return tx
}

// Commit returns the new state. The transaction is then over.
func (tx *Txn) Commit() *Tables {
	tx.flush()
	tx.buffer.recycle()
	tx.buffer = nil
	return new(tx.Tables)
}

// NextSerial hands out a number that was never used before.
func (tx *Txn) NextSerial() uint64 {
	tx.Serial++
	return tx.Serial
}

// Change is a write to one row: a [Write] of some row type.
type Change interface{ undo(*Txn) }

// Write holds a row before and after. Nil means that it did not exist.
type Write[R any] struct {
	Old, New *R
	table    table[R]
}

// Row returns the newer of the two that exists.
func (w *Write[R]) Row() *R {
	if w.New != nil {
		return w.New
	}
	return w.Old
}

func (w *Write[R]) undo(tx *Txn) { w.table.replace(tx, w.New, w.Old) }

func (tb table[R]) write(tx *Txn, from, to *R) {
	tb.replace(tx, from, to)
	tx.changes = append(tx.changes, &Write[R]{from, to, tb})
}

// Savepoint is a place in a transaction to return to.
type Savepoint struct {
	meta    Meta
	counts  Counts
	changes int
}

// Save marks the present place.
func (tx *Txn) Save() Savepoint { return Savepoint{tx.Meta, tx.Counts, len(tx.changes)} }

// Since returns the writes made after sp, in order.
func (tx *Txn) Since(sp Savepoint) []Change { return tx.changes[sp.changes:] }

// Rollback undoes all that was written after sp.
func (tx *Txn) Rollback(sp Savepoint) {
	for _, c := range slices.Backward(tx.Since(sp)) {
		c.undo(tx)
	}
	tx.Meta, tx.Counts, tx.changes = sp.meta, sp.counts, tx.changes[:sp.changes]
}

// PutPlugin replaces from, which must be the stored row or nil, by to. A nil to
// deletes. The other Put methods work alike.
func (tx *Txn) PutPlugin(from, to *Plugin) { pluginTable.write(tx, from, to) }

// PutNode writes a node.
func (tx *Txn) PutNode(from, to *Node) {
	if to != nil {
		to.derive()
	}
	nodeTable.write(tx, from, to)
	tx.Counts.Nodes += growth(from, to)
	forMachinesOnlyOf(from, to, func(l *machineLink) { machineTable.write(tx, l, nil) })
	forMachinesOnlyOf(to, from, func(l *machineLink) { machineTable.write(tx, nil, l) })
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
func (tx *Txn) PutVolume(from, to *Volume) { volumeTable.write(tx, from, to) }

// PutAllocation writes an allocation.
func (tx *Txn) PutAllocation(from, to *Allocation) { allocationTable.write(tx, from, to) }

// PutSite writes a site.
func (tx *Txn) PutSite(from, to *Site) {
	siteTable.write(tx, from, to)
	if from == nil || to == nil || from.Node != to.Node {
		tx.countSite(from, -1)
		tx.countSite(to, +1)
	}
}

// PutClaim writes a claim.
func (tx *Txn) PutClaim(from, to *Claim) {
	claimTable.write(tx, from, to)
	tx.Counts.add(from, -1)
	tx.Counts.add(to, +1)
}

// PutController writes a controller.
func (tx *Txn) PutController(from, to *Controller) { controllerTable.write(tx, from, to) }

// PutResource writes a resource.
func (tx *Txn) PutResource(from, to *Resource) {
	resourceTable.write(tx, from, to)
	tx.Counts.Resources += growth(from, to)
}

// PutFinding writes a finding.
func (tx *Txn) PutFinding(from, to *Finding) {
	findingTable.write(tx, from, to)
	tx.Counts.Findings += growth(from, to)
}

// PutDeletion writes a deletion.
func (tx *Txn) PutDeletion(from, to *Deletion) { deletionTable.write(tx, from, to) }

// growth returns by how much a write changes the number of rows.
func growth[R any](from, to *R) int {
	switch {
	case from == nil:
		return +1
	case to == nil:
		return -1
	}
	return 0
}
