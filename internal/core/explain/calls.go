package explain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// The log says which call is intended. Whether it is being made, or stands in a queue, only
// the leader's watcher knows, so the explanations in this file are more exact on the leader.

func (v Viewer) activity() tables.Activity {
	if v.T.Notifier == nil {
		return nil
	}
	return v.T.Notifier.Activity()
}

func (v Viewer) siteActivity(site *tables.Site) tables.CallActivity {
	if a := v.activity(); a != nil {
		return a.AtSite(site.Key())
	}
	return tables.CallActivity{}
}

func (v Viewer) resourceActivity(r *tables.Resource) tables.CallActivity {
	if a := v.activity(); a != nil {
		return a.AtResource(r.Key)
	}
	return tables.CallActivity{}
}

// underWay explains a site whose next call, if it needs one, has nothing against it.
func (v Viewer) underWay(site *tables.Site, call structs.Call, since tables.Time) *structs.Blocker {
	if v.T.Maintenance != nil {
		return v.maintenance()
	}
	b := v.pending(fmt.Sprintf("node %q", site.Node.ID), call, since, v.siteActivity(site))
	if b != nil {
		b.Node, b.Plugin = site.Node.ID, site.Volume.Plugin
	}
	return b
}

// pending explains a call that is due and has no answer yet. It returns nil if nothing more
// is known, and the wait, which began at since if that is not zero, has been brief.
func (v Viewer) pending(where string, call structs.Call, since tables.Time, a tables.CallActivity) *structs.Blocker {
	b := &structs.Blocker{Obstacle: structs.ObstacleCallPending, Call: cmp.Or(a.Call, call), Since: cmp.Or(a.Since, since).Std(), Remedy: waitRemedy}
	subject := fmt.Sprintf("The %s for %s", cmp.Or(b.Call, "next step"), where)
	switch a.State {
	case tables.CallRunning:
		b.Message = fmt.Sprintf("%s has been under way for %v.", subject, v.since(a.Since))
		b.Remedy = "Wait: it is tried again if it times out. If it keeps doing so, look at the plugin."
	case tables.CallOverdue:
		b.Message = fmt.Sprintf("%s is past its deadline, and has been running for %v: the driver ignores its context.", subject, v.since(a.Since))
		b.Remedy = "Nothing else is done there until it returns. Mend the driver, or restart the server that made the call."
	case tables.CallQueued:
		b.Message = fmt.Sprintf("%s has waited %v for other calls to that node or plugin to end.", subject, v.since(a.Since))
	case tables.CallDelayed:
		b.Message, b.NextTry = fmt.Sprintf("%s has its turn in %v.", subject, v.until(a.NextTry)), a.NextTry.Std()
	case tables.NoCall:
		if v.T.Epoch == 0 && since != 0 && !v.brief(since) {
			b.Message = subject + " is not being made, because no watcher runs: this cluster has never had one."
			b.Remedy = "Have the leader run it: give the guest its Raft, or call Guest.Lead."
			break
		}
		if since == 0 || v.brief(since) {
			return nil
		}
		b.Message = fmt.Sprintf("%s is under way, or waits for its turn on the leader; the wait began %v ago.", subject, v.since(since))
	}
	return b
}

// failing explains a call that has failed, and is due again at some time.
func (v Viewer) failing(subject string, f *tables.Failure, due tables.Time, a tables.CallActivity) *structs.Blocker {
	next := max(due, v.Now)
	then := fmt.Sprintf("the next try is in %v", v.until(next))
	switch a.State {
	case tables.CallDelayed:
		next = max(a.NextTry, v.Now)
		then = fmt.Sprintf("the next try is in %v", v.until(next))
	case tables.CallQueued:
		next, then = v.Now, "the next try waits for other calls to end"
	case tables.CallRunning, tables.CallOverdue:
		next, then = v.Now, fmt.Sprintf("the %s has been under way for %v", a.Call, v.since(a.Since))
	case tables.NoCall:
	}
	return &structs.Blocker{
		Obstacle: structs.ObstacleCallFailing, Since: f.Since.Std(), NextTry: next.Std(), LastError: f.Error, Attempts: f.Attempts,
		Message: fmt.Sprintf("%s has failed %s in %v, last with %q; %s.", subject, times(f.Attempts), v.since(f.Since), f.Error, then),
	}
}

func (v Viewer) since(t tables.Time) time.Duration { return rounded(v.Now - t) }
func (v Viewer) until(t tables.Time) time.Duration { return rounded(t - v.Now) }

func rounded(nanoseconds tables.Time) time.Duration {
	return time.Duration(max(nanoseconds, 0)).Round(time.Second)
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times", n)
}

// settlesAt returns when a deadline will be over. Its date is only an estimate: the watcher decides.
func (v Viewer) settlesAt(date tables.Time, a tables.CallActivity) tables.Time {
	if a.State == tables.CallDelayed {
		date = a.NextTry
	}
	return max(date, v.Now)
}

func (v Viewer) settlingAfterRestore() *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleSettling, Remedy: waitRemedy,
		Message: fmt.Sprintf("A call from before the restore may still take effect. No call begins until one leader has waited %v for that.",
			max(v.T.RestoreSettleTime, v.T.LongestSettleTime())),
	}
}
