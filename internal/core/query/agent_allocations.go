package query

import (
	"context"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// LiveAllocations lists the allocations on a node that have not ended, by ID.
func LiveAllocations(snap State, node string) (live []structs.Allocation) {
	for a := range tables.Of(snap).AllocationsOnNode(node).All {
		if !a.Spec.Status.Ended() {
			live = append(live, a.Spec)
		}
	}
	return live
}

// AllocationsChanged returns a channel that is closed once an allocation on a node is written after snap. End ctx to drop the watch.
func AllocationsChanged(ctx context.Context, snap State, node string) <-chan struct{} {
	return tables.Of(snap).Watch(ctx, tables.NodeAllocationsTopic(node))
}
