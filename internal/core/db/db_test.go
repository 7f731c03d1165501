package db

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type row struct{ id, color string }

func colors() (*Schema, *Table[row], *Index[row]) {
	schema := new(Schema)
	rows := NewTable(schema, "rows", func(k Key, r *row) Key { return append(k, r.id...) })
	return schema, rows, rows.AddIndex("color", func(k Key, r *row) Key { return append(k, r.color+r.id...) })
}

func TestARollbackReachesWritesThatWereFlushed(t *testing.T) {
	schema, rows, byColor := colors()
	v, first := schema.Empty().Begin(), &row{"a", "red"}
	rows.Put(&v, nil, first)
	before := v.Save()
	rows.Put(&v, first, &row{"a", "blue"})
	for i := range 2 * maxBuffered {
		rows.Put(&v, nil, &row{fmt.Sprint(i), "red"})
	}
	v.Rollback(before)
	v.Commit()
	assert.Equal(t, []*row{first}, byColor.Under(&v, nil).List())
}

// Memdb walks a whole index after a large transaction only to close watch channels.
func TestMemdbKeepsNoWatchesOnOurWrites(t *testing.T) {
	first := tree{}.with([]edit{{link: newLink(Key("a"), 0)}}, true)
	watch := first.under(nil).links.WatchCh()
	first.with([]edit{{link: newLink(Key("b"), 0)}}, true)
	select {
	case <-watch:
		t.Fatal("memdb tracked the write")
	default:
	}
}

func TestAWriteThatChangesNoKeyChangesNoIndex(t *testing.T) {
	schema, rows, byColor := colors()
	first, old, changed := schema.Empty().Begin(), &row{"a", "red"}, &row{"a", "red"}
	rows.Put(&first, nil, old)
	first.Commit()
	second := first.Begin()
	rows.Put(&second, old, changed)
	second.Commit()
	assert.Same(t, first.trees[rows.tree].db, second.trees[rows.tree].db)
	assert.Same(t, first.trees[byColor.tree].db, second.trees[byColor.tree].db)
	assert.Same(t, old, byColor.Under(&first, nil).First())
	assert.Same(t, changed, byColor.Under(&second, nil).First())
}

// Each transaction begins on any of the last few versions, as a planner's does. None may disturb another.
func TestEveryVersionAgreesWithAMap(t *testing.T) {
	type version struct {
		view View
		rows map[string]*row
	}
	schema, rows, byColor := colors()
	agrees := func(v *version) {
		sorted := slices.SortedFunc(maps.Values(v.rows), func(a, b *row) int { return cmp.Compare(a.id, b.id) })
		require.True(t, slices.Equal(sorted, rows.Under(&v.view, nil).List()))
		for i := range 600 {
			id := fmt.Sprint(i)
			if rows.Get(&v.view, Key(id)) != v.rows[id] {
				t.Fatalf("row %s differs", id)
			}
		}
		red := slices.DeleteFunc(sorted, func(r *row) bool { return r.color != "red" })
		require.True(t, slices.Equal(red, slices.Collect(byColor.Under(&v.view, Key("red")).All)))
	}
	random, versions := rand.New(rand.NewPCG(1, 1)), []*version{{schema.Empty(), map[string]*row{}}}
	for range 300 {
		base := versions[max(0, len(versions)-1-random.IntN(3))]
		v := &version{base.view.Begin(), maps.Clone(base.rows)}
		start := v.view.Save()
		for range random.IntN(40) {
			id := fmt.Sprint(random.IntN(600))
			from, to := rows.Get(&v.view, Key(id)), &row{id, []string{"red", "blue"}[random.IntN(2)]}
			require.Same(t, v.rows[id], from)
			v.rows[id] = to
			if from != nil && random.IntN(3) == 0 {
				to = nil
				delete(v.rows, id)
			}
			rows.Put(&v.view, from, to)
		}
		agrees(v)
		if random.IntN(5) == 0 {
			v.view.Rollback(start)
			v.rows = base.rows
		}
		v.view.Commit()
		versions = append(versions, v)
	}
	for _, v := range versions {
		agrees(v)
	}
	assert.Greater(t, len(versions[len(versions)-1].rows), blockSize*blockSize, "the array has a third level")
}
