package explain

import (
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// fencing is what the policy will do about a node. Working it out reads all of the
// node's sites, so a viewer does that once for all claims of the node.
type fencing struct {
	next     work.Fence
	rejoined *tables.Node
}

func (v Viewer) fencingOf(n *tables.Node) fencing {
	f, known := v.fencings[n]
	if !known {
		f = fencing{next: work.NextFence(v.T, n), rejoined: work.Rejoined(v.T, n)}
	}
	if v.fencings != nil {
		v.fencings[n] = f
	}
	return f
}

// downFor says for how long a node has been down. A state that is explained as of its
// last entry may be much older than that suggests, so it then says when that was.
func (v Viewer) downFor(n *tables.Node) string {
	status := "down"
	if n.Silent {
		status = "silent"
	}
	text := fmt.Sprintf("Node %q has been %s for %v", n.Ref.ID, status, v.since(n.Since))
	if v.AsOfLastEntry {
		text += fmt.Sprintf(" as of the last entry, at %s", v.Now.Std().Format(time.RFC3339))
	}
	return text
}

func (v Viewer) cannotSetUp(n *tables.Node) *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleNodeDown, Node: n.Ref.ID, Since: n.Since.Std(),
		Message: v.downFor(n) + ".",
		Remedy:  "Bring the node back, or end the allocation and place it elsewhere.",
	}
}

// mayStillWrite explains the one wait that time alone never ends.
func (v Viewer) mayStillWrite(s *work.Survey, allocation string) *structs.Blocker {
	id, n := s.Site.Node.ID, s.Node
	release := structs.Remedy{Action: structs.ActionForceRelease, Volume: s.Site.Volume.Key(), Node: id}
	b := &structs.Blocker{
		Obstacle: structs.ObstacleNodeDown, Node: id,
		Message: fmt.Sprintf("Node %q is gone, and allocation %q may still be writing.", id, allocation),
		Remedy:  fmt.Sprintf("Fence the node, or force-release the volume on %q once you know that the machine is off.", id),
	}
	if n == nil {
		return b
	}
	b.Since, b.Remedies = n.Since.Std(), []structs.Remedy{{Action: structs.ActionFence, Node: id}, release}
	b.Message = fmt.Sprintf("%s, and allocation %q may still be writing.", v.downFor(n), allocation)
	if allocation == "" {
		b.Message = v.downFor(n) + ", and has the disk staged."
	}
	if other := v.fencingOf(n).rejoined; other != nil {
		b.Message += fmt.Sprintf(" Its machine is now node %q, so no fencer is called.", other.Ref.ID)
		b.Remedy = fmt.Sprintf("Once you know that the allocation has stopped there, force-release the volume on %q.", id)
		b.Remedies = []structs.Remedy{release}
	}
	v.addPolicy(b, s, "")
	return b
}

// replaced explains a site on a machine whose node ID another has taken.
func (v Viewer) replaced(s *work.Survey) *structs.Blocker {
	id, machine := s.Site.Node.ID, s.Site.ExternalNodeID
	b := &structs.Blocker{
		Obstacle: structs.ObstacleMachineReplaced, Node: id, Since: s.Node.ChangedAt.Std(),
		Message: fmt.Sprintf("Node %q is now machine %q. The volume is on machine %q, which had that ID before, and may still be writing.",
			id, s.Node.Instance(s.Site.Volume.Plugin).Spec.ExternalNodeID, machine),
		Remedy: fmt.Sprintf("Once you know that machine %q is off, fence it or state that it is terminated, or force-release the volume on %q.", machine, id),
		Remedies: []structs.Remedy{
			{Action: structs.ActionFenceMachine, Node: id, ExternalNodeID: machine},
			{Action: structs.ActionForceRelease, Volume: s.Site.Volume.Key(), Node: id},
			{Action: structs.ActionTerminateMachine, Node: id, ExternalNodeID: machine},
		},
	}
	if s.Node.Instance(s.Site.Volume.Plugin).Spec.ExternalNodeID == machine {
		b.Message = fmt.Sprintf("Another machine has taken the name of node %q, and its external ID %q too. "+
			"The volume is on the earlier one, which may still be writing.", id, machine)
		b.Remedy = fmt.Sprintf("Stop the newcomer and bring the earlier machine back. Or, once you know that the earlier one is off, "+
			"fence machine %q or state that it is terminated, which leaves the newcomer alone.", machine)
	}
	v.addPolicy(b, s, machine)
	return b
}

// addPolicy says what the policy has done about a silent machine, and will do. machine is
// empty for the node's present one.
func (v Viewer) addPolicy(b *structs.Blocker, s *work.Survey, machine string) {
	if f := s.Node.FenceFailure; f != nil {
		b.LastError, b.Attempts = f.Error, f.Attempts
		b.Message += fmt.Sprintf(" Fencing has failed %s, last with %q.", times(f.Attempts), f.Error)
	}
	if call := s.Node.Fence; call != nil && call.ID != 0 && call.ExternalNodeID == machine {
		b.Message += " The fencer is being called."
		return
	}
	if s.Node.Silent && machine == "" {
		b.Message += " The fault may not be the node's, so nothing fences it by itself."
		return
	}
	at := s.ForceDetachAt()
	if next := v.fencingOf(s.Node).next; next.ExternalNodeID == machine && next.Until != 0 && (at == 0 || next.Until < at) {
		at = next.Until
	}
	if at != 0 {
		b.NextTry = max(at, v.Now).Std()
		b.Message += fmt.Sprintf(" The policy steps in after %v more.", v.until(at))
	}
}

func (v Viewer) beingFenced(n *tables.Node) *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleCallPending, Call: structs.CallFence, Node: n.Ref.ID,
		Since: n.Fence.Since.Std(), NextTry: n.Fence.Until.Std(), Remedy: waitRemedy,
		Message: fmt.Sprintf("Node %q is back, but a call to fence it may still take effect, so nothing starts there.", n.Ref.ID),
	}
}
