package watcher

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// deadline says until when an unanswered call may still land. Zero means that
// there is no such call on record.
type deadline struct {
	call  structs.Call
	path  string // the target path, for a mount or an unmount
	until tables.Time
}

func (d deadline) id() waitID { return waitID{kind: deadlineWait, call: d.call, path: d.path} }

func (d deadline) onController() bool { return work.KindOf(d.call).OnController }

// siteDeadlines returns those of a site's own steps.
func siteDeadlines(site *tables.Site) [4]deadline {
	return [...]deadline{
		{call: structs.CallAttach, until: site.Attach.UpUntil},
		{call: structs.CallDetach, until: site.Attach.DownUntil},
		{call: structs.CallStage, until: site.Stage.UpUntil},
		{call: structs.CallUnstage, until: site.Stage.DownUntil},
	}
}

// deadlineBefore returns the deadline that a task has to wait out.
func deadlineBefore(task work.Task) deadline {
	d := deadline{work.KindOf(task.Call).Opposite, task.TargetPath, task.Step.DownUntil}
	if work.Direction(task.Call) == tables.Down {
		d.until = task.Step.UpUntil
	}
	return d
}

// deadlineEnds returns when a deadline is over by the monotonic clock. That is no
// more than the settle time after this watcher learnt of it or took over, whatever
// the clock that wrote it said.
func (p sitePlan) deadlineEnds(d deadline) time.Time {
	return p.w.waits.ends(p.key, d.id(), d.until, func() time.Time {
		settle := p.t.SettleTimeOf(p.key.site.Plugin)
		seenAt := func(m moment) time.Time { return m.steadyAt(min(d.until, m.wall.Add(settle))) }

		// A site is marked as used whenever a deadline upward is written there.
		inherited := work.Direction(d.call) == tables.Up && p.Site.UsedIndex <= p.t.EpochIndex
		if inherited {
			return seenAt(p.w.tookOver)
		}
		return later(seenAt(p.w.tookOver), seenAt(p.now))
	})
}

// inheritDeadlines guards against this leader's clock being ahead of the last
// one's, which wrote its last entry at lastEntry.
//
// A deadline that the last leader was waiting out would have led to another entry
// had it ended in that leader's time. If it seems to be over now, then either
// nobody led for that long, or the clocks differ. So what was left of it at the
// last entry is waited out again.
func (w *Watcher) inheritDeadlines(t *tables.Tables, lastEntry tables.Time) {
	for site := range t.Unfinished().All {
		waitAgain := func(d deadline) {
			if lastEntry < d.until && d.until < w.tookOver.wall {
				left := min(time.Duration(d.until-lastEntry), t.SettleTimeOf(site.Volume.Plugin))
				w.waits.extend(siteKey(site.Key()), d.id(), w.tookOver.steady.Add(left))
			}
		}
		s := work.NewSurvey(t, site)
		if _, expires := s.ExpiresAt(); expires {
			for _, d := range siteDeadlines(site) {
				waitAgain(d)
			}
		}
		for task := range s.Tasks {
			if task.Obstacle == "" && task.Step.Intent == tables.Idle {
				waitAgain(deadlineBefore(task))
			}
		}
	}
}
