package hub

import (
	"cmp"
	"context"
	"time"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// forwarder gives the hub a method for every storage verb. They all end in [Hub.carry].
type forwarder = verb.Forwarder

var _ interface {
	structs.CallTracker
	structs.EpochTracker
} = (*Hub)(nil)

// carry takes a call to the agent of its plugin. An agent's controllers have the ID of its node.
func (h *Hub) carry(ctx context.Context, call verb.Call) error {
	node := call.Node
	if call.OnController {
		node = call.Controller
	}
	s, first, snap, err := h.reach(ctx, node, call.Epoch)
	if err != nil {
		return err
	}
	// What an agent has to say when it connects can overturn a call that was waiting for it.
	_, inMaintenance := snap.Maintenance()
	newMount := query.UnadoptedMounts(snap, call.Plugin, call.Disk) > query.UnadoptedMounts(first, call.Plugin, call.Disk)
	if !call.OnlyReads() && (inMaintenance || newMount) {
		return unsent("maintenance has begun, or a node has reported a mount of the disk, since the call was decided on")
	}
	if err := cmp.Or(holdUnadopted(snap, call), s.epoch.holdForeign(call)); err != nil {
		return err
	}
	r, _ := call.Request.(structs.NodeRequest)
	create, _ := call.Request.(structs.CreateVolumeRequest)
	switch {
	case len(create.MutableParameters) > 0 && s.hello.Version == link.Version1:
		return unsent("the agent of node %q is too old to pass mutable parameters on; upgrade it", node)
	case call.Verb == verb.Unmount.Name:
		call.Request = unmountRequest(snap, r)
	case call.Verb == verb.Mount.Name && r.Owner != nil && s.hello.Version == link.Version1:
		return unsent("the agent of node %q is too old to keep a mount to its owner; upgrade it", node)
	case call.Verb == verb.Mount.Name:
		call.Request = mountRequest(snap, r)
	}
	settleTime := query.SettleTime(snap, call.Plugin)
	if deadline, limited := ctx.Deadline(); limited { // a copy has longer than its plugin's other calls
		settleTime = max(settleTime, query.SettleTimeAfter(time.Until(deadline)))
	}
	return s.call(ctx, call, settleTime)
}

func mountRequest(snap *state.Snapshot, r structs.NodeRequest) link.MountRequest {
	return link.MountRequest{NodeRequest: r, Topologies: query.TopologiesOfDisk(snap, r.Plugin, r.ExternalID)}
}

// unmountRequest has the agent first stop the allocation, if it must not run.
func unmountRequest(snap *state.Snapshot, r structs.NodeRequest) link.UnmountRequest {
	// The one that lives on has given this volume up, or has claimed it anew.
	a, _ := snap.Allocation(r.Allocation)
	livesOn := a.Node == r.Node && !a.Status.Ended() && len(a.LostVolumes) == 0
	return link.UnmountRequest{NodeRequest: r, Stop: !livesOn, Lost: query.MountIsLost(snap, r)}
}

// CallsFinished implements [structs.CallTracker]. It asks every agent that may have
// had such a call, and says no if one of them cannot be asked.
//
// An agent's answer covers the calls of earlier leaders, because their sessions with
// it ended before this one's began, and its own earlier processes, through its journal.
func (h *Hub) CallsFinished(ctx context.Context, r structs.TrackRequest) (bool, error) {
	e, err := h.awaitEpoch(ctx, r.Epoch)
	if err != nil {
		return false, err
	}
	snap, err := e.snapshot()
	if err != nil {
		return false, err
	}
	serial, nodes := query.Callees(snap, r, time.Now())
	for _, node := range nodes {
		s, _, _, err := h.reach(ctx, node, r.Epoch)
		if err != nil {
			return false, err
		}
		finished, err := ask(ctx, s, link.Track, link.TrackRequest{TrackRequest: r, Serial: serial}, query.SettleTime(snap, r.Plugin))
		if !finished {
			return false, err
		}
	}
	return len(nodes) > 0, nil
}

// EarlierCallsFinished implements [structs.EpochTracker]. It asks every node's agent, and
// says no if one of them cannot be asked.
func (h *Hub) EarlierCallsFinished(ctx context.Context, _ uint64) (bool, error) {
	e, _ := h.current()
	if e == nil {
		return false, errNotLeading
	}
	snap, err := e.snapshot()
	if err != nil {
		return false, err
	}
	nodes, settleTime, known := query.AllCallees(snap, time.Now())
	if !known {
		return false, nil
	}
	for _, node := range nodes {
		s, _, _, err := h.reach(ctx, node, e.number)
		if err != nil || s.hello.Version == link.Version1 {
			return false, err
		}
		if idle, err := ask(ctx, s, link.Idle, verb.None{}, settleTime); !idle {
			return false, err
		}
	}
	return true, nil
}

// reach returns the session of a ready node. It waits for an agent that has yet to find this
// leader, for as long as the node may stay silent. first and last are the states before and after that.
func (h *Hub) reach(ctx context.Context, node string, epoch uint64) (_ *session, first, last *state.Snapshot, _ error) {
	ctx, cancel := context.WithTimeout(ctx, h.cfg.DownAfter)
	defer cancel()
	e, err := h.awaitEpoch(ctx, epoch)
	if err != nil {
		return nil, nil, nil, err
	}
	for {
		e.mu.Lock()
		n := e.node(node)
		s, admitted, changed := n.session, n.admitted, n.changed
		e.mu.Unlock()

		last, err = e.snapshot()
		if err != nil {
			return nil, nil, nil, unsent("%v: %v", errNotLeading, err)
		}
		first = cmp.Or(first, last)
		// A node that has been down meanwhile may have been fenced, and the call's volume have moved on.
		if record := query.LivenessOf(last, node); !record.Ready() || record.RevivedIndex != query.LivenessOf(first, node).RevivedIndex {
			return nil, nil, nil, unsent("node %q is not ready, or has not been so all along", node)
		}
		if admitted && s.ctx.Err() == nil {
			return s, first, last, nil
		}
		select {
		case <-changed:
		case <-e.ctx.Done():
			return nil, nil, nil, unsent("%v", errNotLeading)
		case <-ctx.Done():
			return nil, nil, nil, unsent("the agent of node %q is not connected", node)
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
			return nil, unsent("the call is from the leader of epoch %d, and epoch %d has begun", number, e.number)
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil, unsent("the hub of this server is not serving, or the server no longer leads")
		}
	}
}
