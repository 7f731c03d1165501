package explain

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Wait explains why a claim of a plugin's volume cannot start on a node. It
// returns nil if it can.
func (v Viewer) Wait(wait admission.Wait, plugin string, n *tables.Node) *structs.Blocker {
	switch wait.Obstacle {
	case structs.ObstacleClaim:
		if wait.Claim == nil {
			wait.Claim = work.NewSurvey(v.T, wait.Site).Oldest.Started()
		}
		return v.behindClaim(wait.Claim)
	case structs.ObstacleNodeDown:
		return v.cannotSetUp(n)
	case structs.ObstacleVolumeLimit:
		return v.noSlot(plugin, n)
	case structs.ObstacleLeftover:
		return &structs.Blocker{
			Obstacle: structs.ObstacleLeftover, Node: n.Ref.ID,
			Message: fmt.Sprintf("The machine of node %q is not yet clean of an earlier use of this disk.", n.Ref.ID),
			Remedy:  "The watcher is cleaning it up.",
			Behind:  v.leftoverBlocker(work.NewSurvey(v.T, wait.Site)),
		}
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
		b.Message = fmt.Sprintf("The volume is still used by %s, which was told to stop %v ago.", who, v.since(other.Ended))
		b.Remedy = "Report that allocation as ended once it has stopped."
	default:
		b.Message = fmt.Sprintf("The volume is used on the same machine by %s, under another node ID or external node ID.", who)
		b.Remedy = "End that allocation."
	}
	b.Behind = v.release(other)
	return b
}

// release explains what keeps a started claim from going away.
func (v Viewer) release(c *tables.Claim) *structs.Blocker {
	if c.Standing == tables.Past {
		_, b := v.progress(c)
		return b
	}
	if n := v.T.Record(c.Node); n.Down() {
		return v.mayStillWrite(work.NewSurvey(v.T, v.T.Site(c.Site)), c.Key.Allocation)
	}
	return nil
}

// noSlot points at an attachment on its way out, which admission ensures there
// is unless the limit was lowered or another record of the machine holds some.
func (v Viewer) noSlot(plugin string, n *tables.Node) *structs.Blocker {
	b := &structs.Blocker{
		Obstacle: structs.ObstacleVolumeLimit, Node: n.Ref.ID,
		Message: fmt.Sprintf("Node %q has no free slot: plugin %q allows it %d volumes.",
			n.Ref.ID, plugin, n.Instance(plugin).Spec.MaxVolumes),
		Remedy: "End an allocation that uses one, or raise the limit.",
	}
	for _, site := range v.T.SitesAround(n) {
		if s := work.NewSurvey(v.T, site); site.Attached() && site.Volume.Plugin == plugin && !s.Wanted() {
			c := s.Oldest.Started()
			b.Claim, b.Behind = c.Key, v.release(c)
			b.Remedy = fmt.Sprintf("One comes free when volume %q is released from allocation %q.", c.Key.Volume, c.Key.Allocation)
			break
		}
	}
	return b
}
