package watcher

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// fenceBasis is what the time to fence a node was worked out from. That takes a
// look at all of the node's claims, so it is not done again for each one that
// ends: a later claim cannot bring the time forward.
type fenceBasis struct {
	node      tables.NodeRef
	downSince tables.Time
	revived   uint64
	after     time.Duration

	// rejoined is the ready node that has the machine, if that is what keeps the
	// fencer from being called.
	rejoined *tables.Node
}

func basisOf(t *tables.Tables, n, rejoined *tables.Node) fenceBasis {
	return fenceBasis{n.Ref, n.Since, n.Revived, t.Policy.FenceAfter, rejoined}
}

// watchForFence queues the node of a site whose claims may call for a fence.
func (w *Watcher) watchForFence(t *tables.Tables, s *work.Survey) {
	if t.Policy.FenceAfter == 0 || !s.Node.Down() || s.Detachable() || s.Oldest.First(tables.Interrupted, tables.Stopping) == nil {
		return
	}
	known := w.fences[s.Node.Ref.ID]
	var rejoined *tables.Node
	if known.rejoined != nil {
		rejoined = t.Record(known.rejoined.Ref)
	}
	if known != basisOf(t, s.Node, rejoined) {
		w.queue.Add(key{kind: fenceKind, name: s.Node.Ref.ID})
	}
}

func (w *Watcher) planFence(t *tables.Tables, k key, now moment) plan {
	delete(w.fences, k.name)
	n := t.Node(k.name)
	at := work.FenceAt(t, n)
	if at == 0 {
		if n.Down() {
			if rejoined := work.Rejoined(t, n); rejoined != nil {
				w.fences[k.name] = basisOf(t, n, rejoined)
			}
		}
		w.forget(k, now)
		return plan{}
	}
	w.fences[k.name] = basisOf(t, n, nil)

	id, limit := waitID{kind: policyWait}, t.Policy.FenceAfter
	if n.FenceFailure != nil && at == n.FenceFailure.NextTry {
		id, limit = waitID{kind: backoffWait, call: structs.CallFence}, longestDelay
	}
	if due := w.waitEnds(k, id, at, limit, now); due.After(now.steady) {
		return plan{wake: due}
	}
	return plan{
		call: structs.CallFence, retry: n.FenceFailure != nil, routes: fenceRoutes,
		do: func() structs.Command { return w.callFencer(t, k, n) },
	}
}

// callFencer returns the command that records the call. Success marks the node
// fenced only if it has not come back since the state that prompted the call.
func (w *Watcher) callFencer(t *tables.Tables, k key, n *tables.Node) structs.Command {
	request := structs.FenceRequest{Node: n.Ref.ID, ExternalNodeIDs: map[string]string{}}
	for _, instance := range n.Instances {
		request.ExternalNodeIDs[instance.Spec.Plugin] = instance.Spec.ExternalNodeID
	}
	at := attempt{key: k, call: structs.CallFence, began: w.clock.now(), last: n.FenceFailure, node: n.Ref.ID}
	in := invocation{key: k, call: structs.CallFence, timeout: t.CallTimeout(w.cfg.CallTimeout), late: func(answer) structs.Command { return nil }}
	_, a := invoke(w, in, func(ctx context.Context) (struct{}, error) {
		if w.cfg.Fencer == nil {
			return struct{}{}, missing("fencer")
		}
		return struct{}{}, w.cfg.Fencer.Fence(ctx, request)
	})
	result := w.conclude(at, a)
	if a.err != nil {
		return work.FenceFailed{Node: n.Ref, Attempt: attempts(n.FenceFailure) + 1, Result: result}
	}
	why := "a claim waited on the down node for " + t.Policy.FenceAfter.String()
	return structs.FenceNode{ID: n.Ref.ID, Decision: structs.Decision{By: "policy", Why: why, AsOf: t.Index}}
}
