package db

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

type row struct{ id, color string }

func colors() (*Schema, *Table[row], *Index[row]) {
	schema := new(Schema)
	rows := NewTable(schema, "rows", func(r *row) Key { return Key(r.id) })
	return schema, rows, rows.AddIndex("color", func(r *row) Key { return Key(r.color + r.id) })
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
	schema, rows, _ := colors()
	first := schema.Empty()
	it, next := first.trees[rows.slot].under(nil), first.Begin()
	rows.Put(&next, nil, &row{"a", "red"})
	next.Commit()
	select {
	case <-it.WatchCh():
		t.Fatal("memdb tracked the write")
	default:
	}
}
