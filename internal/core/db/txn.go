package db

import (
	"cmp"
	"slices"
)

// Begin returns a view that can be written to, and leaves v as it is. A transaction
// needs no aborting: one that is dropped has had no effect.
func (v View) Begin() View {
	return View{
		schema: v.schema, arrays: slices.Clone(v.arrays), trees: v.trees,
		transaction: v.schema.transactions.Add(1), buffer: v.schema.newBuffer(),
	}
}

// Commit ends the transaction. From then on v never changes.
func (v *View) Commit() {
	v.flush()
	v.buffer.reset()
	v.schema.spare.Put(v.buffer)
	v.transaction, v.buffer, v.changes = 0, nil, nil
}

// Put replaces from, which must be the stored row or nil, by to. A nil to deletes.
// v must be in a transaction.
func (tb *Table[R]) Put(v *View, from, to *R) {
	tb.replace(v, from, to)
	v.changes = append(v.changes, &Write[R]{from, to, tb})
}

// Change is a write to one row: a [Write] of some row type.
type Change interface{ undo(*View) }

// Write holds a row before and after. Nil means that it did not exist.
type Write[R any] struct {
	Old, New *R
	table    *Table[R]
}

// Row returns the newer of the two that exists.
func (w *Write[R]) Row() *R { return cmp.Or(w.New, w.Old) }

func (w *Write[R]) undo(v *View) { w.table.replace(v, w.New, w.Old) }

// Savepoint is a place in a transaction to return to.
type Savepoint int

// Save marks the present place.
func (v *View) Save() Savepoint { return Savepoint(len(v.changes)) }

// Since returns the writes made after sp, in order.
func (v *View) Since(sp Savepoint) []Change { return v.changes[sp:] }

// Rollback undoes all that was written after sp.
func (v *View) Rollback(sp Savepoint) {
	for _, c := range slices.Backward(v.Since(sp)) {
		c.undo(v)
	}
	v.changes = v.changes[:sp]
}
