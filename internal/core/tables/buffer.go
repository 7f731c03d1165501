package tables

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
)

// A transaction's writes wait in a buffer, which its reads see through, and go
// to memdb together. That is about twice as fast as writing through:
//
//   - Any read makes memdb forget which tree nodes the transaction has copied
//     already, so each write that follows one copies its whole path again.
//   - A row that is written several times reaches memdb once.
//   - A transaction that only tries a command never reaches memdb at all.
type buffer struct {
	indexes [indexCount][]entry // each sorted by key
	writes  int
}

// spareBuffers are empty, and have grown to the size of a transaction already.
var spareBuffers = sync.Pool{New: func() any { return new(buffer) }}

func (b *buffer) recycle() {
	for slot, entries := range &b.indexes {
		clear(entries)
		b.indexes[slot] = entries[:0]
	}
	b.writes = 0
	spareBuffers.Put(b)
}

// maxBuffered bounds the cost of keeping the buffer sorted.
const maxBuffered = 512

// entry is what a key of an index is about to hold.
type entry struct {
	key key
	row any // nil once deleted
}

// search returns where a key is among sorted entries, or would be. It does not use
// package slices, whose callback would move every key that is looked up to the heap.
func search(all []entry, k key) (int, bool) {
	low, high := 0, len(all)
	for low < high {
		middle := (low + high) / 2
		switch bytes.Compare(all[middle].key, k) {
		case 0:
			return middle, true
		case -1:
			low = middle + 1
		default:
			high = middle
		}
	}
	return low, false
}

func (b *buffer) set(slot int, e entry) {
	i, found := search(b.indexes[slot], e.key)
	if found {
		b.indexes[slot][i] = e
	} else {
		b.indexes[slot] = slices.Insert(b.indexes[slot], i, e)
	}
}

// span returns the entries from start on that have the prefix. b may be nil.
func (b *buffer) span(slot int, prefix, start key) []entry {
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

// replace buffers a write. Either row may be nil, and both have the same primary key.
func (tb table[R]) replace(tx *Txn, from, to *R) {
	primary := entry{key: tb[0].key(cmp.Or(to, from))}
	if to != nil {
		primary.row = to
	}
	tx.buffer.set(tb[0].slot, primary)

	for _, ix := range tb[1:] {
		var was, is key
		if from != nil {
			was = ix.key(from)
		}
		if to != nil {
			is = ix.key(to)
		}
		if was != nil && !bytes.Equal(was, is) {
			tx.buffer.set(ix.slot, entry{key: was})
		}
		if is != nil {
			tx.buffer.set(ix.slot, entry{is, to})
		}
	}
	tx.buffer.writes++
	if tx.buffer.writes == maxBuffered {
		tx.flush()
		tx.buffer = new(buffer) // a read may be part way through the old one
	}
}

// flush writes the buffer to new versions of the trees.
func (tx *Txn) flush() {
	trees := *tx.trees
	for slot, writes := range &tx.buffer.indexes {
		if len(writes) > 0 {
			trees[slot] = trees[slot].with(writes)
		}
	}
	tx.trees = &trees
}
