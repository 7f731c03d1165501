// Package tables lays the replicated state out in go-memdb. It knows rows,
// keys and how to undo a write; the rules are in package state.
//
// A stored row is never changed: copy it, change the copy, and put that.
//
// Each row costs about half a kilobyte and several microseconds per index, so
// there are few indexes, and their keys sort by class: the first row of each
// class answers a question about any number of claims.
//
// The CBOR tags on the rows are the snapshot format.
package tables
