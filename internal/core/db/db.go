// Package db is the transaction layer over go-memdb: typed tables, versions that
// never change, and transactions with savepoints. It knows nothing of volumes.
//
// A stored row is never changed: copy it, change the copy, and put that.
package db

import "sync"

// Key is the key of a row in an index, or a prefix of one. The keys of an index must
// be unique, which memdb needs but does not check.
type Key = []byte

// Schema is a set of tables. Declare them all, and their indexes, before its first use.
type Schema struct {
	empty []tree // one for each index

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
func NewTable[R any](s *Schema, name string, key func(*R) Key) *Table[R] {
	return &Table[R]{Index: newIndex(s, name, "id", key), schema: s}
}

// AddIndex adds an index to the table. A row whose key is nil is left out of it.
func (tb *Table[R]) AddIndex(name string, key func(*R) Key) *Index[R] {
	ix := newIndex(tb.schema, tb.table, name, key)
	tb.secondary = append(tb.secondary, ix)
	return ix
}

// View is the rows of all tables at one point. Outside a transaction it never
// changes, and is safe for concurrent use.
type View struct {
	schema *Schema
	trees  []tree

	// These are nil outside a transaction.
	buffer  *buffer
	changes []Change
}

// Empty returns the view that has no rows.
func (s *Schema) Empty() View { return View{schema: s, trees: s.empty} }
