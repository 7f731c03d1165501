package work

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Home is where a disk or a snapshot is. A controller there is preferred. If the disk is local,
// no other knows of it: one may even answer that it has deleted what it never had.
type Home struct {
	Plugin     string
	Topologies []structs.Topology

	// Node is the one that was asked to make it, if the plugin was local then.
	Node  string
	Local bool

	t *tables.Tables
}

// HomeOfPlugin is the home of whatever a plugin has, wherever that is.
func HomeOfPlugin(t *tables.Tables, plugin string) Home { return Home{Plugin: plugin, t: t} }

// HomeOfNode is the home of what a node's instance of a plugin can reach.
func HomeOfNode(t *tables.Tables, plugin string, n *tables.Node) Home {
	return Home{Plugin: plugin, Topologies: []structs.Topology{n.Instance(plugin).Spec.Topology}, Node: n.Ref.ID, Local: t.IsLocal(plugin), t: t}
}

// homeIn is the home of what exists in some topologies. What is within reach of several is not local.
func homeIn(t *tables.Tables, plugin string, topologies []structs.Topology) Home {
	return Home{Plugin: plugin, Topologies: topologies, Local: len(topologies) <= 1 && t.IsLocal(plugin), t: t}
}

// HomeOfVolume returns the home of a volume's disk.
func HomeOfVolume(t *tables.Tables, v *structs.Volume) Home {
	if r := t.Resource(tables.VolumeResource(v.Key())); r != nil && r.ExternalID == v.ExternalID {
		return HomeOf(t, r)
	}
	return homeIn(t, v.Plugin, v.Topologies)
}

// HomeOf returns the home of a resource, which need not be stored yet.
func HomeOf(t *tables.Tables, r *tables.Resource) Home {
	topologies := r.SourceTopologies
	if !r.Key.Snapshot {
		topologies = t.Volume(r.Key.VolumeKey()).Spec.Topologies
	}
	h := homeIn(t, r.Plugin, topologies)
	if r.ExternalID == "" {
		h.Local = t.IsLocal(r.Plugin) // the topologies are still to be chosen from
	}
	if h.Local {
		h.Node = r.HomeNode
	}
	return h
}

// HomeOfSource returns the home of what a resource is copied from. With no source, it is anywhere.
func HomeOfSource(t *tables.Tables, r *tables.Resource) Home {
	if source := t.Resource(r.Source); source != nil {
		return HomeOf(t, source)
	}
	if v := t.Volume(r.Source.VolumeKey()); v != nil {
		return HomeOfVolume(t, v.Spec)
	}
	return HomeOfPlugin(t, r.Plugin)
}

// String returns a text that only equal homes of one plugin share.
func (h Home) String() string { return fmt.Sprintf("%+q %q", h.Topologies, h.Node) }

// Nodes returns the nodes that may have a local disk.
func (h Home) Nodes() []*tables.Node {
	if n := h.t.Node(h.Node); n != nil && n.Instance(h.Plugin) != nil {
		return []*tables.Node{n}
	}
	return slices.DeleteFunc(slices.Collect(h.t.NodesOfPlugin(h.Plugin)), func(n *tables.Node) bool { return !h.Reaches(n) })
}

// Reaches reports whether a node, which may be nil, is in one of the topologies, if there are any.
func (h Home) Reaches(n *tables.Node) bool {
	return n != nil && n.Instance(h.Plugin) != nil && admission.Reaches(n.Instance(h.Plugin), h.Topologies)
}

// ControllerOn returns the plugin's controller on a node if that can take calls, or nil.
func (h Home) ControllerOn(node string) *tables.Controller {
	for c := range h.t.ControllersOnNode(node).All {
		if c.Plugin == h.Plugin && h.t.Serves(c) {
			return c
		}
	}
	return nil
}

// Controllers returns the controllers in the home that can take calls. It is empty for a shared
// disk that is reached from anywhere.
func (h Home) Controllers() []*tables.Controller {
	var near []*tables.Controller
	switch {
	case h.Local:
		for _, n := range h.Nodes() {
			if c := h.ControllerOn(n.Ref.ID); c != nil {
				near = append(near, c)
			}
		}
	case len(h.Topologies) > 0:
		for c := range h.t.ControllersOf(h.Plugin).All {
			if h.t.Serves(c) && h.Reaches(h.t.Node(c.Node)) {
				near = append(near, c)
			}
		}
	}
	return near
}

// Obstacle returns what keeps a call from going to a controller that can serve it.
func (h Home) Obstacle(call structs.Call) structs.Obstacle {
	if h.t.NextController(h.Plugin, "") == nil {
		return structs.ObstacleControllerUnhealthy
	}
	if h.t.RestoreSettleTime != 0 {
		return structs.ObstacleSettling
	}
	if !h.Local {
		return ""
	}
	switch nodes := h.Nodes(); {
	case len(nodes) != 1 && (call == structs.CallDelete || call == structs.CallDeleteSnapshot):
		return structs.ObstacleHomeUnknown
	case len(nodes) > 0 && len(h.Controllers()) == 0:
		return structs.ObstacleControllerUnhealthy
	}
	return ""
}

// Home returns the home of the site's disk. A local disk can be attached only where it is.
func (s *Survey) Home() Home {
	h := homeIn(s.t, s.Site.Volume.Plugin, s.Site.Volume.Topologies)
	if h.Local && s.Node != nil {
		h.Node = s.Node.Ref.ID
	}
	return h
}
