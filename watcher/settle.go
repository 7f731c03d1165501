package watcher

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher/internal/queue"
)

// trackTimeout is short, since the site makes no other call meanwhile.
const trackTimeout = 10 * time.Second

// awaited returns the deadlines that are all that keeps the site from a call, or
// from being forgotten.
func (p sitePlan) awaited() []deadline {
	var all []deadline
	if _, expires := p.ExpiresAt(); expires {
		own := siteDeadlines(p.Site)
		all = own[:]
	}
	for task := range p.Tasks {
		if task.Obstacle == "" && !task.AwaitsCheckpoint {
			all = append(all, deadlineBefore(task))
		}
	}
	return all
}

// endDeadlines returns the plan for a site that has no call to make. It is idle,
// unless a deadline can be ended before the wall clock would end it.
func (p sitePlan) endDeadlines(idle plan) plan {
	var over, open work.Settled
	for _, d := range p.awaited() {
		switch {
		case p.deadlineEnds(d).After(p.now.steady):
			include(&open, d.onController(), d.until)
		case d.until > p.now.wall:
			include(&over, d.onController(), d.until)
		}
	}
	// A call that cannot be made may still be vouched for, once its deadline is over.
	for task := range p.Tasks {
		d := deadlineBefore(task)
		if task.Obstacle == "" || d.until <= p.now.wall {
			continue
		}
		if ends := p.deadlineEnds(d); ends.After(p.now.steady) {
			idle.lookAgain = earlier(idle.lookAgain, ends)
		} else {
			include(&over, d.onController(), d.until)
		}
	}
	if over != (work.Settled{}) {
		checkpoint := p.w.checkpoint(p.Site)
		checkpoint.Settled = over
		return commitPlan(checkpoint)
	}

	for _, q := range []question{
		p.question(p.w.cfg.ControllerDriver, true, open.Controller),
		p.question(p.w.cfg.NodeDriver, false, open.Node),
	} {
		if q.tracker == nil || q.until == 0 {
			p.w.polls.forget(q.key)
			continue
		}
		if next := p.w.polls.next(q.key); next.After(p.now.steady) {
			idle.lookAgain = earlier(idle.lookAgain, next)
			continue
		}
		idle.routes, idle.do = trackRoutes(p.Site, q.key.name), func() structs.Command { return p.ask(q) }
		break
	}
	return idle
}

// include makes s cover a deadline.
func include(s *work.Settled, onController bool, until tables.Time) {
	if onController {
		s.Controller = max(s.Controller, until)
	} else {
		s.Node = max(s.Node, until)
	}
}

// question is for a driver that may know whether a site's calls are finished.
type question struct {
	tracker      structs.CallTracker // nil if the driver is none
	onController bool
	until        tables.Time // the latest deadline that a yes would end

	// key is not the site's, so that a tracker that never returns does not block that.
	key key
}

func (p sitePlan) question(driver any, onController bool, until tables.Time) question {
	tracker, _ := driver.(structs.CallTracker)
	if onController && work.RemovedControllerMayAct(p.t, p.key.site.Plugin, until) {
		tracker = nil
	}
	return question{tracker, onController, until, trackKey(p.key.site, onController)}
}

func trackKey(site tables.SiteKey, onController bool) key {
	return key{kind: trackKind, site: site, name: sideOf(onController)}
}

func trackRoutes(site *tables.Site, side string) []queue.Route {
	plugin := site.Volume.Plugin
	return []queue.Route{{
		{Kind: "questions about a machine", Side: side, Plugin: plugin, Name: site.ExternalNodeID, Width: questionsPerMachine},
		{Kind: "questions", Side: side, Plugin: plugin, Width: questionsPerPlugin},
	}}
}

// ask returns the checkpoint that ends the deadlines, or nil. An error counts as a no.
func (p sitePlan) ask(q question) structs.Command {
	w, site := p.w, p.Site
	request := structs.TrackRequest{
		Plugin: site.Volume.Plugin, ExternalID: site.Volume.ExternalID, ExternalNodeID: site.ExternalNodeID,
		Node: site.Node.ID, Epoch: p.t.EpochIndex, OnController: q.onController,
	}
	finished, _ := invoke(w, invocation{key: q.key, timeout: trackTimeout}, func(ctx context.Context) (bool, error) {
		return q.tracker.CallsFinished(ctx, request)
	})
	w.polls.asked(q.key, w.clock.now().steady)
	if !finished {
		return nil
	}
	w.waits.drop(p.key, func(id waitID) bool {
		return id.kind == deadlineWait && work.KindOf(id.call).OnController == q.onController
	})
	checkpoint := w.checkpoint(site)
	include(&checkpoint.Settled, q.onController, q.until)
	return checkpoint
}
