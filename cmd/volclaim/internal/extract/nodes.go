package extract

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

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

	if len(want.ReplacedMachines) == 0 && len(simulated().ReplacedMachines) > 0 {
		s.say("node-fence %s", node) // which then means the machines that it used to be
	}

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
	if exists && (want.Plugin == "" || slices.ContainsFunc(got.Plugins, same)) {
		return
	}
	known := s.knownNode(id)
	if exists && known.incarnation == view.Incarnation && (view.BootID != known.bootID || len(view.ReplacedMachines) > 0) {
		s.say("node-replace %s external-id=%s", s.names.node(id), s.names.machine(want.ExternalNodeID))
		known.bootID = view.BootID
	}
	s.addNode(id, want)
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
