package watcher

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// sitePlan decides what one site needs at one moment.
type sitePlan struct {
	*work.Survey
	w      *Watcher
	t      *tables.Tables
	key    key
	record *record
	now    moment
}

func (w *Watcher) planSite(t *tables.Tables, k key, r *record, now moment) plan {
	site := t.Site(k.site)
	if site == nil {
		return w.retire(k, r, now)
	}
	p := sitePlan{&work.Survey{Site: site}, w, t, k, r, now}
	p.seeDeadlines(site.Attach, structs.CallAttach, "")
	p.seeDeadlines(site.Stage, structs.CallStage, "")
	if !site.Unfinished {
		if r.lastDeadline().IsZero() {
			return w.retire(k, r, now)
		}
		return p.endDeadlines(plan{})
	}
	p.Survey = work.NewSurvey(t, site)
	w.watchForFence(t, p.Survey)

	// The store records an intent only in answer to a checkpoint, and only for the
	// task that it picks itself.
	review := p.reviewAt()
	storesChoice, found := p.Next(now.wall)
	if !review.IsZero() && !review.After(now.steady) || found && !storesChoice.Intended() {
		return p.review()
	}

	task, due := p.Choose(now.wall, p.dueAt)
	switch {
	case task.Call == "":
		return p.idle(plan{lookAgain: review})
	case due > now.wall:
		return p.idle(plan{call: task.Call, due: now.steadyAt(due), lookAgain: review})
	case task.SettleUntil() != 0 || !task.Intended():
		// The store has to hear that the deadline is over, or it would not believe the result.
		return p.endDeadlines(plan{lookAgain: earlier(review, now.steady.Add(recheckInterval))})
	}
	return plan{
		call: task.Call, plugin: site.Volume.Plugin, retry: task.Step.Failure != nil, routes: p.routes(task), lookAgain: review,
		do: func() structs.Command { return p.call(task) },
	}
}

// seeDeadlines notes the deadlines of a step, one of whose two calls is given.
func (p sitePlan) seeDeadlines(step tables.Step, call structs.Call, path string) {
	up, down := call, work.KindOf(call).Opposite
	if work.Direction(call) == tables.Down {
		up, down = down, up
	}
	settleTime := p.t.SettleTimeOf(p.key.site.Plugin)
	p.w.seeDeadline(p.record, callID{up, path}, step.UpUntil, settleTime)
	p.w.seeDeadline(p.record, callID{down, path}, step.DownUntil, settleTime)
}

// reviewAt returns when the site needs a checkpoint with no call, or zero.
func (p sitePlan) reviewAt() time.Time {
	wait, needed := p.Review()
	switch {
	case !needed, wait.Kind == work.Settling: // endDeadlines sees to that
		return time.Time{}
	case wait.Kind == work.Patience:
		ends := p.record.timerEnds(timerID{kind: wait.Kind}, wait.Until, p.t.Policy.ForceDetachAfter, p.now)
		return byBothClocks(ends, wait.Until, p.now)
	}
	return p.now.steady
}

// dueAt is [work.Task.Due] as the monotonic clock has it, in terms of the wall clock now.
func (p sitePlan) dueAt(task work.Task) tables.Time {
	p.seeDeadlines(task.Step, task.Call, task.TargetPath)
	retry := p.record.timerEnds(timerID{work.Backoff, task.Call, task.Claim}, task.RetryAt(), longestDelay, p.now)
	if !task.Intended() {
		retry = byBothClocks(retry, task.RetryAt(), p.now)
	}
	return p.now.wallAt(later(retry, p.record.deadlineOf(opposite(task))))
}

// opposite names the call that a task must not overtake.
func opposite(task work.Task) callID { return callID{work.KindOf(task.Call).Opposite, task.TargetPath} }

// review is the plan for a checkpoint with no call.
func (p sitePlan) review() plan {
	return plan{routes: commitRoutes, do: func() structs.Command { return p.checkpoint() }}
}

// checkpoint returns one that ends the deadlines that are over by now.
func (p sitePlan) checkpoint() work.Checkpoint {
	checkpoint, now := p.w.checkpoint(p.Site), p.w.clock.now().steady
	checkpoint.Settled = work.Settled{Controller: p.record.settle(true, now), Node: p.record.settle(false, now)}
	return checkpoint
}

func (w *Watcher) checkpoint(site *tables.Site) work.Checkpoint {
	return work.Checkpoint{Site: site.Key(), SiteID: site.ID, Epoch: w.epoch, Turn: site.Turn, Boots: site.Boots}
}

// endDeadlines returns the plan for a site that has no call to make now. It is idle,
// but for telling the store of each deadline that is over.
func (p sitePlan) endDeadlines(idle plan) plan {
	for _, onController := range []bool{true, false} {
		s := p.record.settlement(onController, idle.call, p.now.steady)
		if s.due {
			return p.review()
		}
		idle.lookAgain = earlier(idle.lookAgain, s.next)
	}
	return idle
}
