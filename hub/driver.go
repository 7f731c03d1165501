package hub

import (
	"context"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

var _ interface {
	structs.ControllerDriver
	structs.NodeDriver
	structs.Provisioner
	structs.Expander
	structs.NodeExpander
	structs.Snapshotter
	structs.Auditor
	structs.CallTracker
} = (*Hub)(nil)

// route says where a call goes. An agent's controllers have the ID of its node.
type route struct {
	node, plugin string
	epoch        uint64
}

func toNode(r structs.NodeRequest) route             { return route{r.Node, r.Plugin, r.Epoch} }
func toController(r structs.ControllerRequest) route { return route{r.Controller, r.Plugin, r.Epoch} }
func toPlugin(r structs.PluginRequest) route         { return route{r.Controller, r.Plugin, r.Epoch} }

// Attach implements [structs.ControllerDriver].
func (h *Hub) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return carrySetUp(ctx, h, toController(r), r.Attachment, link.Attach, r)
}

// Detach implements [structs.ControllerDriver].
func (h *Hub) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return errorOf(carry(ctx, h, toController(r), link.Detach, r))
}

// Stage implements [structs.NodeDriver].
func (h *Hub) Stage(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(carrySetUp(ctx, h, toNode(r), r.Attachment, link.Stage, r))
}

// Mount implements [structs.NodeDriver].
func (h *Hub) Mount(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(carrySetUp(ctx, h, toNode(r), r.Attachment, link.Mount, r))
}

// Unmount implements [structs.NodeDriver]. The agent first stops the allocation, if it must not run.
func (h *Hub) Unmount(ctx context.Context, r structs.NodeRequest) error {
	s, t, err := h.reach(ctx, toNode(r))
	if err != nil {
		return err
	}
	// The one that lives on has given this volume up, or has claimed it anew.
	a := t.Allocation(r.Allocation)
	livesOn := a != nil && a.Spec.Node == r.Node && !a.Spec.Status.Ended() && len(a.Revoked) == 0
	return errorOf(ask(ctx, s, link.Unmount, link.UnmountRequest{NodeRequest: r, Stop: !livesOn}, t.SettleTimeOf(r.Plugin)))
}

// Unstage implements [structs.NodeDriver].
func (h *Hub) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(carry(ctx, h, toNode(r), link.Unstage, r))
}

// NodeExpandVolume implements [structs.NodeExpander].
func (h *Hub) NodeExpandVolume(ctx context.Context, r structs.NodeExpandRequest) error {
	return errorOf(carry(ctx, h, toNode(r.NodeRequest), link.NodeExpand, r))
}

// CreateVolume implements [structs.Provisioner].
func (h *Hub) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	return carry(ctx, h, toPlugin(r.PluginRequest), link.CreateVolume, r)
}

// DeleteVolume implements [structs.Provisioner].
func (h *Hub) DeleteVolume(ctx context.Context, r structs.DeleteRequest) error {
	return errorOf(carry(ctx, h, toPlugin(r.PluginRequest), link.DeleteVolume, r))
}

// ExpandVolume implements [structs.Expander].
func (h *Hub) ExpandVolume(ctx context.Context, r structs.ExpandRequest) (structs.ExpandResult, error) {
	return carry(ctx, h, toPlugin(r.PluginRequest), link.ExpandVolume, r)
}

// CreateSnapshot implements [structs.Snapshotter].
func (h *Hub) CreateSnapshot(ctx context.Context, r structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	return carry(ctx, h, toPlugin(r.PluginRequest), link.CreateSnapshot, r)
}

// DeleteSnapshot implements [structs.Snapshotter].
func (h *Hub) DeleteSnapshot(ctx context.Context, r structs.DeleteRequest) error {
	return errorOf(carry(ctx, h, toPlugin(r.PluginRequest), link.DeleteSnapshot, r))
}

// Inventory implements [structs.Auditor].
func (h *Hub) Inventory(ctx context.Context, r structs.PluginRequest) (structs.Inventory, error) {
	return carry(ctx, h, toPlugin(r), link.Inventory, r)
}

func errorOf(_ link.None, err error) error { return err }

// carry takes a call to a plugin.
func carry[Request, Result any](ctx context.Context, h *Hub, to route, verb link.Verb[Request, Result], r Request) (none Result, _ error) {
	s, t, err := h.reach(ctx, to)
	if err != nil {
		return none, err
	}
	return ask(ctx, s, verb, r, t.SettleTimeOf(to.plugin))
}

// carrySetUp is carry for a call that gives a machine a way to write to a disk.
func carrySetUp[Request, Result any](
	ctx context.Context, h *Hub, to route, a structs.Attachment, verb link.Verb[Request, Result], r Request,
) (none Result, _ error) {
	s, t, err := h.reach(ctx, to)
	if err != nil {
		return none, err
	}
	if err := checkNoConflict(t, a); err != nil {
		return none, err
	}
	return ask(ctx, s, verb, r, t.SettleTimeOf(to.plugin))
}

// reach returns the session of a ready node, and the state that shows it ready. It waits
// for an agent that has yet to find this leader, for as long as the node may stay silent.
func (h *Hub) reach(ctx context.Context, to route) (*session, *tables.Tables, error) {
	if !h.made() || ctx == nil {
		return nil, nil, unsent("a call needs a context, and a hub that came from New")
	}
	ctx, cancel := context.WithTimeout(ctx, h.cfg.DownAfter)
	defer cancel()
	e, err := h.awaitEpoch(ctx, to.epoch)
	if err != nil {
		return nil, nil, err
	}
	var first *tables.Node
	for {
		e.mu.Lock()
		n := e.node(to.node)
		s, admitted, changed := n.session, n.admitted, n.changed
		e.mu.Unlock()

		snap, err := e.snapshot()
		if err != nil {
			return nil, nil, unsent("%v: %v", errNotLeading, err)
		}
		record := tables.Of(snap).Node(to.node)
		if first == nil {
			first = record
		}
		// A node that has been down meanwhile may have been fenced, and the call's volume have moved on.
		if !record.Ready() || record.Revived != first.Revived {
			return nil, nil, unsent("node %q is not ready, or has not been so all along", to.node)
		}
		if admitted && s.ctx.Err() == nil {
			return s, tables.Of(snap), nil
		}
		select {
		case <-changed:
		case <-e.ctx.Done():
			return nil, nil, unsent("%v", errNotLeading)
		case <-ctx.Done():
			return nil, nil, unsent("the agent of node %q is not connected", to.node)
		}
	}
}

// awaitEpoch returns the epoch of a request. The watcher's first call can come before the hub has noticed it.
func (h *Hub) awaitEpoch(ctx context.Context, number uint64) (*epoch, error) {
	for {
		e, next := h.current()
		if e != nil && e.number == number {
			return e, nil
		}
		if e != nil && e.number > number {
			return nil, unsent("the call is from the leader of epoch %d, and epoch %d has begun; agents need format level %d", number, e.number, neededLevel)
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil, unsent("the hub of this server is not serving, or the server no longer leads")
		}
	}
}
