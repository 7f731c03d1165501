package explain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// patience is how long a claim is taken to be simply on its way. After that it has a
// blocker, even if all that is known is that its call has not been answered.
const patience = 2 * time.Second

// brief reports whether a wait is within patience. One that began in the future did so
// before the clock stepped back, and nobody knows how long ago.
func (v Viewer) brief(since tables.Time) bool { return time.Duration(v.Now-since).Abs() < patience }

const waitRemedy = "Wait: the watcher goes on by itself."

// progress returns the next call that a claim needs and what is in its way.
func (v Viewer) progress(c *tables.Claim) (structs.Call, *structs.Blocker) {
	switch c.Class() {
	case tables.Mounted:
		return "", v.mountProblem(c)
	case tables.Waiting:
		wait, _ := admission.Start(v.T, c)
		return "", v.Wait(wait, c.Site.Plugin, v.T.Record(c.Node))
	case tables.NeverStarted:
		return "", v.toldToStop(c)
	case tables.Abandoned, tables.Stopping:
		if b := v.release(c); b != nil {
			return "", b
		}
		if c.Mount.Progress == tables.Done {
			return "", v.mountProblem(c)
		}
		return "", v.toldToStop(c)
	case tables.Mounting, tables.Interrupted, tables.Unmounting, tables.Skipped, tables.Unmounted:
	}
	s := work.NewSurvey(v.T, v.T.Site(c.Site))
	task, ok := s.TaskFor(c)
	if !ok || task.Leftover && s.Site.Skipped { // What was skipped holds up no claim.
		return "", v.underWay(s.Site, "", c.Since)
	}
	return task.Call, v.task(s, task, c)
}

// mountProblem explains what the node has found wrong with a claim's mount, if anything.
func (v Viewer) mountProblem(c *tables.Claim) *structs.Blocker {
	if c.Problem == nil {
		return nil
	}
	return &structs.Blocker{
		Obstacle: structs.ObstacleMountProblem, Node: c.Node.ID, Plugin: c.Site.Plugin, Since: c.Problem.Since.Std(), LastError: c.Problem.Text,
		Message: fmt.Sprintf("The mount on node %q has had a problem for %v: %q.", c.Node.ID, v.since(c.Problem.Since), c.Problem.Text),
		Remedy:  fmt.Sprintf("Mend the cause, and replace allocation %q: for its successor the volume is set up anew.", c.Key.Allocation),
	}
}

// toldToStop explains a leaving claim that is not mounted, and now never will be.
func (v Viewer) toldToStop(c *tables.Claim) *structs.Blocker {
	if v.brief(c.Since) {
		return nil
	}
	return &structs.Blocker{
		Obstacle: structs.ObstacleClaim, Claim: c.Key, Node: c.Node.ID, Since: c.EndedAt.Std(),
		Message: fmt.Sprintf("Allocation %q was told to stop %v ago, so its volume is not set up any further.", c.Key.Allocation, v.since(c.EndedAt)),
		Remedy:  "Report that allocation as ended once it has stopped.",
	}
}

func (v Viewer) leftoverBlocker(s *work.Survey) *structs.Blocker {
	site := s.Site
	if at, ok := s.ExpiresAt(); ok && v.T.Unsettled(at, v.Now) {
		return v.settling(site, "detach or unstage", at)
	}
	task, ok := s.LeftoverTask()
	if !ok {
		return v.underWay(site, "", 0)
	}
	if task.Obstacle != structs.ObstacleNodeDown || s.Node.Down() && !site.Skipped {
		return v.task(s, task, nil)
	}
	return &structs.Blocker{
		Obstacle: task.Obstacle, Node: site.Node.ID,
		Message: fmt.Sprintf("The %s on machine %q waits for that machine to be a ready node again.", task.Call, site.ExternalNodeID),
		Remedy: fmt.Sprintf("Nothing else waits for it. If it will never return, delete node %q, incarnation %d, as terminated.",
			site.Node.ID, site.Node.Incarnation),
		Remedies: []structs.Remedy{{
			Action: structs.ActionTerminateNode, Node: site.Node.ID, Incarnation: site.Node.Incarnation, NoDecision: !v.T.Format().ChecksDecisions(),
		}},
	}
}

// task explains why a call is not being made, or does not succeed. c is the claim that
// waits for it, or nil for a leftover.
func (v Viewer) task(s *work.Survey, task work.Task, c *tables.Claim) *structs.Blocker {
	site, kind := s.Site, work.KindOf(task.Call)
	node, plugin, since := site.Node.ID, site.Volume.Plugin, tables.Time(0)
	if task.Node != nil {
		node = task.Node.Ref.ID
	}
	if c != nil {
		since = c.Since
	}
	activity := v.siteActivity(site)

	var b *structs.Blocker
	switch {
	case task.Step.Vouched:
		return v.underWay(site, task.Call, since)
	case activity.State == tables.CallOverdue && task.Obstacle == "":
		b = v.pending(fmt.Sprintf("node %q", node), task.Call, since, activity)
	case task.Obstacle == structs.ObstacleMaintenance:
		return v.maintenance()
	case task.Obstacle == structs.ObstacleCallPending:
		return v.beingFenced(task.Node)
	case task.Obstacle == structs.ObstacleReportedMount && kind.Direction == tables.Down:
		return v.beneathMount(s, s.Hold(task).Finding)
	case task.Obstacle == structs.ObstacleStrayAttachment || task.Obstacle == structs.ObstacleReportedMount:
		return v.held(s.Hold(task).Finding)
	case task.Obstacle == structs.ObstacleMachineReplaced:
		b = v.replaced(s)
	case task.Obstacle == structs.ObstacleNodeDown && c != nil && c.Standing == tables.Past:
		b = v.mayStillWrite(s, c.Key.Allocation)
	case task.Obstacle == structs.ObstacleNodeDown:
		b = v.cannotSetUp(s.Node)
	case task.Obstacle == structs.ObstaclePluginUnhealthy:
		b = &structs.Blocker{Message: fmt.Sprintf("The %s needs plugin %q on node %q, where it is unhealthy or stopped%s.",
			task.Call, plugin, node, problem(task.Node.Instance(plugin).Spec.Problem))}
		v.offerWayAround(b, "Bring the plugin back on that node", s, task, node)
	case task.Obstacle == structs.ObstacleControllerUnhealthy:
		b = v.noController(s.Home(), fmt.Sprintf("The %s for node %q", task.Call, node))
		v.offerWayAround(b, "Bring a controller back", s, task, node)
	case task.Obstacle == structs.ObstacleSettling:
		b = v.settlingAfterRestore()
	case v.T.Unsettled(task.SettleUntil(), v.Now):
		return v.settling(site, string(kind.Opposite), task.SettleUntil())
	case kind.Direction == tables.Down && task.Step.Intent == tables.Up:
		return &structs.Blocker{
			Obstacle: structs.ObstacleSettling, Node: node, Plugin: plugin, Call: task.Call, Remedy: waitRemedy,
			Message: fmt.Sprintf("The %s for node %q has to wait for the answer to the %s.", task.Call, node, kind.Opposite),
		}
	case task.Step.Failure != nil:
		b = v.failing(fmt.Sprintf("The %s for node %q", task.Call, node), task.Step.Failure, task.Due(), activity)
		v.offerWayAround(b, "Mend what the error names", s, task, node)
		if hold := v.T.HoldOn(site.Key().Disk()); hold != nil && task.Call == structs.CallAttach {
			b.Behind = v.held(hold)
		}
	default:
		return v.underWay(site, task.Call, since)
	}
	if task.Obstacle != "" {
		b.Obstacle = task.Obstacle
	}
	if f := task.Step.Failure; f != nil {
		b.LastError, b.Attempts = f.Error, f.Attempts
	}
	b.Node, b.Plugin, b.Call = node, plugin, cmp.Or(b.Call, task.Call)
	return b
}

// offerWayAround sets a blocker's remedy: the mending, or else the operator's way around the call.
func (v Viewer) offerWayAround(b *structs.Blocker, mend string, s *work.Survey, task work.Task, node string) {
	volume := v.volumeOf(s.Site)
	release := structs.Remedy{Action: structs.ActionForceRelease, Volume: volume, Node: node}
	detached := structs.Remedy{Action: structs.ActionForceReleaseDetached, Volume: volume, Node: node}
	switch {
	case task.Call == structs.CallNodeExpand:
		b.Remedy = mend + "."
	case work.Direction(task.Call) == tables.Up:
		b.Remedy = mend + ", or stop the allocation and place it elsewhere."
	case task.Call == structs.CallDetach:
		b.Remedy = mend + fmt.Sprintf(", or detach the volume by hand and force-release it on %q as detached.", node)
		b.Remedies = []structs.Remedy{detached}
	case task.Leftover && (s.Site.Skipped || s.Site.Phase == tables.InUse):
		b.Remedy = mend + fmt.Sprintf(", or clean up by hand and, once nothing uses the volume there, force-release it on %q as detached.", node)
		b.Remedies = []structs.Remedy{detached}
	default:
		b.Remedy = mend + fmt.Sprintf(", or force-release the volume on %q once nothing uses it there (as detached, if you have cleaned up by hand).", node)
		b.Remedies = []structs.Remedy{release, detached}
	}
	// Nobody can vouch for a step that an unanswered call may still do.
	if v.T.Unsettled(task.Step.UpUntil, v.Now) && len(b.Remedies) > 0 {
		b.Remedies = b.Remedies[:len(b.Remedies)-1]
	}
	if !v.canForce(volume, node) {
		b.Remedies = nil
	}
}

// volumeOf returns the name that a site's disk goes by.
func (v Viewer) volumeOf(site *tables.Site) structs.VolumeKey {
	if volume := v.T.VolumeOfDisk(site.Key().Disk()); volume != nil {
		return volume.Spec.Key()
	}
	return site.Volume.Key()
}

// canForce reports whether a force-release would be accepted.
func (v Viewer) canForce(volume structs.VolumeKey, node string) bool {
	if v.T.Volume(volume) == nil && !v.T.Format().ForcesDeregisteredVolumes() {
		return false
	}
	n := v.T.Node(node)
	if n == nil {
		return true
	}
	oldest := v.T.OldestClaims(n.Ref, volume)
	return oldest.Live() == nil || !v.T.MayBeRunning(oldest.Live())
}

func problem(text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf(": %q", text)
}

func (v Viewer) settling(site *tables.Site, call string, until tables.Time) *structs.Blocker {
	until = v.settlesAt(until, v.siteActivity(site))
	return &structs.Blocker{
		Obstacle: structs.ObstacleSettling, Node: site.Node.ID, Plugin: site.Volume.Plugin, NextTry: until.Std(), Remedy: waitRemedy,
		Message: fmt.Sprintf("An unanswered %s for node %q may still take effect, for %v more.", call, site.Node.ID, v.until(until)),
	}
}

func (v Viewer) maintenance() *structs.Blocker {
	m := v.T.Maintenance
	b := &structs.Blocker{
		Obstacle: structs.ObstacleMaintenance, Since: m.At.Std(),
		Message:  fmt.Sprintf("The cluster has been in maintenance for %v, started by %q: %q.", v.since(m.At), m.By, m.Why),
		Remedy:   "End the maintenance once the records match what runs.",
		Remedies: []structs.Remedy{{Action: structs.ActionEndMaintenance}},
	}
	if v.T.MayBeOtherNodes {
		b.Remedy = "End the maintenance once the records match what runs, and vouch that there are no other nodes."
		b.Remedies = []structs.Remedy{{Action: structs.ActionVouchForNodes}}
	}
	return b
}
