package explain

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Wait explains why a claim of a plugin's volume cannot start on a node. It
// returns nil if it can.
func (v Viewer) Wait(wait admission.Wait, plugin string, n *tables.Node) *structs.Blocker {
	switch wait.Obstacle {
	case structs.ObstacleMaintenance:
		return v.maintenance()
	case structs.ObstacleProvisioning:
		if wait.Rollback != nil {
			return v.rollback(wait.Rollback)
		}
		return v.provisioning(wait.Resource, wait.Unreachable, n)
	case structs.ObstacleClaim:
		if wait.Claim == nil {
			wait.Claim = work.NewSurvey(v.T, wait.Site).Oldest.Started()
		}
		return v.behindClaim(wait.Claim)
	case structs.ObstacleStrayAttachment, structs.ObstacleReportedMount:
		return v.held(wait.Finding)
	case structs.ObstacleNodeDown:
		return v.cannotSetUp(n)
	case structs.ObstacleCallPending:
		return v.beingFenced(n)
	case structs.ObstacleVolumeLimit:
		return v.noSlot(plugin, n)
	case structs.ObstacleLeftover:
		return &structs.Blocker{
			Obstacle: structs.ObstacleLeftover, Node: n.Ref.ID,
			Message: fmt.Sprintf("The machine of node %q is not yet clean of an earlier use of this disk.", n.Ref.ID),
			Remedy:  "The watcher is cleaning it up.",
			Behind:  v.leftoverBlocker(work.NewSurvey(v.T, wait.Site)),
		}
	case structs.ObstaclePluginUnhealthy, structs.ObstacleControllerUnhealthy, structs.ObstacleCallFailing,
		structs.ObstacleSettling, structs.ObstacleHomeUnknown, structs.ObstacleMountProblem, structs.ObstacleEarlierDisk, structs.ObstacleMachineReplaced:
		// These are in the way of calls, and never of a start.
	}
	return nil
}

func (v Viewer) behindClaim(other *tables.Claim) *structs.Blocker {
	b := &structs.Blocker{Obstacle: structs.ObstacleClaim, Claim: other.Key, Node: other.Node.ID, Since: other.Since.Std()}
	who := fmt.Sprintf("allocation %q on node %q", other.Key.Allocation, other.Node.ID)
	switch other.Standing {
	case tables.Past:
		b.Message = fmt.Sprintf("The past claim of %s has to be released first.", who)
		b.Remedy = "The watcher is releasing it."
	case tables.Leaving:
		b.Message = fmt.Sprintf("The volume is still used by %s, which was told to stop %v ago.", who, v.since(other.EndedAt))
		b.Remedy = "Report that allocation as ended once it has stopped."
	case tables.Holder:
		b.Message = fmt.Sprintf("The volume is used on the same machine by %s, under another node ID or external node ID.", who)
		b.Remedy = "End that allocation."
		if site := v.T.Site(other.Site); v.T.Record(site.Node).Replaces(site) {
			b.Message = fmt.Sprintf("The volume is used by %s, on an earlier machine.", who)
		}
		if v.T.Site(other.Site).Phase != tables.InUse {
			b.Message, b.Remedy = fmt.Sprintf("The attachment of %s is being rebuilt.", who), waitRemedy
		}
	}
	b.Behind = v.release(other)
	return b
}

// release explains what keeps a started claim from going away.
func (v Viewer) release(c *tables.Claim) *structs.Blocker {
	s := work.NewSurvey(v.T, v.T.Site(c.Site))
	switch {
	case c.Standing == tables.Past || c.Standing == tables.Holder && s.Site.Phase != tables.InUse:
		_, b := v.progress(c)
		return b
	case s.Replaced():
		return v.replaced(s)
	case s.Node.Down():
		return v.mayStillWrite(s, c.Key.Allocation)
	}
	return nil
}

// noSlot points at an attachment on its way out, which admission ensures there
// is unless the limit was lowered or another record of the machine has some.
func (v Viewer) noSlot(plugin string, n *tables.Node) *structs.Blocker {
	at := tables.NodePlugin{Node: n.Ref, Plugin: plugin}
	leaving, known := v.leaving[at]
	if !known {
		leaving = v.sitesLeaving(plugin, n)
	}
	if v.leaving != nil {
		v.leaving[at] = leaving
	}
	instance := n.Instance(plugin)
	b := &structs.Blocker{
		Obstacle: structs.ObstacleVolumeLimit, Node: n.Ref.ID,
		Message: fmt.Sprintf("Node %q has no free slot: plugin %q allows it %d volumes.", n.Ref.ID, plugin, instance.Spec.MaxVolumes),
		Remedy:  "End an allocation that uses one, or raise the limit.",
	}
	// After the limit was lowered, what is on its way out may not be enough.
	if staying := instance.Attached - len(leaving); staying >= instance.Spec.MaxVolumes {
		b.Message += fmt.Sprintf(" Its allocations go on using %d.", staying)
		return b
	}
	if len(leaving) == 0 {
		return b // the other volumes of the same placement would take the rest
	}
	s := work.NewSurvey(v.T, leaving[0])
	if c := s.Oldest.Started(); c != nil {
		b.Claim, b.Behind = c.Key, v.release(c)
		b.Remedy = fmt.Sprintf("One comes free when volume %q is released from allocation %q.", c.Key.Volume, c.Key.Allocation)
	} else {
		b.Behind = v.leftoverBlocker(s)
	}
	return b
}

// sitesLeaving returns the attachments on a node's machine that no holder there wants.
func (v Viewer) sitesLeaving(plugin string, n *tables.Node) []*tables.Site {
	return slices.DeleteFunc(v.T.SitesAround(n), func(site *tables.Site) bool {
		s := work.NewSurvey(v.T, site)
		return !site.Attached() || site.Volume.Plugin != plugin || s.Wanted() && !s.Replaced()
	})
}
