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

// idle completes the plan of an unfinished site that has no call to make now. It asks whether
// the site's unanswered calls are finished, if a driver can say and the site waits for that.
func (p sitePlan) idle(idle plan) plan {
	_, expires := p.ExpiresAt()
	awaited := map[bool]bool{true: expires, false: expires} // by whether on the controller
	for task := range p.Tasks {
		if task.Obstacle != "" {
			// A call that cannot be made may still be vouched for, once its deadline is over.
			p.seeDeadlines(task.Step, task.Call, task.TargetPath)
		} else if !task.AwaitsCheckpoint && p.record.deadlineOf(opposite(task)).After(p.now.steady) {
			awaited[task.OnController()] = true
		}
	}

	idle = p.endDeadlines(idle)
	for _, q := range []question{p.question(true), p.question(false)} {
		switch {
		case idle.do != nil:
		case q.tracker == nil || q.through == 0 || !awaited[q.onController]:
			*q.poll = poll{}
		case q.poll.next.After(p.now.steady):
			idle.lookAgain = earlier(idle.lookAgain, q.poll.next)
		default:
			idle.routes, idle.do = trackRoutes(p.Site, sideOf(q.onController)), func() structs.Command { return p.ask(q) }
		}
	}
	return idle
}

// question is for a driver that may know whether a site's calls are finished.
type question struct {
	tracker      structs.CallTracker // nil if the driver is none
	onController bool
	through      tables.Time // the latest deadline that a yes would end
	poll         *poll
}

func (p sitePlan) question(onController bool) question {
	q := question{onController: onController, through: p.record.settlement(onController, "", p.now.steady).last}
	if !onController {
		q.tracker, _ = p.w.cfg.NodeDriver.(structs.CallTracker)
		q.poll = &p.record.nodePoll
		return q
	}
	if !work.RemovedControllerMayAct(p.t, p.key.site.Plugin, q.through) {
		q.tracker, _ = p.w.cfg.ControllerDriver.(structs.CallTracker)
	}
	q.poll = &p.record.controllerPoll
	return q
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
	in := invocation{key: key{kind: questionKind, site: site.Key(), name: sideOf(q.onController)}, timeout: trackTimeout}
	finished, _ := invoke(w, in, func(ctx context.Context) (bool, error) { return q.tracker.CallsFinished(ctx, request) })
	q.poll.asked(w.clock.now().steady)
	if !finished {
		return nil
	}
	checkpoint, through := w.checkpoint(site), p.record.settleThrough(q.onController, q.through)
	if q.onController {
		checkpoint.Settled.Controller = through
	} else {
		checkpoint.Settled.Node = through
	}
	return checkpoint
}
