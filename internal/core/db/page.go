package db

import (
	"bytes"
	"encoding/base64"
	"errors"
	"iter"
	"slices"
	"strings"
)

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
	return page(r.ix, r.prefix, r.From, token, limit, keep)
}

// SortedList is some rows of a table, in the order of an index in which their keys never change.
type SortedList[R any] struct {
	ix     *Index[R]
	rows   []*R
	prefix Key // that all their keys have
}

// Sorted returns rows in the order of the index.
func (ix *Index[R]) Sorted(rows []*R) SortedList[R] { return sorted(ix, nil, rows) }

// SortedBy returns rows in the order of a key that no index has. All their keys begin
// with prefix. name tells the list's page tokens from those of others.
func (tb *Table[R]) SortedBy(name string, key KeyFunc[R], prefix Key, rows []*R) SortedList[R] {
	return sorted(&Index[R]{table: tb.table, name: name, key: key}, prefix, rows)
}

func sorted[R any](ix *Index[R], prefix Key, rows []*R) SortedList[R] {
	keys := make(map[*R]Key, len(rows))
	for _, row := range rows {
		keys[row] = ix.keyOf(row)
	}
	slices.SortFunc(rows, func(a, b *R) int { return bytes.Compare(keys[a], keys[b]) })
	return SortedList[R]{ix: ix, rows: slices.Compact(rows), prefix: prefix}
}

// Page implements [Pager].
func (l SortedList[R]) Page(token string, limit int, keep func(*R) bool) ([]*R, string, error) {
	from := func(start Key) iter.Seq[*R] {
		first, _ := slices.BinarySearchFunc(l.rows, start, func(row *R, k Key) int { return bytes.Compare(l.ix.keyOf(row), k) })
		return slices.Values(l.rows[first:])
	}
	return page(l.ix, l.prefix, from, token, limit, keep)
}

func page[R any](ix *Index[R], prefix Key, from func(Key) iter.Seq[*R], token string, limit int, keep func(*R) bool) (rows []*R, next string, err error) {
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
			return rows, tokenPrefix + base64.RawURLEncoding.EncodeToString(ix.keyOf(row)), nil
		}
		rows = append(rows, row)
	}
	return rows, "", nil
}
