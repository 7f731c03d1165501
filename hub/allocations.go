package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// allocationsPoll is the longest that a query for a node's allocations is held back.
const allocationsPoll = time.Minute

// serveAllocations tells an agent of the allocations on its node, once they differ from those that it knows.
func (h *Hub) serveAllocations(ctx context.Context, q link.AllocationsQuery) (link.AllocationsAnswer, error) {
	poll, cancel := context.WithTimeout(ctx, allocationsPoll)
	defer cancel()
	for {
		e, snap, err := h.readFor(ctx, q.Node)
		if err != nil {
			return link.AllocationsAnswer{}, err
		}
		live := query.LiveAllocations(snap, q.Node)
		encoded, err := json.Marshal(live)
		digest := fmt.Sprintf("%x", sha256.Sum256(encoded))
		if err != nil || digest != q.Known {
			return link.AllocationsAnswer{Allocations: live, Digest: digest}, err
		}
		select {
		case <-query.AllocationsChanged(poll, snap, q.Node):
		case <-e.ctx.Done():
		case <-poll.Done():
			return link.AllocationsAnswer{Allocations: live, Digest: digest}, nil
		}
	}
}

func (h *Hub) serveSpec(ctx context.Context, q link.SpecQuery) ([]byte, error) {
	_, snap, err := h.readFor(ctx, q.Node)
	if err != nil {
		return nil, err
	}
	if allocation, _ := snap.Allocation(q.Allocation); allocation.Node != q.Node {
		return nil, nil
	}
	return snap.AllocationSpec(q.Allocation), nil
}

func (h *Hub) serveStatus(ctx context.Context, r link.StatusReport) (none struct{}, _ error) {
	e, snap, err := h.readFor(ctx, r.Node)
	if err := cmp.Or(err, r.Validate()); err != nil {
		return none, err
	}
	if a, _ := snap.Allocation(r.Allocation); a.Node != r.Node || a.Status.Ended() || a.Status == r.Status {
		return none, nil
	}
	return none, e.apply(ctx, structs.SetAllocationStatus{ID: r.Allocation, Status: r.Status})
}

// readFor returns the newest records, if the caller is a node's agent and may act on them.
//
// Records that have gone back in time would have it stop what runs by now, and start what has ended. So
// it gets none before its session is admitted, which checks for that, nor in the maintenance after a restore.
func (h *Hub) readFor(ctx context.Context, node string) (*epoch, *state.Snapshot, error) {
	if err := h.authorize(ctx, node); err != nil {
		return nil, nil, err
	}
	e, _ := h.current()
	if e == nil {
		return nil, nil, errNotLeading
	}
	e.mu.Lock()
	admitted := e.nodes[node] != nil && e.nodes[node].admitted
	e.mu.Unlock()
	if !admitted {
		return nil, nil, errors.New("the node's agent has not been admitted yet")
	}
	snap, err := e.engine.Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return nil, nil, err
	}
	if maintenance, _ := snap.Maintenance(); maintenance.Restore {
		return nil, nil, errors.New("the records are being brought up to date after a restore")
	}
	return e, snap, nil
}
