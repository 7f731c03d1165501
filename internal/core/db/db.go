// Package db is the transaction layer over go-memdb: typed tables, versions that
// never change, and transactions with savepoints. It knows nothing of volumes.
//
// A table keeps its rows in an array, and each of its indexes is a memdb that leads from a key
// to a place in that array. So a write that changes no key, as most do, changes no index.
//
// A stored row is never changed: copy it, change the copy, and put that.
package db

import (
	"sync"
	"sync/atomic"
)

// Key is the key of a row in an index, or a prefix of one. The keys of an index must
// be unique, which memdb needs but does not check.
type Key = []byte

// KeyFunc appends the key of a row to an empty key, and returns that.
type KeyFunc[R any] func(empty Key, row *R) Key

// Schema is a set of tables. Declare them all, and their indexes, before its first use.
type Schema struct {
	tables  int
	primary []bool // for each index, whether it is a primary one

	transactions atomic.Uint64 // how many have begun

	// spare has buffers that are empty, and have grown to the size of a transaction already.
	spare sync.Pool
}

// Table is one kind of row. It is its own primary index.
type Table[R any] struct {
	*Index[R]
	schema    *Schema
	secondary []*Index[R]
}

// NewTable adds a table to a schema. key gives the primary key of a row.
func NewTable[R any](s *Schema, name string, key KeyFunc[R]) *Table[R] {
	primary := &Index[R]{table: name, name: "id", key: key, array: s.tables, tree: len(s.primary)}
	s.tables++
	s.primary = append(s.primary, true)
	return &Table[R]{Index: primary, schema: s}
}

// AddIndex adds an index to the table. A row whose key is nil is left out of it.
func (tb *Table[R]) AddIndex(name string, key KeyFunc[R]) *Index[R] {
	ix := &Index[R]{table: tb.table, name: name, key: key, array: tb.array, tree: len(tb.schema.primary)}
	tb.schema.primary = append(tb.schema.primary, false)
	tb.secondary = append(tb.secondary, ix)
	return ix
}

// View is the rows of all tables at one point. Outside a transaction it never
// changes, and is safe for concurrent use.
type View struct {
	schema *Schema
	arrays []array // one for each table
	trees  []tree  // one for each index

	// These are zero outside a transaction.
	transaction uint64
	buffer      *buffer
	changes     []Change
}

// Empty returns the view that has no rows.
func (s *Schema) Empty() View {
	return View{schema: s, arrays: make([]array, s.tables), trees: make([]tree, len(s.primary))}
}
