package extract

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// mirror says what it takes for the simulated cluster to have the host's side of a real
// state. It goes by differences, so that it does not matter which command made a change,
// or whether the incident has left that command out. Only what leaves no trace in the
// state is taken from commands, which are those that led to it.
func (s *script) mirror(snap *state.Snapshot, commands []structs.Command) {
	s.mirrorPolicy(snap.Policy())
	s.mirrorAllocations(snap)
	for _, command := range commands {
		s.repeat(command)
	}
	for _, key := range s.volumes {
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

	for _, key := range s.volumes {
		view, exists := snap.Volume(key)
		simulated, _ := s.rig.Snapshot().Volume(s.names.volumeKey(key))
		if (!exists || view.Status == structs.VolumeDeregistering) && simulated.Status == structs.VolumeActive {
			s.say("deregister %s", s.names.volume(key))
		}
	}
}

// repeat says the commands that the state does not tell of.
func (s *script) repeat(command structs.Command) {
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
	case structs.DeleteNode:
		if n := s.knownNode(c.ID); c.Terminated && n != nil && (c.Incarnation == 0 || c.Incarnation == n.incarnation) {
			s.say("node-gc %s", s.names.node(c.ID))
		}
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

// register brings in a volume and its plugin, or brings them up to date. What only
// admission looks at is left out, since a script has only claims that were admitted.
func (s *script) register(snap *state.Snapshot, key structs.VolumeKey) {
	v := tables.Of(snap).Volume(key)
	if v == nil {
		return
	}
	s.plugin(snap, v.Spec.Plugin)
	simulated := tables.Of(s.rig.Snapshot()).Volume(s.names.volumeKey(key))
	modes := modesOf(v.Spec)
	if simulated != nil && modesOf(simulated.Spec) == modes || simulated == nil && v.Status == structs.VolumeDeregistering && len(s.claims) > 0 {
		return
	}
	s.say("volume %s plugin=%s external-id=%s%s", s.names.volume(key), s.names.plugin(v.Spec.Plugin), s.names.disk(v.Spec.ExternalID),
		when(modes != string(structs.SingleNodeWriter), " modes="+modes))
}

func modesOf(v *structs.Volume) string {
	var modes []string
	for _, c := range v.Capabilities {
		if !slices.Contains(modes, string(c.Mode)) {
			modes = append(modes, string(c.Mode))
		}
	}
	return strings.Join(modes, ",")
}

func (s *script) plugin(snap *state.Snapshot, id string) {
	var want structs.Plugin
	if p := tables.Of(snap).Plugin(id); p != nil {
		want = p.Spec
	}
	got := tables.Of(s.rig.Snapshot()).Plugin(s.names.plugin(id))
	if got == nil {
		s.plugins = append(s.plugins, id)
	}
	if got == nil || got.Spec.Attach != want.Attach || got.Spec.Stage != want.Stage {
		s.say("plugin %s%s%s", s.names.plugin(id), when(!want.Attach, " attach=no"), when(!want.Stage, " stage=no"))
	}
}

func (s *script) mirrorControllers(snap *state.Snapshot) {
	healthy := func(t *tables.Tables, id string) bool {
		p := t.Plugin(id)
		return p != nil && (!p.Spec.Attach || t.NextController(p.Spec.ID, "") != nil)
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

// knownNode is what the script last saw of a real node, and cannot ask the simulated one.
type knownNode struct {
	id          string
	incarnation uint64
	bootID      string
}

func (s *script) knownNode(id string) *knownNode {
	if i := slices.IndexFunc(s.nodes, func(n *knownNode) bool { return n.id == id }); i >= 0 {
		return s.nodes[i]
	}
	return nil
}

// mirrorNodes brings in the nodes that have a claim, or whose machine has something of
// a volume, and brings all known nodes up to date.
func (s *script) mirrorNodes(snap *state.Snapshot) {
	t := tables.Of(snap)
	meet := func(n *tables.Node) {
		if n != nil && s.knownNode(n.Ref.ID) == nil {
			s.nodes = append(s.nodes, &knownNode{n.Ref.ID, n.Ref.Incarnation, n.BootID})
		}
	}
	var sites []*tables.Site
	for _, key := range s.volumes {
		for c := range t.ClaimsOfVolume(key).All {
			meet(t.Record(c.Node))
			if c.Started() {
				sites = append(sites, t.Site(c.Site))
			}
		}
		if v := t.Volume(key); v != nil {
			sites = append(sites, t.UnfinishedOfDisk(v.Disk()).List()...)
		}
	}
	for _, site := range sites {
		for _, n := range t.NodesAround(site) {
			meet(n)
		}
	}
	for _, known := range s.nodes {
		s.mirrorNode(snap, known)
	}
}

func (s *script) mirrorNode(snap *state.Snapshot, known *knownNode) {
	node := s.names.node(known.id)
	simulated := func() structs.NodeView { view, _ := s.rig.Snapshot().Node(node); return view }
	want, exists := snap.Node(known.id)
	if (!exists || want.Incarnation != known.incarnation) && simulated().ID != "" && !s.say("node-gc %s unconfirmed", node) {
		s.say("node-fence %s", node)
		s.say("node-gc %s unconfirmed", node)
	}
	if !exists {
		return
	}

	isNew := simulated().ID == ""
	s.mirrorMachine(snap, known.id)
	if !isNew && want.BootID != known.bootID {
		s.say("node-reboot %s", node)
	}
	known.incarnation, known.bootID = want.Incarnation, want.BootID

	for _, plugin := range s.plugins {
		serves := func(view structs.NodeView, plugin string) bool {
			return slices.ContainsFunc(view.Plugins, func(i structs.NodePlugin) bool { return i.Plugin == plugin && i.Healthy })
		}
		wantUp, gotUp := serves(want, plugin), serves(simulated(), s.names.plugin(plugin))
		switch {
		case wantUp && !gotUp:
			s.say("plugin-up %s node=%s", s.names.plugin(plugin), node)
		case gotUp && !wantUp:
			s.say("plugin-down %s node=%s", s.names.plugin(plugin), node)
		}
	}
	if status := simulated().Status; status != want.Status {
		if status == structs.NodeFenced && want.Status == structs.NodeDown {
			s.say("node-up %s", node) // only that lifts a fence
		}
		s.say("%s %s", statusStatements[want.Status], node)
	}
}

// mirrorMachine adds a node, or says it again if its machine or its limit has changed.
// A scenario's node is one machine, with one limit, for all plugins.
func (s *script) mirrorMachine(snap *state.Snapshot, id string) {
	view, _ := snap.Node(id)
	want := s.instanceOf(view)
	got, exists := s.rig.Snapshot().Node(s.names.node(id))
	same := func(i structs.NodePlugin) bool {
		return i.Plugin == s.names.plugin(want.Plugin) && i.ExternalNodeID == s.names.machine(want.ExternalNodeID) && i.MaxVolumes == want.MaxVolumes
	}
	if !exists || want.Plugin != "" && !slices.ContainsFunc(got.Plugins, same) {
		s.addNode(id, want)
	}
}

var statusStatements = map[structs.NodeStatus]string{
	structs.NodeReady: "node-up", structs.NodeDown: "node-down", structs.NodeFenced: "node-fence",
}

// instanceOf returns a node's instance of the newest plugin in the script that it has.
func (s *script) instanceOf(n structs.NodeView) (found structs.NodePlugin) {
	for _, plugin := range s.plugins {
		if i := slices.IndexFunc(n.Plugins, func(i structs.NodePlugin) bool { return i.Plugin == plugin }); i >= 0 {
			found = n.Plugins[i]
		}
	}
	if !s.limited {
		found.MaxVolumes = 0
	}
	return found
}

func (s *script) addNode(id string, instance structs.NodePlugin) {
	s.say("node %s external-id=%s%s", s.names.node(id), s.names.machine(cmp.Or(instance.ExternalNodeID, id)),
		when(instance.MaxVolumes > 0, fmt.Sprint(" max-volumes=", instance.MaxVolumes)))
}
