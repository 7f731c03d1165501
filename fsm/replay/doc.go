// Package replay runs a raft log through the real FSM, away from any server, to
// show what a cluster's state was and how it got there.
//
// [Load] returns the last state of a raft directory or a backup:
//
//	snap, err := replay.Load(ctx, "testdata/incident", replay.Config{})
//
// For the history, [Open] gives a [Replay], which steps entry by entry, seeks to
// an index, and finds where a predicate turns true or an invariant breaks. [New]
// does the same for any [raft.LogStore]. A host whose entries and snapshots wrap
// volclaim's puts its unwrap functions in the [Config].
//
// A replay writes nothing, and holds one entry and the state in memory, however
// long the log is.
//
// # From an incident to a test
//
// Package volclaimtest runs the watcher on a replayed state, with simulated
// storage to match:
//
//	snap, err := replay.Load(t.Context(), "testdata/incident", replay.Config{})
//	require.NoError(t, err)
//	c := volclaimtest.New(t, volclaimtest.Config{State: snap})
//	c.FenceNode("n1")
//	c.Wait(5 * time.Minute)
//	c.ExpectClaim("db-2", "db", structs.ClaimMounted)
//
// # What a directory can tell
//
// Raft does not store its commit index. Entries after [Replay.CommittedIndex]
// may never have been committed, most likely on a server that was cut off, and
// are replayed all the same. So may the last ones before a hole in the log.
//
// Raft also discards old entries. The state at an index is known only if the log
// leads there without a hole, from its first entry or from a snapshot.
package replay
