package db

import (
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-memdb"
)

// tree is one version of one index. It is a memdb of its own, with one table that
// has one index. So a write costs nothing for the indexes that it leaves alone, and
// a restore can build them all at once. The zero value is empty, and is read at no cost.
type tree struct {
	db   *memdb.MemDB
	read *memdb.Txn

	recent *recent // nil but in a primary index, as the others are mostly scanned
}

// The names that every tree has inside.
const (
	treeTable    = "rows"
	treeIndex    = "id"
	treePrefixes = treeIndex + "_prefix"
)

var emptyDB = sync.OnceValue(func() *memdb.MemDB {
	index := &memdb.IndexSchema{Name: treeIndex, Unique: true, Indexer: indexer{}}
	table := &memdb.TableSchema{Name: treeTable, Indexes: map[string]*memdb.IndexSchema{treeIndex: index}}
	db, err := memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{treeTable: table}})
	must(err)
	return db
})

// must panics on an error that only a fault in the schema could cause. The FSM
// turns a panic into a halt.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("memdb: %w", err))
	}
}

// with returns the tree after some edits, and leaves t as it is.
//
// It writes to a memdb snapshot, which keeps no watch channels. That saves their
// cost, and the walk over the whole tree that memdb falls back on when a transaction
// changes more than 8,192 tree nodes. Package notify does the watching.
func (t tree) with(edits []edit, primary bool) tree {
	db := t.db
	if db == nil {
		db = emptyDB()
	}
	db = db.Snapshot()
	txn, inserted := db.Txn(true), false
	for _, e := range edits {
		if !e.deleted {
			must(txn.Insert(treeTable, e.link))
			inserted = true
		} else if err := txn.Delete(treeTable, e.link); !errors.Is(err, memdb.ErrNotFound) { // the key may have come and gone since t
			must(err)
		}
	}
	txn.Commit()
	next := tree{db: db, read: db.Txn(false)}
	switch {
	case !inserted && next.under(nil).next() == nil:
		return tree{}
	case t.recent != nil:
		next.recent = t.recent.after(edits)
	case primary:
		next.recent = new(recent)
	}
	return next
}

// get returns the link that has a key, or nil.
func (t tree) get(k Key) *link {
	if t.db == nil {
		return nil
	}
	if t.recent == nil {
		return t.search(k)
	}
	l := t.recent.get(k)
	if l == nil {
		if l = t.search(k); l != nil {
			t.recent.slot(k).Store(l)
		}
	}
	return l
}

func (t tree) search(k Key) *link {
	q := newQuery(k)
	defer queries.Put(q)
	found, err := t.read.First(treeTable, treeIndex, q.args[:]...)
	must(err)
	l, _ := found.(*link)
	return l
}

// cursor goes through links in the order of their keys. The zero value has none.
type cursor struct{ links memdb.ResultIterator }

// next returns nil after the last.
func (c cursor) next() *link {
	if c.links == nil {
		return nil
	}
	l, _ := c.links.Next().(*link)
	return l
}

// under finds the keys that have a prefix.
func (t tree) under(prefix Key) cursor {
	if t.db == nil {
		return cursor{}
	}
	q := newQuery(prefix)
	defer queries.Put(q)
	links, err := t.read.Get(treeTable, treePrefixes, q.args[:]...)
	must(err)
	return cursor{links}
}

// placesUnder returns the places of the keys that have a prefix, in order. They must not be changed.
func (t tree) placesUnder(prefix Key) (places []place) {
	remembered := len(prefix) == 0 && t.recent != nil
	if remembered && t.recent.order.Load() != nil {
		return *t.recent.order.Load()
	}
	links := t.under(prefix)
	for l := links.next(); l != nil; l = links.next() {
		places = append(places, l.place())
	}
	if remembered {
		t.recent.order.Store(new(places))
	}
	return places
}

// from finds the keys from start on.
func (t tree) from(start Key) cursor {
	if t.db == nil {
		return cursor{}
	}
	links, err := t.read.LowerBound(treeTable, treeIndex, &start)
	must(err)
	return cursor{links}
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

// indexer is the [memdb.Indexer] of every tree. Its objects are links, and its argument is the address of a key.
type indexer struct{}

func (indexer) FromObject(l any) (bool, []byte, error)     { return true, l.(*link).key(), nil }
func (indexer) FromArgs(args ...any) ([]byte, error)       { return *args[0].(*Key), nil }
func (indexer) PrefixFromArgs(args ...any) ([]byte, error) { return *args[0].(*Key), nil }
