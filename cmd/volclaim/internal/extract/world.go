package extract

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// mirror says what it takes for the simulated cluster to have the host's side of a real
// state. It goes by differences, so that it does not matter which command made a change,
// or whether the incident has left that command out. Only what leaves no trace in the
// state is taken from commands, which are those that led to it.
func (s *script) mirror(snap *state.Snapshot, commands []structs.Command) {
	s.mirrorSettings(snap)
	s.mirrorAllocations(snap)
	for _, command := range commands {
		s.repeat(snap, command)
	}
	for _, key := range slices.Backward(s.volumes) { // a copy comes after its source
		s.register(snap, key)
	}
	s.mirrorControllers(snap)
	s.mirrorNodes(snap)

	adopts := slices.ContainsFunc(commands, func(c structs.Command) bool { _, ok := c.(structs.Adopt); return ok })
	for _, c := range claimsOf(snap, s.volumes...) {
		if !s.claims[c.ClaimKey] {
			s.claim(snap, c, adopts)
		}
	}
	s.mirrorAllocations(snap) // an allocation may be adopted after it has ended

	s.mirrorDisks(snap)
	s.mirrorStrays(snap)
	s.mirrorReportedMounts(snap)
	s.mirrorMountProblems(snap)
}

// repeat says the commands that the state does not tell of.
func (s *script) repeat(snap *state.Snapshot, command structs.Command) {
	concerns := func(key structs.VolumeKey) bool { return slices.Contains(s.volumes, key.Canonical()) }
	switch c := command.(type) {
	case work.Lead:
		s.say("failover%s", when(!s.resigned, " abrupt"))
		s.resigned = false
		clear(s.delayed)
	case structs.Unpublish:
		c.Claim.Volume = c.Claim.Volume.Canonical()
		if s.claims[c.Claim] {
			s.say("unpublish %s %s%s", s.names.allocation(c.Claim.Allocation), s.names.volume(c.Claim.Volume), when(c.Unmounted, " unmounted"))
		}
	case structs.ForceRelease:
		if concerns(c.Volume) && c.Node == "" {
			s.say("force-release %s%s", s.names.volume(c.Volume), when(c.Detached, " detached"))
		} else if concerns(c.Volume) {
			s.say("force-release %s node=%s%s", s.names.volume(c.Volume), s.names.node(c.Node), when(c.Detached, " detached"))
		}
	case structs.Deregister:
		if concerns(c.Volume) {
			s.say("deregister %s%s", s.names.volume(c.Volume), when(c.Force != nil, " force"))
		}
	case structs.AllowCreate:
		if concerns(c.Volume) {
			s.say("allow-create %s", s.names.volume(c.Volume))
		}
	case structs.Repair:
		if concerns(c.Volume) {
			s.say("repair %s node=%s", s.names.volume(c.Volume), s.names.node(c.Node))
		}
	case work.ReportFindings:
		for _, key := range c.Missing {
			if site := tables.Of(snap).Site(key); site != nil {
				s.repeat(snap, structs.Repair{Volume: site.Volume.Key(), Node: site.Node.ID})
			}
		}
	case structs.DeleteNode:
		if n := s.knownNode(c.ID); c.Terminated && n != nil && (c.Incarnation == 0 || c.Incarnation == n.incarnation) {
			s.say("node-gc %s", s.names.node(c.ID))
		}
	}
}

// mirrorSettings follows what holds for the whole cluster.
func (s *script) mirrorSettings(snap *state.Snapshot) {
	s.mirrorFormat(snap)
	s.mirrorPolicy(snap.Policy())
	s.mirrorMaintenance(snap)
}

func (s *script) mirrorFormat(snap *state.Snapshot) {
	if level := max(snap.FormatLevel(), rig.OldestLevel); level != s.rig.Snapshot().FormatLevel() {
		s.say("format %d", level)
	}
}

func (s *script) mirrorMaintenance(snap *state.Snapshot) {
	_, want := snap.Maintenance()
	_, got := s.rig.Snapshot().Maintenance()
	switch {
	case want && !got:
		s.say("maintenance on")
	case got && !want:
		s.say("maintenance off")
	}
}

func (s *script) mirrorPolicy(want structs.Policy) {
	got := s.rig.Snapshot().Policy()
	if want != got {
		s.say("policy%s%s%s",
			when(want.FenceAfter != got.FenceAfter, " fence-after="+duration(want.FenceAfter)),
			when(want.ForceDetachAfter != got.ForceDetachAfter, " force-detach-after="+duration(want.ForceDetachAfter)),
			when(want.SettleTime != got.SettleTime, " settle="+duration(want.SettleTime)))
	}
}

func (s *script) plugin(snap *state.Snapshot, id string) {
	name := s.names.plugin(id)
	statement := func(p structs.Plugin) string {
		return "plugin " + name + when(!p.Attach, " attach=no") + when(!p.Stage, " stage=no") + when(p.Features.ExpandOffline, " expand=offline")
	}
	want, _ := snap.Plugin(id)
	got, exists := s.rig.Snapshot().Plugin(name)
	if !exists {
		s.plugins = append(s.plugins, id)
	}
	if !exists || statement(want.Plugin) != statement(got.Plugin) {
		s.say("%s", statement(want.Plugin))
	}
	if want.SettleTime != got.SettleTime {
		s.say("settle-time %s %s", name, duration(want.SettleTime))
	}
	if want.CallTimeout != got.CallTimeout {
		s.say("call-timeout %s %s", name, duration(want.CallTimeout))
	}
}

func (s *script) mirrorControllers(snap *state.Snapshot) {
	provisions := slices.ContainsFunc(s.volumes, func(key structs.VolumeKey) bool {
		return tables.Of(snap).Resource(tables.VolumeResource(key)) != nil
	})
	healthy := func(t *tables.Tables, id string) bool {
		p := t.Plugin(id)
		return p != nil && (!p.Spec.Attach && !provisions || t.NextController(p.Spec.ID, "") != nil)
	}
	for _, id := range s.plugins {
		want, got := healthy(tables.Of(snap), id), healthy(tables.Of(s.rig.Snapshot()), s.names.plugin(id))
		switch {
		case want && !got:
			s.say("plugin-up %s", s.names.plugin(id))
		case got && !want:
			s.say("plugin-down %s", s.names.plugin(id))
		}
	}
}

// claim places an allocation on one volume, or adopts its mount.
func (s *script) claim(snap *state.Snapshot, c structs.ClaimView, adopt bool) {
	s.claims[c.ClaimKey] = true
	allocation, node := s.names.allocation(c.Allocation), s.names.node(c.Node)
	actual, _ := snap.Allocation(c.Allocation)
	old, exists := s.rig.Snapshot().Allocation(allocation)
	if exists && (old.Node != node || old.Stop && !actual.Stop || old.Status.Ended()) {
		s.say("gc %s", allocation) // an earlier one with this ID
	}
	verb := "place"
	if adopt {
		verb = "adopt"
	}
	mode := c.Capability.Mode
	first := tables.Of(snap).Volume(c.Volume).Spec.Capabilities[0].Mode
	s.say("%s %s node=%s volumes=%s%s%s", verb, allocation, node, s.names.volume(c.Volume),
		when(mode != first, " mode="+string(mode)), when(c.ReadOnly && !mode.ReaderOnly(), " read-only"))
}

// mirrorAllocations ends the allocations that hold a claim in the simulated cluster only.
func (s *script) mirrorAllocations(snap *state.Snapshot) {
	for _, key := range s.volumes {
		for _, c := range claimsOf(s.rig.Snapshot(), s.names.volumeKey(key)) {
			id, logged := s.names.original("allocation", c.Allocation)
			if !logged || c.State == structs.ClaimPast {
				continue
			}
			a, exists := snap.Allocation(id)
			switch {
			case !exists || s.names.node(a.Node) != c.Node:
				s.say("gc %s", c.Allocation)
			case a.Status == structs.AllocationLost:
				s.say("lose %s", c.Allocation)
			case a.Status.Ended():
				s.say("exit %s", c.Allocation)
			case a.Stop && !c.Leaving:
				s.say("stop %s", c.Allocation)
			}
		}
	}
}
