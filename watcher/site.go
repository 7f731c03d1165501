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
	w   *Watcher
	t   *tables.Tables
	key key
	now moment
}

func (w *Watcher) planSite(t *tables.Tables, k key, now moment) plan {
	site := t.Site(k.site)
	if site == nil || !site.Unfinished {
		w.forget(k, now)
		w.polls.forget(trackKey(k.site, true), trackKey(k.site, false))
		return plan{}
	}
	p := sitePlan{work.NewSurvey(t, site), w, t, k, now}
	w.watchForFence(t, p.Survey)

	// The store records an intent only in answer to a checkpoint, and only for the
	// task that it picks itself.
	review := p.reviewAt()
	storesChoice, found, _ := p.Next(now.wall)
	if !review.IsZero() && !review.After(now.steady) || found && !storesChoice.Intended() {
		return commitPlan(w.checkpoint(site))
	}

	task, found, due := p.pick()
	if !found {
		return p.endDeadlines(plan{call: task.Call, due: due, lookAgain: review})
	}
	return plan{
		call: task.Call, plugin: site.Volume.Plugin, retry: task.Step.Failure != nil,
		routes: w.siteRoutes(site, task, now), lookAgain: review,
		do: func() structs.Command { return w.callStorage(t, site, task) },
	}
}

func (w *Watcher) checkpoint(site *tables.Site) work.Checkpoint {
	return work.Checkpoint{Site: site.Key(), SiteID: site.ID, Epoch: w.epoch, Turn: site.Turn, Boots: site.Boots}
}

// reviewAt returns when the site needs a checkpoint with no call, or zero.
func (p sitePlan) reviewAt() time.Time {
	// All of the site's own deadlines start to run now, and not one after another
	// as each comes to matter.
	var deadlines time.Time
	for _, d := range siteDeadlines(p.Site) {
		deadlines = later(deadlines, p.deadlineEnds(d))
	}

	at := p.ReviewAt(longAgo)
	_, expires := p.ExpiresAt()
	switch {
	case at == 0:
		return time.Time{}
	case at == longAgo:
		return p.now.steady
	case expires:
		return byBothClocks(deadlines, at, p.now)
	}
	return byBothClocks(p.w.waitEnds(p.key, waitID{kind: policyWait}, at, p.t.Policy.ForceDetachAfter, p.now), at, p.now)
}

// pick is [work.Survey.Next] on the monotonic clock, among the tasks whose intent
// is on record. With none due, it returns the one that will be due first, and when.
func (p sitePlan) pick() (next work.Task, found bool, wake time.Time) {
	for task := range p.Tasks {
		if task.Obstacle != "" || task.AwaitsCheckpoint {
			continue
		}
		due := p.dueAt(task)
		switch {
		case due.After(p.now.steady):
			if !found && (wake.IsZero() || due.Before(wake)) {
				next, wake = task, due
			}
		case !task.Intended():
		case task.Step.Failure == nil:
			return task, true, time.Time{}
		case !found || task.Step.Failure.Index < next.Step.Failure.Index:
			next, found = task, true
		}
	}
	return next, found, wake
}

// dueAt returns the earliest time for a task's call.
func (p sitePlan) dueAt(task work.Task) time.Time {
	due := later(p.deadlineEnds(deadlineBefore(task)),
		p.w.waitEnds(p.key, waitID{kind: backoffWait, call: task.Call, claim: task.Claim}, task.RetryAt(), longestDelay, p.now))
	if !task.Intended() {
		return byBothClocks(due, task.Due(), p.now)
	}
	return due
}
