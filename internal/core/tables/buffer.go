package tables

import (
	"bytes"
	"cmp"
	"slices"
)

// A transaction's writes wait in a buffer, which its reads see through, and go
// to memdb together. That is about twice as fast as writing through:
//
//   - Any read makes memdb forget which tree nodes the transaction has copied
//     already, so each write that follows one copies its whole path again.
//   - A row that is written several times reaches memdb once.
//   - A transaction that only tries a command never reaches memdb at all.
type buffer struct {
	indexes [indexCount][]pending // each sorted by key
	writes  int
}

// maxBuffered bounds the cost of keeping the buffer sorted.
const maxBuffered = 512

// pending is what a key is about to hold.
type pending struct {
	key key
	row any // nil once deleted

	// These are kept in a table's primary index only. stored is the row that
	// memdb has, and dropped says that it has given up a key which another row may take.
	stored  any
	dropped bool
}

func search(all []pending, k key) (int, bool) {
	return slices.BinarySearchFunc(all, k, func(p pending, k key) int { return bytes.Compare(p.key, k) })
}

// at returns the entry of a key, and whether it was there before.
func (b *buffer) at(slot int, k key) (*pending, bool) {
	i, found := search(b.indexes[slot], k)
	if !found {
		b.indexes[slot] = slices.Insert(b.indexes[slot], i, pending{key: k})
	}
	return &b.indexes[slot][i], found
}

// span returns the entries from start on that have the prefix. b may be nil.
func (b *buffer) span(slot int, prefix, start key) []pending {
	if b == nil {
		return nil
	}
	first, _ := search(b.indexes[slot], start)
	rest, n := b.indexes[slot][first:], 0
	for n < len(rest) && bytes.HasPrefix(rest[n].key, prefix) {
		n++
	}
	return rest[:n]
}

// table is the indexes of one kind of row, the primary one first.
type table[R any] []*index[R]

// replace buffers a write. Either row may be nil.
func (tb table[R]) replace(tx *Txn, from, to *R) {
	primary, known := tx.buffer.at(tb[0].slot, tb[0].key(cmp.Or(to, from)))
	if !known && from != nil {
		primary.stored = from
	}
	primary.row = nil
	if to != nil {
		primary.row = to
	}
	primary.dropped = primary.dropped || to == nil

	for _, ix := range tb[1:] {
		var was, is key
		if from != nil {
			was = ix.key(from)
		}
		if to != nil {
			is = ix.key(to)
		}
		if was != nil && !bytes.Equal(was, is) {
			p, _ := tx.buffer.at(ix.slot, was)
			p.row = nil
			primary.dropped = primary.dropped || ix.passesOn
		}
		if is != nil {
			p, _ := tx.buffer.at(ix.slot, is)
			p.row = to
		}
	}
	tx.buffer.writes++
	if tx.buffer.writes == maxBuffered {
		tx.flush()
	}
}

// flush deletes before it inserts: a new row may take a secondary key over from
// another, and memdb would delete that key whoever has it.
func (tx *Txn) flush() {
	if !tx.writing {
		tx.db = tx.db.Snapshot()
		tx.txn, tx.writing = tx.db.Txn(true), true
	}
	for _, primary := range primaries {
		for _, p := range tx.buffer.indexes[primary.slot] {
			if p.dropped && p.stored != nil {
				must(tx.txn.Delete(primary.table, p.stored))
			}
		}
		for _, p := range tx.buffer.indexes[primary.slot] {
			if p.row != nil {
				must(tx.txn.Insert(primary.table, p.row))
			}
		}
	}
	*tx.buffer = buffer{}
}
