package db

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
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
	return &Builder{view: s.Empty()}
}

// Fill gives the table all of its rows, which must not change from here on.
func (tb *Table[R]) Fill(b *Builder, rows []*R) {
	b.running.Go(func() {
		for _, row := range rows {
			b.view.arrays[tb.array].add(0, row) // so its place is its number among the rows
		}
		built, hidden := tb.build(rows, true)
		b.view.trees[tb.tree] = built
		b.hidden.Add(int64(hidden))
	})
	for _, ix := range tb.secondary {
		b.running.Go(func() { b.view.trees[ix.tree], _ = ix.build(rows, false) })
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
func (ix *Index[R]) build(rows []*R, primary bool) (_ tree, hidden int) {
	var edits []edit
	room := make(Key, 0, keyRoom)
	for i, row := range rows {
		if k := ix.key(room, row); k != nil {
			edits = append(edits, edit{link: newLink(k, place(i))})
		}
	}
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(bytes.Compare(a.key(), b.key()), cmp.Compare(a.place(), b.place())) })
	for i := 1; i < len(edits); i++ {
		if bytes.Equal(edits[i-1].key(), edits[i].key()) {
			hidden++
		}
	}
	return tree{}.with(edits, primary), hidden
}
