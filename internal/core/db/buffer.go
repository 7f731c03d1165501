package db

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
	indexes [][]entry // each sorted by key
	writes  int
}

func (s *Schema) newBuffer() *buffer {
	if b, ok := s.spare.Get().(*buffer); ok {
		return b
	}
	return &buffer{indexes: make([][]entry, len(s.empty))}
}

func (b *buffer) reset() {
	for slot, entries := range b.indexes {
		clear(entries)
		b.indexes[slot] = entries[:0]
	}
	b.writes = 0
}

// maxBuffered bounds the cost of keeping the buffer sorted.
const maxBuffered = 512

// entry is what a key of an index is about to hold.
type entry struct {
	key Key
	row any // nil once deleted
}

// search returns where a key is among sorted entries, or would be. It does not use
// package slices, whose callback would move every key that is looked up to the heap.
func search(all []entry, k Key) (int, bool) {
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
func (b *buffer) span(slot int, prefix, start Key) []entry {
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

// replace buffers a write. Either row may be nil, and both have the same primary key.
func (tb *Table[R]) replace(v *View, from, to *R) {
	primary := entry{key: tb.key(cmp.Or(to, from))}
	if to != nil {
		primary.row = to
	}
	v.buffer.set(tb.slot, primary)

	for _, ix := range tb.secondary {
		var was, is Key
		if from != nil {
			was = ix.key(from)
		}
		if to != nil {
			is = ix.key(to)
		}
		if was != nil && !bytes.Equal(was, is) {
			v.buffer.set(ix.slot, entry{key: was})
		}
		if is != nil {
			v.buffer.set(ix.slot, entry{is, to})
		}
	}
	v.buffer.writes++
	if v.buffer.writes == maxBuffered {
		v.flush()
		v.buffer = v.schema.newBuffer() // a read may be part way through the old one
	}
}

// flush writes the buffer to new versions of the trees.
func (v *View) flush() {
	trees := slices.Clone(v.trees)
	for slot, writes := range v.buffer.indexes {
		if len(writes) > 0 {
			trees[slot] = trees[slot].with(writes)
		}
	}
	v.trees = trees
}
