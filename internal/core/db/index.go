package db

import (
	"bytes"
	"iter"
	"slices"

	"github.com/hashicorp/go-memdb"
)

// Index finds the rows of one table by a key.
type Index[R any] struct {
	table, name string
	key         func(*R) Key
	slot        int // among the trees, and in a transaction's buffer
}

func newIndex[R any](s *Schema, table, name string, key func(*R) Key) *Index[R] {
	s.empty = append(s.empty, newTree(func(row any) Key { return key(row.(*R)) }))
	return &Index[R]{table: table, name: name, key: key, slot: len(s.empty) - 1}
}

// Find returns the stored row that has the same key as like, or nil.
func (ix *Index[R]) Find(v *View, like *R) *R { return ix.Get(v, ix.key(like)) }

// Get returns the row that has a key, or nil.
func (ix *Index[R]) Get(v *View, k Key) *R {
	if v.buffer != nil {
		if i, ok := search(v.buffer.indexes[ix.slot], k); ok {
			row, _ := v.buffer.indexes[ix.slot][i].row.(*R)
			return row
		}
	}
	row, _ := v.trees[ix.slot].get(k).(*R)
	return row
}

// Under returns the rows whose keys have a prefix.
func (ix *Index[R]) Under(v *View, prefix Key) Range[R] {
	return Range[R]{v, ix, append(Key(nil), prefix...)}
}

// scan yields the rows whose keys have a prefix.
func (ix *Index[R]) scan(v *View, prefix Key, yield func(*R) bool) {
	ix.merge(v.trees[ix.slot].under(prefix), v.buffer.span(ix.slot, prefix, prefix), yield)
}

// merge yields the stored rows, with the buffered ones in their places.
func (ix *Index[R]) merge(stored memdb.ResultIterator, buffered []entry, yield func(*R) bool) {
	for {
		row, _ := stored.Next().(*R)
		var k Key
		if row != nil && len(buffered) > 0 {
			k = ix.key(row)
		}
		replaced := false
		for ; len(buffered) > 0 && (row == nil || bytes.Compare(buffered[0].key, k) <= 0); buffered = buffered[1:] {
			replaced = bytes.Equal(buffered[0].key, k)
			if newer, ok := buffered[0].row.(*R); ok && !yield(newer) {
				return
			}
		}
		if row == nil || !replaced && !yield(row) {
			return
		}
	}
}

// Sample finds the first row of each class, where the class is the byte that
// follows prefix. It scans, since there is mostly one row in all, and seeks
// past a class as soon as that proves to have a second.
func (ix *Index[R]) Sample(v *View, prefix Key, first []*R, class func(*R) int) {
	crowded := -1
	ix.scan(v, prefix, func(row *R) bool {
		c := class(row)
		if first[c] != nil {
			crowded = c
			return false
		}
		first[c] = row
		return true
	})
	for c := crowded + 1; crowded >= 0 && c < len(first); c++ {
		first[c] = ix.Under(v, append(prefix, uint8(c))).First()
	}
}

// Range is a run of rows in an index.
type Range[R any] struct {
	v      *View
	ix     *Index[R]
	prefix Key
}

// All yields the rows. To write to their table meanwhile, use List.
func (r Range[R]) All(yield func(*R) bool) { r.ix.scan(r.v, r.prefix, yield) }

// List returns the rows.
func (r Range[R]) List() []*R { return r.AppendTo(nil) }

// AppendTo appends the rows to a list.
func (r Range[R]) AppendTo(list []*R) []*R {
	if r.v.buffer != nil {
		return slices.AppendSeq(list, r.All)
	}
	stored := r.v.trees[r.ix.slot].under(r.prefix) // with nothing to merge, this loop is quicker
	for row := stored.Next(); row != nil; row = stored.Next() {
		list = append(list, row.(*R))
	}
	return list
}

// First returns the first row, or nil.
func (r Range[R]) First() *R {
	for row := range r.All {
		return row
	}
	return nil
}

// From yields the rows whose key is start or comes after it.
func (r Range[R]) From(start Key) iter.Seq[*R] {
	return func(yield func(*R) bool) {
		r.ix.merge(r.v.trees[r.ix.slot].from(start), r.v.buffer.span(r.ix.slot, r.prefix, start), func(row *R) bool {
			return (len(r.prefix) == 0 || bytes.HasPrefix(r.ix.key(row), r.prefix)) && yield(row)
		})
	}
}
