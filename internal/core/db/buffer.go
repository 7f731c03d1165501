package db

import (
	"bytes"
	"cmp"
	"slices"
)

// A transaction's edits to the indexes wait in a buffer, which its reads see through, and
// go to memdb together. That is about twice as fast as writing through:
//
//   - Any read makes memdb forget which tree nodes the transaction has copied
//     already, so each write that follows one copies its whole path again.
//   - A key that is edited several times reaches memdb once.
//   - A transaction that only tries a command never reaches memdb at all.
type buffer struct {
	edits [][]edit // for each index, sorted by key
	size  int

	oldKey, newKey Key // room to compare a row's keys in
}

func (s *Schema) newBuffer() *buffer {
	if b, ok := s.spare.Get().(*buffer); ok {
		return b
	}
	return &buffer{edits: make([][]edit, len(s.primary)), oldKey: make(Key, 0, keyRoom), newKey: make(Key, 0, keyRoom)}
}

func (b *buffer) reset() {
	for tree, edits := range b.edits {
		clear(edits)
		b.edits[tree] = edits[:0]
	}
	b.size = 0
}

const (
	// maxBuffered bounds the cost of keeping the buffer sorted.
	maxBuffered = 2048

	// keyRoom is enough for any ordinary key.
	keyRoom = 256
)

// edit is a link that an index is about to gain, or to lose.
type edit struct {
	*link
	deleted bool
}

// search returns where a key is among sorted edits, or would be. It does not use
// package slices, whose callback would move every key that is looked up to the heap.
func search(all []edit, k Key) (int, bool) {
	low, high := 0, len(all)
	for low < high {
		middle := (low + high) / 2
		switch bytes.Compare(all[middle].key(), k) {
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

// move takes the key was from an index, and makes the key is lead to a place. Either may be nil.
func (b *buffer) move(tree int, was, is Key, p place) {
	if bytes.Equal(was, is) {
		return
	}
	if was != nil {
		b.set(tree, edit{newLink(was, 0), true})
	}
	if is != nil {
		b.set(tree, edit{newLink(is, p), false})
	}
}

func (b *buffer) set(tree int, e edit) {
	i, found := search(b.edits[tree], e.key())
	if found {
		b.edits[tree][i] = e
	} else {
		b.edits[tree] = slices.Insert(b.edits[tree], i, e)
		b.size++
	}
}

// span returns the edits from start on that have the prefix. b may be nil.
func (b *buffer) span(tree int, prefix, start Key) []edit {
	if b == nil {
		return nil
	}
	first, _ := search(b.edits[tree], start)
	rest, n := b.edits[tree][first:], 0
	for n < len(rest) && bytes.HasPrefix(rest[n].key(), prefix) {
		n++
	}
	return rest[:n]
}

// find returns the link that a key has in an index, or nil.
func (v *View) find(tree int, k Key) *link {
	if v.buffer == nil {
		return v.trees[tree].get(k)
	}
	edits := v.buffer.edits[tree]
	switch i, edited := search(edits, k); {
	case !edited:
		return v.trees[tree].get(k)
	case edits[i].deleted:
		return nil
	default:
		return edits[i].link
	}
}

// replace writes a row. Either may be nil, and both have the same primary key.
func (tb *Table[R]) replace(v *View, from, to *R) {
	b, rows := v.buffer, &v.arrays[tb.array]
	primary := tb.key(b.oldKey, cmp.Or(to, from))
	var p place
	switch {
	case from == nil:
		p = rows.add(v.transaction, to)
		b.move(tb.tree, nil, primary, p)
	case to == nil:
		rows.remove(v.transaction, v.find(tb.tree, primary).place())
		b.move(tb.tree, primary, nil, p)
	default:
		p = v.find(tb.tree, primary).place()
		rows.set(v.transaction, p, to)
	}

	for _, ix := range tb.secondary {
		var was, is Key
		if from != nil {
			was = ix.key(b.oldKey, from)
		}
		if to != nil {
			is = ix.key(b.newKey, to)
		}
		b.move(ix.tree, was, is, p)
	}
	if b.size >= maxBuffered {
		v.flush()
		v.buffer = v.schema.newBuffer() // a read may be part way through the old one
	}
}

// flush writes the buffer to new versions of the trees.
func (v *View) flush() {
	if v.buffer.size == 0 {
		return
	}
	trees := slices.Clone(v.trees)
	for i, edits := range v.buffer.edits {
		if len(edits) > 0 {
			trees[i] = trees[i].with(edits, v.schema.primary[i])
		}
	}
	v.trees = trees
}
