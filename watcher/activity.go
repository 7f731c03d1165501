package watcher

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// activity is what a store's watchers know and its log does not. It stays with
// the store from one epoch to the next, and implements [tables.Activity].
type activity struct {
	running runningCalls
	newest  atomic.Pointer[Watcher]
}

// activityOf returns a store's activity, which its first watcher creates.
func activityOf(t *tables.Tables) *activity {
	a, ok := t.Notifier.Activity().(*activity)
	if !ok {
		a = new(activity)
		t.Notifier.SetActivity(a)
	}
	return a
}

// passTo makes w the watcher that is asked, for as long as its epoch lasts.
func (a *activity) passTo(w *Watcher) {
	a.newest.Store(w)
	a.running.announceTo(w.queue)
	context.AfterFunc(w.ctx, func() { a.newest.CompareAndSwap(w, nil) })
}

func (a *activity) AtSite(k tables.SiteKey) tables.CallActivity { return a.at(siteKey(k)) }

func (a *activity) AtResource(k tables.ResourceKey) tables.CallActivity { return a.at(resourceKey(k)) }

func (a *activity) LastAudit(plugin string) structs.Audit {
	w := a.newest.Load()
	if w == nil {
		return structs.Audit{Plugin: plugin, Outcome: structs.AuditUnknown}
	}
	if _, audits := w.cfg.ControllerDriver.(structs.Auditor); !audits {
		return structs.Audit{Plugin: plugin, Outcome: structs.AuditUnsupported}
	}
	return w.audits.lastOf(plugin)
}

func (a *activity) at(k key) tables.CallActivity {
	if call, ok := a.running.get(k); ok && call.overdue && call.answer == nil {
		return tables.CallActivity{State: tables.CallOverdue, Call: call.call, Since: call.began}
	}
	w := a.newest.Load()
	if w == nil || w.ctx.Err() != nil {
		return tables.CallActivity{}
	}
	s, now := w.records.peek(k).currentStatus(), w.clock.now()
	return tables.CallActivity{State: s.state, Call: s.call, Since: now.wallAt(s.since), NextTry: now.wallAt(s.nextTry)}
}

// status is a [tables.CallActivity] on the monotonic clock.
type status struct {
	state          tables.CallState
	call           structs.Call
	since, nextTry time.Time
}

func (r *record) setStatus(s status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.status
	switch {
	case s.state == tables.NoCall || s.call == "":
		s = status{}
	case last.state == s.state && last.call == s.call && s.state != tables.CallRunning:
		s.since = last.since // A key that is looked at again goes on with the same wait.
	}
	r.status = s
}

func (r *record) currentStatus() status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}
