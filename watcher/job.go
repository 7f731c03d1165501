package watcher

import (
	"cmp"
	"errors"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher/internal/queue"
)

// key names a piece of work. The queue gives it to one job at a time.
type key struct {
	kind     keyKind
	site     tables.SiteKey
	resource tables.ResourceKey
	name     string
}

type keyKind uint8

const (
	siteKind  keyKind = iota
	fenceKind         // of the node that the key names
	resourceKind
	questionKind  // a question to a tracker, which must hold up nothing if it never returns
	restoreKind   // the calls from before a restore
	inheritedKind // the deadlines of earlier watchers
	auditKind     // of the plugin that the key names
	auditRoundKind
	capacityKind // of the plugin that the key names
	sweepKind
	summaryKind // of the failures that were not logged singly
)

func siteKey(site tables.SiteKey) key { return key{kind: siteKind, site: site} }

func resourceKey(r tables.ResourceKey) key { return key{kind: resourceKind, resource: r} }

// plan is what a key needs. The zero value is nothing, until the store changes.
type plan struct {
	// do is the work that is due now, if any. It returns the command that reports
	// on it, or nil. It runs once one of the routes has room.
	do     func() structs.Command
	routes []queue.Route

	// call is the call that the key needs next, if any. due is zero if do makes it,
	// and otherwise when it can be made.
	call structs.Call
	due  time.Time

	// lookAgain is when time alone changes the plan in some other way.
	lookAgain time.Time

	// retry says that the call has failed before. It then goes last, and counts
	// against the retry budget of its plugin.
	retry  bool
	plugin string
}

// commitPlan is a plan with no call.
func commitPlan(c structs.Command) plan {
	return plan{routes: commitRoutes, do: func() structs.Command { return c }}
}

func (w *Watcher) plan(t *tables.Tables, k key, r *record, now moment) plan {
	// Until the log has the last result, no other call may be made for the key.
	if r.unsent != nil {
		if r.unsent.retryAt.After(now.steady) {
			return plan{call: r.currentStatus().call, due: r.unsent.retryAt}
		}
		return commitPlan(r.unsent.command)
	}
	if call, ok := w.running.await(k); ok {
		if call.answer == nil {
			return plan{} // its return queues the key again
		}
		return plan{routes: commitRoutes, do: func() structs.Command {
			w.running.forget(k)
			return call.late(*call.answer, r, now)
		}}
	}

	switch k.kind {
	case siteKind:
		return w.planSite(t, k, r, now)
	case fenceKind:
		return w.planFence(t, k, r, now)
	case resourceKind:
		return w.planResource(t, k, r, now)
	case auditKind:
		return w.planAudit(t, k, r)
	case auditRoundKind:
		return w.planAuditRound(t, now)
	case capacityKind:
		return w.planCapacity(t, k, r, now)
	case sweepKind:
		return w.planSweep(t, now)
	case summaryKind:
		w.failures.flush()
	case restoreKind:
		return w.planRestore(t, k, r, now)
	case inheritedKind:
		return w.planInherited(t, now)
	case questionKind:
		w.records.drop(k)
	}
	return plan{}
}

// jobFor returns the job that a key needs now. If there is none, it has arranged
// for the key to come back when there may be.
func (w *Watcher) jobFor(t *tables.Tables, k key, now moment) func() {
	r := w.records.open(k)
	p := w.plan(t, k, r, now)
	priority := queue.Normal
	if p.retry {
		priority = queue.Low
		// A key keeps its turn, so a long line is not sorted again at every turn, and
		// the time that an explanation shows stays true.
		if r.turn.IsZero() {
			r.turn = w.pacing.takeTurn(p.plugin, now.steady)
		}
		if r.turn.After(now.steady) {
			p.do, p.due = nil, r.turn
		}
	}

	var job func()
	s := status{call: p.call, since: now.steady}
	if p.do == nil {
		w.gates.Cancel(k)
	} else if route, ok := w.gates.Enter(k, priority, p.routes...); ok {
		r.turn = time.Time{}
		job, s.state = func() { w.finish(k, r, route, p.do()) }, tables.CallRunning
	} else {
		s.state = tables.CallQueued
	}
	if !p.due.IsZero() {
		s.state, s.nextTry = tables.CallDelayed, p.due
	}
	r.setStatus(s)

	if wake := earlier(p.due, p.lookAgain); job == nil && !wake.IsZero() {
		w.queue.AddAt(k, wake)
	}
	return job
}

// report is a command that could not be written to the log.
type report struct {
	command  structs.Command
	attempts int
	retryAt  time.Time
}

// finish commits what a job has to report, or keeps it to try again; the store
// takes a second copy as stale.
func (w *Watcher) finish(k key, r *record, route queue.Route, c structs.Command) {
	err := w.ctx.Err()
	if err == nil && c != nil {
		err = w.commit(w.ctx, c)
	}
	_, refused := errors.AsType[*structs.Refusal](err)
	switch {
	case err == nil || refused:
		r.unsent = nil
	case w.ctx.Err() != nil:
		return // The key stays busy, which tells Resign that the log does not know all.
	default:
		w.keepUnsent(r, c, err)
	}
	w.gates.Leave(route)
	if refused {
		// Whatever made the store refuse has queued the key. Should nothing have
		// changed after all, this keeps the same command from being sent in a loop.
		w.queue.AddAt(k, w.clock.now().steady.Add(firstDelay))
	} else {
		w.queue.Add(k)
	}
	w.queue.Done(k)
}

func (w *Watcher) keepUnsent(r *record, c structs.Command, err error) {
	attempts := cmp.Or(r.unsent, new(report)).attempts + 1
	delay := w.pacing.delay(attempts)
	w.logFailure(event{
		message: "the watcher cannot write to the log", cause: err.Error(),
		details: []any{"command", c.String(), "error", err, "retry_in", delay},
	})
	r.unsent = &report{c, attempts, w.clock.now().steady.Add(delay)}
}
