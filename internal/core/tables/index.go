package tables

import (
	"bytes"
	"encoding/base64"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/go-memdb"
)

// index finds the rows of one table by a key. A row whose key is nil is left out of it.
type index[R any] struct {
	table, name string
	key         func(*R) key
	slot        int // among the trees, and in a transaction's buffer
}

func newIndex[R any](table, name string, key func(*R) key) *index[R] {
	return &index[R]{table: table, name: name, key: key}
}

// plant gives the index its slot, and returns its empty tree.
func (ix *index[R]) plant(slot int) tree {
	ix.slot = slot
	return newTree(func(row any) key { return ix.key(row.(*R)) })
}

func (ix *index[R]) get(t *Tables, k key) *R {
	if t.buffer != nil {
		if i, ok := search(t.buffer.indexes[ix.slot], k); ok {
			row, _ := t.buffer.indexes[ix.slot][i].row.(*R)
			return row
		}
	}
	row, _ := t.trees[ix.slot].get(k).(*R)
	return row
}

func (ix *index[R]) under(t *Tables, prefix key) Range[R] { return Range[R]{t, ix, prefix.kept()} }

// scan yields the rows whose keys have a prefix.
func (ix *index[R]) scan(t *Tables, prefix key, yield func(*R) bool) {
	ix.merge(t.trees[ix.slot].under(prefix), t.buffer.span(ix.slot, prefix, prefix), yield)
}

// merge yields the stored rows, with the buffered ones in their places.
func (ix *index[R]) merge(stored memdb.ResultIterator, buffered []entry, yield func(*R) bool) {
	for {
		row, _ := stored.Next().(*R)
		var k key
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

// sample finds the first row of each class, where the class is the byte that
// follows prefix. It scans, since there is mostly one row in all, and seeks
// past a class as soon as that proves to have a second.
func (ix *index[R]) sample(t *Tables, prefix key, first []*R, class func(*R) int) {
	crowded := -1
	ix.scan(t, prefix, func(row *R) bool {
		c := class(row)
		if first[c] != nil {
			crowded = c
			return false
		}
		first[c] = row
		return true
	})
	for c := crowded + 1; crowded >= 0 && c < len(first); c++ {
		first[c] = ix.under(t, prefix.class(uint8(c))).First()
	}
}

// Range is a run of rows in an index.
type Range[R any] struct {
	t      *Tables
	ix     *index[R]
	prefix key
}

// All yields the rows. To write to their table meanwhile, use List.
func (r Range[R]) All(yield func(*R) bool) { r.ix.scan(r.t, r.prefix, yield) }

// List returns the rows.
func (r Range[R]) List() []*R { return r.AppendTo(nil) }

// AppendTo appends the rows to a list.
func (r Range[R]) AppendTo(list []*R) []*R {
	if r.t.buffer != nil {
		return slices.AppendSeq(list, r.All)
	}
	stored := r.t.trees[r.ix.slot].under(r.prefix) // with nothing to merge, this loop is quicker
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

// ErrToken is the error for a page token that another query gave, or none.
var ErrToken = errors.New("the page token does not come from this query")

// Pager is a list of rows that can be read in pages.
type Pager[R any] interface {
	// Page returns up to limit of the rows that keep accepts, and the token of the
	// next page if there is one. The first page has an empty token, and keep may be nil.
	Page(token string, limit int, keep func(*R) bool) (rows []*R, next string, err error)
}

// Page implements [Pager]. A row whose key in this index changes may be missed or
// repeated: for those, see [SortedList].
func (r Range[R]) Page(token string, limit int, keep func(*R) bool) ([]*R, string, error) {
	return page(r.ix, r.prefix, r.from, token, limit, keep)
}

// SortedList is some rows of a table, in the order of an index in which their keys never change.
type SortedList[R any] struct {
	ix     *index[R]
	rows   []*R
	prefix key // that all their keys have
}

func sortedBy[R any](ix *index[R], rows []*R) SortedList[R] {
	keys := make(map[*R]key, len(rows))
	for _, row := range rows {
		keys[row] = ix.key(row)
	}
	slices.SortFunc(rows, func(a, b *R) int { return bytes.Compare(keys[a], keys[b]) })
	return SortedList[R]{ix: ix, rows: slices.Compact(rows)}
}

// Page implements [Pager].
func (l SortedList[R]) Page(token string, limit int, keep func(*R) bool) ([]*R, string, error) {
	from := func(start key) iter.Seq[*R] {
		first, _ := slices.BinarySearchFunc(l.rows, start, func(row *R, k key) int { return bytes.Compare(l.ix.key(row), k) })
		return slices.Values(l.rows[first:])
	}
	return page(l.ix, l.prefix, from, token, limit, keep)
}

func page[R any](ix *index[R], prefix key, from func(key) iter.Seq[*R], token string, limit int, keep func(*R) bool) (rows []*R, next string, err error) {
	start, tokenPrefix := prefix, ix.table+"."+ix.name+"."
	if token != "" {
		place, ours := strings.CutPrefix(token, tokenPrefix)
		start, err = base64.RawURLEncoding.DecodeString(place)
		if !ours || err != nil || !bytes.HasPrefix(start, prefix) {
			return nil, "", ErrToken
		}
	}
	for row := range from(start) {
		if keep != nil && !keep(row) {
			continue
		}
		if len(rows) == limit {
			return rows, tokenPrefix + base64.RawURLEncoding.EncodeToString(ix.key(row)), nil
		}
		rows = append(rows, row)
	}
	return rows, "", nil
}

// from yields the rows whose key is start or comes after it.
func (r Range[R]) from(start key) iter.Seq[*R] {
	return func(yield func(*R) bool) {
		r.ix.merge(r.t.trees[r.ix.slot].from(start), r.t.buffer.span(r.ix.slot, r.prefix, start), func(row *R) bool {
			return (len(r.prefix) == 0 || bytes.HasPrefix(r.ix.key(row), r.prefix)) && yield(row)
		})
	}
}
