package db

import (
	"bytes"
	"iter"
	"slices"
)

// Index finds the rows of one table by a key.
type Index[R any] struct {
	table, name string
	key         KeyFunc[R]
	array, tree int // its table's number, and its own
}

// Find returns the stored row that has the same key as like, or nil.
func (ix *Index[R]) Find(v *View, like *R) *R { return ix.Get(v, ix.keyOf(like)) }

// keyOf returns a key that the caller may keep.
func (ix *Index[R]) keyOf(row *R) Key { return ix.key(make(Key, 0, keyRoom/2), row) }

// Get returns the row that has a key, or nil.
func (ix *Index[R]) Get(v *View, k Key) *R {
	if l := v.find(ix.tree, k); l != nil {
		return ix.follow(v, l)
	}
	return nil
}

func (ix *Index[R]) follow(v *View, l *link) *R { return v.arrays[ix.array].get(l.place()).(*R) }

// Under returns the rows whose keys have a prefix.
func (ix *Index[R]) Under(v *View, prefix Key) Range[R] {
	return Range[R]{v, ix, append(Key(nil), prefix...)}
}

// scan yields the rows whose keys have a prefix.
func (ix *Index[R]) scan(v *View, prefix Key, yield func(*R) bool) {
	merge(v.trees[ix.tree].under(prefix), v.buffer.span(ix.tree, prefix, prefix), func(l *link) bool { return yield(ix.follow(v, l)) })
}

// merge yields the stored links as they are after the edits.
func merge(stored cursor, edits []edit, yield func(*link) bool) {
	for {
		l, replaced := stored.next(), false
		for ; len(edits) > 0 && (l == nil || bytes.Compare(edits[0].key(), l.key()) <= 0); edits = edits[1:] {
			replaced = l != nil && bytes.Equal(edits[0].key(), l.key())
			if !edits[0].deleted && !yield(edits[0].link) {
				return
			}
		}
		if l == nil || !replaced && !yield(l) {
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
	for _, p := range r.v.trees[r.ix.tree].placesUnder(r.prefix) { // with nothing to merge, this is quicker
		list = append(list, r.v.arrays[r.ix.array].get(p).(*R))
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
		merge(r.v.trees[r.ix.tree].from(start), r.v.buffer.span(r.ix.tree, r.prefix, start), func(l *link) bool {
			return bytes.HasPrefix(l.key(), r.prefix) && yield(r.ix.follow(r.v, l))
		})
	}
}
