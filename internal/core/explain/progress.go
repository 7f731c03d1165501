package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// progress returns the next call that a claim needs and what is in its way.
func (v Viewer) progress(c *tables.Claim) (structs.Call, *structs.Blocker) {
	switch c.Class() {
	case tables.Mounted, tables.NeverStarted:
		return "", nil
	case tables.Waiting:
		wait, _ := admission.Start(v.T, c)
		return "", v.Wait(wait, c.Site.Plugin, v.T.Record(c.Node))
	case tables.Abandoned, tables.Stopping:
		return "", v.release(c)
	}
	s := work.NewSurvey(v.T, v.T.Site(c.Site))
	task, ok := nextTask(s, c)
	if !ok {
		return "", nil
	}
	return task.Call, v.task(s, task, c.Key.Allocation)
}

// nextTask returns the call that a starting or past claim waits for, if any.
func nextTask(s *work.Survey, c *tables.Claim) (work.Task, bool) {
	site := s.Site
	switch class := c.Class(); {
	case class == tables.Mounting && site.Mountable():
		return s.ClaimTask(structs.CallMount, c), true
	case class == tables.Mounting:
		return s.SiteTask(site.Next()), true
	case class <= tables.Unmounting:
		return s.ClaimTask(structs.CallUnmount, c), true
	case s.Detachable():
		return s.SiteTask(structs.CallDetach), site.Attach.MayExist()
	case len(site.Mounts) > 0:
		own := slices.IndexFunc(site.Mounts, func(m tables.LeftMount) bool { return m.Claim == c.Key })
		return s.LeftoverTask(site.Mounts[max(own, 0)]), true
	}
	return s.SiteTask(structs.CallUnstage), site.Stage.MayExist()
}

func (v Viewer) leftoverBlocker(s *work.Survey) *structs.Blocker {
	site := s.Site
	if at, ok := s.ExpiresAt(); ok && at > v.Now {
		return v.settling(site, "detach or unstage", at)
	}
	if site.NodeClean() {
		return nil
	}
	task := s.SiteTask(structs.CallUnstage)
	if len(site.Mounts) > 0 {
		task = s.LeftoverTask(site.Mounts[0])
	}
	if task.Obstacle == structs.ObstacleNodeDown {
		return &structs.Blocker{
			Obstacle: task.Obstacle, Node: site.Node.ID,
			Message: fmt.Sprintf("The %s on machine %q waits for that machine to be a ready node again.", task.Call, site.ExternalNodeID),
			Remedy: fmt.Sprintf("Nothing else waits for it. If it will never return, delete node %q, incarnation %d, as terminated.",
				site.Node.ID, site.Node.Incarnation),
		}
	}
	return v.task(s, task, "")
}

// task explains why a call is not being made, or does not succeed.
func (v Viewer) task(s *work.Survey, task work.Task, allocation string) *structs.Blocker {
	site, down := s.Site, work.Direction(task.Call) == tables.Down
	node := site.Node.ID
	if task.Node != nil {
		node = task.Node.Ref.ID
	}
	var b *structs.Blocker
	switch {
	case task.Step.Vouched:
		return nil
	case task.Obstacle == structs.ObstacleNodeDown && down:
		b = v.mayStillWrite(s, allocation)
	case task.Obstacle == structs.ObstacleNodeDown:
		b = v.cannotSetUp(s.Node)
	case task.Obstacle == structs.ObstaclePluginUnhealthy:
		b = &structs.Blocker{
			Message: fmt.Sprintf("The %s needs plugin %q on node %q, where it is unhealthy or stopped.", task.Call, site.Volume.Plugin, node),
			Remedy:  "Bring the plugin back on that node" + orForce(task.Call, node),
		}
	case task.Obstacle == structs.ObstacleControllerUnhealthy:
		b = &structs.Blocker{
			Message: fmt.Sprintf("The %s for node %q needs a healthy controller of plugin %q, and there is none.", task.Call, node, site.Volume.Plugin),
			Remedy:  "Bring a controller back" + orForce(task.Call, node),
		}
	case task.SettleUntil() > v.Now:
		return v.settling(site, string(opposite[task.Call]), task.SettleUntil())
	case down && task.Step.Intent == tables.Up:
		return &structs.Blocker{
			Obstacle: structs.ObstacleSettling, Node: node,
			Message: fmt.Sprintf("The %s for node %q has to wait for the answer to the %s.", task.Call, node, opposite[task.Call]),
			Remedy:  "Wait: the watcher goes on by itself.",
		}
	case task.Step.Failure != nil:
		b = v.failing(task, node)
	default:
		return nil
	}
	if task.Obstacle != "" {
		b.Obstacle = task.Obstacle
	}
	if f := task.Step.Failure; f != nil {
		b.LastError, b.Attempts = f.Error, f.Attempts
	}
	b.Node = node
	return b
}

var opposite = map[structs.Call]structs.Call{
	structs.CallUnmount: structs.CallMount,
	structs.CallUnstage: structs.CallStage,
	structs.CallDetach:  structs.CallAttach,
}

// orForce ends a remedy with the operator's way around a call.
func orForce(call structs.Call, node string) string {
	switch call {
	case structs.CallUnmount, structs.CallUnstage:
		return fmt.Sprintf(", or force-release the volume on %q once nothing uses it there (as detached, if you have cleaned up by hand).", node)
	case structs.CallDetach:
		return fmt.Sprintf(", or detach the volume by hand and force-release it on %q as detached.", node)
	}
	return ", or stop the allocation and place it elsewhere."
}

func (v Viewer) failing(task work.Task, node string) *structs.Blocker {
	f, next := task.Step.Failure, max(task.Due(), v.Now)
	return &structs.Blocker{
		Obstacle: structs.ObstacleCallFailing, Since: f.Since.Std(), NextTry: next.Std(),
		Message: fmt.Sprintf("The %s for node %q has failed %s in %v, last with %q; the next try is in %v.",
			task.Call, node, times(f.Attempts), v.since(f.Since), f.Error, v.until(next)),
		Remedy: "Mend what the error names" + orForce(task.Call, node),
	}
}

func (v Viewer) settling(site *tables.Site, call string, until tables.Time) *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleSettling, Node: site.Node.ID, NextTry: until.Std(),
		Message: fmt.Sprintf("An unanswered %s for node %q may still take effect, for %v more.", call, site.Node.ID, v.until(until)),
		Remedy:  "Wait: the watcher goes on by itself.",
	}
}

func (v Viewer) cannotSetUp(n *tables.Node) *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleNodeDown, Node: n.Ref.ID, Since: n.Since.Std(),
		Message: fmt.Sprintf("Node %q has been down for %v.", n.Ref.ID, v.since(n.Since)),
		Remedy:  "Bring the node back, or end the allocation and place it elsewhere.",
	}
}

// mayStillWrite explains the one wait that time alone never ends.
func (v Viewer) mayStillWrite(s *work.Survey, allocation string) *structs.Blocker {
	id, n := s.Site.Node.ID, s.Node
	b := &structs.Blocker{
		Obstacle: structs.ObstacleNodeDown, Node: id,
		Message: fmt.Sprintf("Node %q is gone, and allocation %q may still be writing.", id, allocation),
		Remedy:  fmt.Sprintf("Fence the node, or force-release the volume on %q once you know that the machine is off.", id),
	}
	if n == nil {
		return b
	}
	b.Since = n.Since.Std()
	b.Message = fmt.Sprintf("Node %q has been down for %v, and allocation %q may still be writing.", id, v.since(n.Since), allocation)
	if other := work.Rejoined(v.T, n); other != nil {
		b.Message += fmt.Sprintf(" Its machine is now node %q, so no fencer is called.", other.Ref.ID)
		b.Remedy = fmt.Sprintf("Once you know that the allocation has stopped there, force-release the volume on %q.", id)
	}
	if f := n.FenceFailure; f != nil {
		b.LastError, b.Attempts = f.Error, f.Attempts
		b.Message += fmt.Sprintf(" Fencing has failed %s, last with %q.", times(f.Attempts), f.Error)
	}
	if at := work.Earliest(work.FenceAt(v.T, n), s.ForceDetachAt()); at != 0 {
		b.NextTry = max(at, v.Now).Std()
		b.Message += fmt.Sprintf(" The policy steps in after %v more.", v.until(at))
	}
	return b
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
