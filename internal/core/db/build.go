package db

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-memdb"
)

// Builder makes a view of many rows at once. That gives the same as putting each row in
// turn, in a fraction of the time, as each index is filled on a goroutine of its own.
type Builder struct {
	view    View
	running sync.WaitGroup
	hidden  atomic.Int64
}

// NewBuilder returns a builder whose tables are empty.
func (s *Schema) NewBuilder() *Builder {
	return &Builder{view: View{schema: s, trees: slices.Clone(s.empty)}}
}

// Fill gives the table all of its rows, which must not change from here on.
func (tb *Table[R]) Fill(b *Builder, rows []*R) {
	b.running.Go(func() {
		built, hidden := tb.build(rows)
		b.view.trees[tb.slot] = built
		b.hidden.Add(int64(hidden))
	})
	for _, ix := range tb.secondary {
		b.running.Go(func() { b.view.trees[ix.slot], _ = ix.build(rows) })
	}
}

// View waits for the indexes. It also returns how many of the rows are hidden by
// another that has the same primary key.
func (b *Builder) View() (_ View, hidden int) {
	b.running.Wait()
	return b.view, int(b.hidden.Load())
}

// build inserts rows in the order of their keys, so that each insert finds its path
// copied already. Of the rows that share a key, the last hides the others.
func (ix *Index[R]) build(rows []*R) (_ tree, hidden int) {
	type place struct {
		key Key
		row int
	}
	var places []place
	for i, row := range rows {
		if k := ix.key(row); k != nil {
			places = append(places, place{k, i})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(bytes.Compare(a.key, b.key), a.row-b.row) })

	// memdb asks for the key of each row twice, and fetching the row from memory again
	// would take a third as long as the insert. So while it is built, it is told.
	var known Key
	built := newTree(func(row any) Key {
		if known != nil {
			return known
		}
		return ix.key(row.(*R))
	}).write(func(txn *memdb.Txn) {
		for _, p := range places {
			if bytes.Equal(p.key, known) {
				hidden++
			}
			known = p.key
			must(txn.Insert(treeTable, rows[p.row]))
		}
	})
	known = nil
	return built, hidden
}
