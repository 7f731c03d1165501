package db

import (
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-memdb"
)

// tree is one version of one index. It is a memdb of its own, with one table that
// has one index. So a write costs nothing for the indexes that it leaves alone, and
// a restore can build them all at once.
type tree struct {
	db   *memdb.MemDB
	read *memdb.Txn
}

// The names that every tree has inside.
const (
	treeTable    = "rows"
	treeIndex    = "id"
	treePrefixes = treeIndex + "_prefix"
)

// newTree returns an empty tree. keyOf gives the key of a row in it.
func newTree(keyOf func(row any) Key) tree {
	index := &memdb.IndexSchema{Name: treeIndex, Unique: true, Indexer: indexer(keyOf)}
	table := &memdb.TableSchema{Name: treeTable, Indexes: map[string]*memdb.IndexSchema{treeIndex: index}}
	db, err := memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{treeTable: table}})
	must(err)
	return tree{db, db.Txn(false)}
}

// must panics on an error that only a fault in the schema could cause. The FSM
// turns a panic into a halt.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("memdb: %w", err))
	}
}

// write returns the tree after a transaction, and leaves t as it is.
//
// It writes to a memdb snapshot, which keeps no watch channels. That saves their
// cost, and the walk over the whole tree that memdb falls back on when a transaction
// changes more than 8,192 tree nodes. Package notify does the watching.
func (t tree) write(change func(*memdb.Txn)) tree {
	db := t.db.Snapshot()
	txn := db.Txn(true)
	change(txn)
	txn.Commit()
	return tree{db, db.Txn(false)}
}

// with returns the tree in which some keys hold new rows, or none.
func (t tree) with(entries []entry) tree {
	return t.write(func(txn *memdb.Txn) {
		for i, e := range entries {
			if e.row != nil {
				must(txn.Insert(treeTable, e.row))
				continue
			}
			err := txn.Delete(treeTable, &entries[i].key)
			if !errors.Is(err, memdb.ErrNotFound) { // the row may have come and gone since t
				must(err)
			}
		}
	})
}

// get returns the row that has a key, or nil.
func (t tree) get(k Key) any {
	q := newQuery(k)
	defer queries.Put(q)
	row, err := t.read.First(treeTable, treeIndex, q.args[:]...)
	must(err)
	return row
}

// under iterates over the rows whose keys have a prefix.
func (t tree) under(prefix Key) memdb.ResultIterator {
	q := newQuery(prefix)
	defer queries.Put(q)
	rows, err := t.read.Get(treeTable, treePrefixes, q.args[:]...)
	must(err)
	return rows
}

// from iterates over the rows whose key is start or comes after it.
func (t tree) from(start Key) memdb.ResultIterator {
	rows, err := t.read.LowerBound(treeTable, treeIndex, &start)
	must(err)
	return rows
}

// query is the arguments of a read. Whatever memdb is given has to be on the heap,
// so a query that is used again saves each read three allocations.
type query struct {
	key  Key
	args [1]any // the address of key
}

var queries = sync.Pool{New: func() any {
	q := new(query)
	q.args[0] = &q.key
	return q
}}

func newQuery(k Key) *query {
	q := queries.Get().(*query)
	q.key = append(q.key[:0], k...)
	return q
}

// indexer is the key of a row, as a [memdb.Indexer]. Wherever memdb asks for
// arguments or for the row to delete, it is given the address of a key.
type indexer func(row any) Key

func (indexer) FromArgs(args ...any) ([]byte, error)       { return *args[0].(*Key), nil }
func (indexer) PrefixFromArgs(args ...any) ([]byte, error) { return *args[0].(*Key), nil }

func (keyOf indexer) FromObject(row any) (bool, []byte, error) {
	if k, ok := row.(*Key); ok {
		return true, *k, nil
	}
	return true, keyOf(row), nil
}
