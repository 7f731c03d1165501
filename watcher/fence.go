package watcher

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func fenceKey(node string) key { return key{kind: fenceKind, name: node} }

var fenceCall = callID{call: structs.CallFence}

// fenceBasis is what the time to fence a node was worked out from. That takes a
// look at all of the node's claims, so it is not done again for each one that
// ends: a later claim cannot bring the time forward.
type fenceBasis struct {
	node                    tables.NodeRef
	since, changed, resumed tables.Time
	revived                 uint64
	after                   time.Duration

	// rejoined is the ready node that has the machine, if that is what keeps the
	// fencer from being called.
	rejoined *tables.Node
}

func basisOf(t *tables.Tables, n, rejoined *tables.Node) fenceBasis {
	return fenceBasis{n.Ref, n.Since, n.ChangedAt, t.ResumedAt, n.RevivedIndex, t.Policy.FenceAfter, rejoined}
}

// watchForFence queues the node of a site whose claims may call for a fence.
func (w *Watcher) watchForFence(t *tables.Tables, s *work.Survey) {
	holdsDisk := s.Oldest.First(tables.Ending...) != nil || s.Site.Stray
	if t.Policy.FenceAfter == 0 || s.SilentSince() == 0 || s.Detachable() || !holdsDisk {
		return
	}
	known := w.fences[s.Node.Ref.ID]
	var rejoined *tables.Node
	if known.rejoined != nil && !s.Replaced() {
		rejoined = t.Record(known.rejoined.Ref)
	}
	if known != basisOf(t, s.Node, rejoined) {
		w.queue.Add(fenceKey(s.Node.Ref.ID))
	}
}

// nextFence is [work.NextFence], and notes what its answer rests on. n may be nil.
func (w *Watcher) nextFence(t *tables.Tables, id string, n *tables.Node) work.Fence {
	next := work.NextFence(t, n)
	delete(w.fences, id)
	if next.Until != 0 {
		w.fences[id] = basisOf(t, n, nil)
	} else if n.Down() && t.Maintenance == nil {
		if rejoined := work.Rejoined(t, n); rejoined != nil {
			w.fences[id] = basisOf(t, n, rejoined)
		}
	}
	return next
}

func (w *Watcher) planFence(t *tables.Tables, k key, r *record, now moment) plan {
	n := t.Node(k.name)
	next := w.nextFence(t, k.name, n)
	if next.Until == 0 && (n == nil || n.Fence == nil) {
		return w.retire(k, r, now)
	}

	// An intent on record is acted on, or withdrawn if the call is no longer needed.
	if n.Fence != nil && n.Fence.ID != 0 {
		if next.Until == 0 || next.ExternalNodeID != n.Fence.ExternalNodeID {
			return commitPlan(work.EndFence{Node: n.Ref, ID: n.Fence.ID})
		}
		return plan{
			call: structs.CallFence, retry: n.FenceFailure != nil, routes: fenceRoutes,
			do: func() structs.Command { return w.callFencer(t, r, n, next) },
		}
	}

	// Nothing starts on the node until the deadline of an unanswered call is ended.
	var idle plan
	if n.Fence != nil {
		w.seeDeadline(r, fenceCall, n.Fence.Until, t.SettleTime())
		idle.lookAgain = r.deadlineOf(fenceCall)
		if !idle.lookAgain.After(now.steady) {
			return commitPlan(work.EndFence{Node: n.Ref, Settled: n.Fence.Until})
		}
	}
	if next.Until == 0 {
		return idle
	}

	id, limit := timerID{kind: next.Kind, call: structs.CallFence}, t.Policy.FenceAfter
	if next.Kind == work.Backoff {
		limit = longestDelay
	}
	idle.due = r.timerEnds(id, next.Until, limit, now)
	if idle.due.After(now.steady) {
		return idle
	}
	return commitPlan(work.BeginFence{Node: n.Ref, Epoch: w.epoch, ExternalNodeID: next.ExternalNodeID, AsOf: t.Index})
}

// callFencer fences a node's machine, or the one that it replaced if that is
// named. It returns the command that records the call.
func (w *Watcher) callFencer(t *tables.Tables, r *record, n *tables.Node, fence work.Fence) structs.Command {
	at := attempt{record: r, call: structs.CallFence, began: w.clock.now(), last: n.FenceFailure, node: n.Ref.ID}
	in := invocation{key: fenceKey(n.Ref.ID), call: structs.CallFence, timeout: t.CallTimeout(w.cfg.CallTimeout)}
	in.late = func(a answer, r *record, now moment) structs.Command {
		began := now.before(in.timeout)
		result := at.lateResult(began)
		result.NextTry = now.wall
		if a.err == nil {
			result.Outcome, result.Error = work.Succeeded, ""
		} else {
			r.unanswered(fenceCall, began, t.SettleTime())
		}
		return work.EndFence{Node: n.Ref, ID: n.Fence.ID, Result: result}
	}
	_, a := invoke(w, in, func(ctx context.Context) (struct{}, error) {
		if w.cfg.Fencer == nil {
			return struct{}{}, missing("fencer")
		}
		return struct{}{}, w.cfg.Fencer.FenceMachine(ctx, fence.Request(t, n))
	})
	result := w.conclude(at, a)
	if a.overdue {
		return nil // The intent stays until the call returns, so that its success counts.
	}
	if result.Outcome == work.Unknown && fence.ExternalNodeID == "" {
		r.unanswered(fenceCall, at.began, t.SettleTime())
	}
	return work.EndFence{Node: n.Ref, ID: n.Fence.ID, Result: &result}
}
