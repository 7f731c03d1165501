package hub

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/structs"
)

// mountsPoll is the longest that a query for mounts is held back. The agent then
// asks again, so that it has a recent obstacle to show when its caller gives up.
const mountsPoll = 2 * time.Second

// serveMounts tells an agent of the mounts of an allocation on its node.
func (h *Hub) serveMounts(ctx context.Context, q link.MountsQuery) (link.MountsAnswer, error) {
	if err := h.authorize(ctx, q.Node); err != nil {
		return link.MountsAnswer{}, err
	}
	e, _ := h.current()
	if e == nil {
		return link.MountsAnswer{}, errNotLeading
	}
	if q.Wait {
		poll, cancel := context.WithTimeout(ctx, mountsPoll)
		_, _ = e.engine.WaitMounted(poll, volclaim.MountQuery{Allocation: q.Allocation, ReadOptions: volclaim.ReadOptions{Local: true}})
		cancel() // whatever came of it is read again below
	}
	// The first answer must know of an allocation that was placed through a later leader.
	snap, err := e.engine.Read(ctx, volclaim.ReadOptions{Local: q.Wait})
	if err != nil {
		return link.MountsAnswer{}, err
	}
	if allocation, _ := snap.Allocation(q.Allocation); allocation.Node != q.Node {
		return link.MountsAnswer{Never: fmt.Sprintf("it is not placed on node %q", q.Node)}, nil
	}
	mounts, err := snap.Mounts(q.Allocation)
	if notMounted, ok := errors.AsType[*structs.NotMountedError](err); ok {
		return link.MountsAnswer{Pending: notMounted.Claim, Never: notMounted.Cause}, nil
	}
	return link.MountsAnswer{Mounts: mounts}, err
}
