package watcher

import (
	"maps"
	"math"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// callID tells apart the calls of one key.
type callID struct {
	call structs.Call
	path string // the target path, for a mount or an unmount
}

func (id callID) onController() bool { return work.KindOf(id.call).OnController }

// deadline stands for a call that got no answer, from then until the store has been
// told that the call can no longer land.
type deadline struct {
	// date is what the store has. It only names the deadline: any clock may have written it.
	date tables.Time

	// ends is the settle time after the call began. For a call of an earlier watcher it is
	// the settle time after this one took over, as only the wall clock could say more.
	ends time.Time
}

// noteDeadline adds a deadline, or extends the one that the call has.
func (r *record) noteDeadline(id callID, d deadline) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.deadlines[id]
	put(&r.deadlines, id, deadline{max(old.date, d.date), later(old.ends, d.ends)})
}

// unanswered notes a call of this watcher's whose outcome is unknown.
func (r *record) unanswered(id callID, began moment, settleTime time.Duration) {
	r.noteDeadline(id, deadline{began.wall.Add(settleTime), began.steady.Add(settleTime)})
}

// seeDeadline notes a deadline that the store has, if date is not zero.
func (w *Watcher) seeDeadline(r *record, id callID, date tables.Time, settleTime time.Duration) {
	if date != 0 {
		r.noteDeadline(id, deadline{date, w.tookOver.Add(settleTime)})
	}
}

// deadlineOf returns when a call can no longer land, or zero.
func (r *record) deadlineOf(id callID) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deadlines[id].ends
}

// lastDeadline returns when none of the key's calls can land, or zero.
func (r *record) lastDeadline() (ends time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.deadlines {
		ends = later(ends, d.ends)
	}
	return ends
}

// settlement is where the deadlines of one side stand: the controller's, or the node's.
type settlement struct {
	// over is the date up to which all are over, or zero. The store ends deadlines by
	// date, and after a step back of the clock an open one may have the earlier date.
	over tables.Time

	// last is the date of the last one that is open, or zero.
	last tables.Time

	// next is when one more is over, and due says that one is already. Both leave out
	// the call that is to be repeated, whose next result ends its deadline in passing.
	next time.Time
	due  bool
}

func (r *record) settlement(onController bool, repeated structs.Call, now time.Time) (s settlement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	firstOpen := tables.Time(math.MaxInt64)
	for id, d := range r.deadlines {
		if id.onController() == onController && d.ends.After(now) {
			firstOpen, s.last = min(firstOpen, d.date), max(s.last, d.date)
			if id.call != repeated {
				s.next = earlier(s.next, d.ends)
			}
		}
	}
	for id, d := range r.deadlines {
		if id.onController() == onController && d.date < firstOpen {
			s.over, s.due = max(s.over, d.date), s.due || id.call != repeated
		}
	}
	return s
}

// settle forgets the deadlines of one side that are over, and returns the date for the
// command that tells the store.
func (r *record) settle(onController bool, now time.Time) tables.Time {
	return r.settleThrough(onController, r.settlement(onController, "", now).over)
}

// settleThrough forgets the deadlines of one side up to a date, and returns that.
func (r *record) settleThrough(onController bool, date tables.Time) tables.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.deadlines, func(id callID, d deadline) bool { return id.onController() == onController && d.date <= date })
	return date
}

// planInherited queues the finished sites and resources that an earlier watcher has left
// with a deadline. Nothing else would, and the store ends none by itself.
func (w *Watcher) planInherited(t *tables.Tables, now moment) plan {
	if ends := w.tookOver.Add(t.SettleTime()); ends.After(now.steady) {
		return plan{lookAgain: ends}
	}
	if w.inheritedAt == t.Format() {
		return plan{}
	}
	w.inheritedAt = t.Format()
	return plan{routes: openRoutes, do: func() structs.Command {
		for site := range t.Sites().All {
			if max(site.Attach.UpUntil, site.Attach.DownUntil, site.Stage.UpUntil, site.Stage.DownUntil) != 0 {
				w.queue.Add(siteKey(site.Key()))
			}
		}
		for r := range t.Resources().All {
			if r.Step.UpUntil != 0 {
				w.queue.Add(resourceKey(r.Key))
			}
		}
		return nil
	}}
}
