// Package tables has the rows of the replicated state, what can be told from a row,
// and the queries that find them. The transitions are in package state.
//
// A stored row is never changed: copy it, change the copy, and put that.
//
// Each row costs about half a kilobyte and several microseconds per index, so
// there are few indexes, and their keys sort by class: the first row of each
// class answers a question about any number of claims.
//
// schema.go declares each table. The CBOR tags on the rows are the snapshot format.
package tables
