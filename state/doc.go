// Package state is the go-memdb store of volumes and claims: every transition,
// the denormalized views, and the explanations.
//
// A host reads through a [Snapshot], which never changes and returns copies:
//
//	snap, err := store.Snapshot()
//	...
//	if view, ok := snap.Volume(key); ok {
//		fmt.Print(view) // each claim, what it waits for, and the remedy
//	}
//
// Only the FSM holds the [Writer] of its store, so no reader can write around the
// log. The package reads no clock, draws no random number and calls no storage:
// equal commands give equal states.
//
// # The life of a claim
//
// A claim is admitted if the access mode allows it beside the holders: the claims
// whose allocations are neither over nor told to stop. It then waits, with nothing
// in storage, until the mode also allows it beside all that is physically there.
// The store starts it in the transaction that removes the last obstacle. Once its
// allocation or node is over it is past for ever, and it stays visible until the
// watcher has undone all that was done for it.
package state
