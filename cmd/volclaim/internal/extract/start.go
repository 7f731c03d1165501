package extract

import (
	"cmp"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// setUp takes the simulated cluster to a state whose history is not known, by a short
// history of its own. All is healthy at first, so that every claim is admitted.
func (s *script) setUp(snap *state.Snapshot) {
	s.now = snap.Time()
	s.mirrorFormat(snap)
	s.mirrorPolicy(structs.Policy{SettleTime: snap.Policy().SettleTime})
	for _, key := range slices.Backward(s.volumes) {
		s.register(snap, key)
	}
	claims := claimsOf(snap, s.volumes...)
	for _, l := range leftoversOf(snap, s.volumes...) {
		reported := slices.ContainsFunc(reportedMountsOf(snap, l.Volume), func(f *tables.Finding) bool { return f.ExternalNodeID == l.ExternalNodeID })
		if !reported && !slices.ContainsFunc(claims, func(c structs.ClaimView) bool { return c.Volume == l.Volume && c.ExternalNodeID == l.ExternalNodeID }) {
			s.leaveOver(snap, l)
		}
	}

	// The claims that have started come first, while none of them has ended. Those that
	// are still starting come last among them, so that no turn of the watcher mounts them.
	started := slices.DeleteFunc(slices.Clone(claims), func(c structs.ClaimView) bool { return c.State == structs.ClaimWaiting })
	var settling, starting []structs.ClaimView
	for _, c := range started {
		s.readyNode(snap, tables.Of(snap).Claim(c.ClaimKey).Node, c.ExternalNodeID)
		switch {
		case c.State == structs.ClaimStarting:
			starting = append(starting, c)
		case c.Blocker != nil && c.Blocker.Obstacle == structs.ObstacleSettling:
			settling = append(settling, c)
		default:
			s.claim(snap, c, true)
		}
	}
	for _, c := range settling {
		s.claim(snap, c, false)
		s.fail(fault{call{work.KindOf(c.Step).Opposite, c.Volume, c.Node}, timedOut, 1})
	}
	if len(settling) > 0 {
		s.say("run")
	}
	for _, c := range starting {
		s.claim(snap, c, false)
	}

	s.mirrorAllocations(snap)
	for _, c := range started {
		if c.State == structs.ClaimPast {
			s.takeAway(snap, c)
		}
	}

	// Each claim goes on as far as the step that it is stopped at.
	behind := false
	for _, c := range started {
		simulated := s.rig.Claim(s.names.allocation(c.Allocation), s.names.volumeKey(c.Volume))
		behind = behind || c.Step != "" && simulated.Step != c.Step
	}
	if behind {
		for _, c := range started {
			if c.Step != "" && !underWay(c.Blocker) && c.Blocker.Obstacle != structs.ObstacleSettling && c.Blocker.Obstacle != structs.ObstacleCallFailing {
				s.fail(fault{call{c.Step, c.Volume, c.Node}, refused, 1})
			}
		}
		s.stopAt(snap)
		s.say("run")
	}

	s.mirrorDisks(snap)
	s.mirrorStrays(snap)
	s.mirrorRestore(snap)
	s.mirrorMaintenance(snap)
	s.mirrorReportedMounts(snap)
	for _, c := range claims {
		if c.State == structs.ClaimWaiting {
			s.readyNode(snap, tables.Of(snap).Claim(c.ClaimKey).Node, "")
			s.mirrorMachine(snap, c.Node)
			s.claim(snap, c, false)
			s.mirrorAllocations(snap)
		}
	}
	s.mirror(snap, nil)
	if !s.inStep(snap) {
		s.stopAt(snap)
		s.wait(0, snap)
	}
}

// stopAt sets the faults that keep the watcher from going past a state.
func (s *script) stopAt(snap *state.Snapshot) {
	var faults []fault
	failing, due := s.nextCalls(snap)
	for _, c := range failing {
		faults = append(faults, fault{c, refused, 0})
	}
	for _, c := range due {
		if !s.delayed[c] {
			s.delayed[c] = true
			faults = append(faults, fault{c, hung, 1})
		}
	}
	s.setFaults(faults, snap)
}

// readyNode brings in a node as it was when it got a claim: ready, and that machine.
func (s *script) readyNode(snap *state.Snapshot, ref tables.NodeRef, machine string) {
	view, _ := snap.Node(ref.ID)
	known := s.knownNode(ref.ID)
	switch {
	case known == nil:
		s.nodes = append(s.nodes, &knownNode{ref.ID, ref.Incarnation, view.BootID})
	case known.incarnation != ref.Incarnation:
		s.mirrorNode(snap, known)
		return
	default:
		if simulated, _ := s.rig.Snapshot().Node(s.names.node(ref.ID)); simulated.Status != structs.NodeReady {
			s.say("node-up %s", s.names.node(ref.ID))
		}
		return
	}
	instance := s.instanceOf(view)
	instance.ExternalNodeID = cmp.Or(machine, instance.ExternalNodeID)
	s.addNode(ref.ID, instance)
}

// takeAway turns a claim past whose allocation has not ended.
func (s *script) takeAway(snap *state.Snapshot, c structs.ClaimView) {
	allocation := s.names.allocation(c.Allocation)
	if s.rig.Claim(allocation, s.names.volumeKey(c.Volume)).State == structs.ClaimPast {
		return
	}
	t := tables.Of(snap)
	if n := t.Record(t.Claim(c.ClaimKey).Node); n == nil || n.Status == structs.NodeFenced {
		s.say("node-fence %s", s.names.node(c.Node))
	} else {
		s.say("unpublish %s %s", allocation, s.names.volume(c.Volume))
	}
}

// leaveOver makes a leftover, by way of an allocation that the state no longer knows.
func (s *script) leaveOver(snap *state.Snapshot, l structs.LeftoverView) {
	s.readyNode(snap, tables.NodeRef{ID: l.Node, Incarnation: l.Incarnation}, l.ExternalNodeID)
	allocation, node, volume := s.names.invent("earlier"), s.names.node(l.Node), s.names.volume(l.Volume)
	s.say("adopt %s node=%s volumes=%s", allocation, node, volume)
	if len(l.Paths) > 0 {
		s.say("node-fence %s", node)
		s.say("run")
		return
	}
	// Only the deadline of an unanswered call is left.
	last := structs.CallUnstage
	if p, _ := snap.Plugin(l.Plugin); p.Plugin.Attach {
		last = structs.CallDetach
	}
	s.fail(fault{call{last, l.Volume, l.Node}, timedOut, 1})
	s.say("exit %s", allocation)
	s.say("%s", waitFor(2*time.Second))
}
