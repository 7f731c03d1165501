package query

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// DownNode is a node that is down, with volumes mounted for allocations that nobody has told to stop.
type DownNode struct {
	ID      string
	Since   time.Time
	Volumes []structs.VolumeKey
}

// DownNodes lists such nodes, by ID.
func DownNodes(s State) []DownNode {
	t := tables.Of(s)
	var all []DownNode
	for n := range t.Nodes().All {
		if !n.Down() {
			continue
		}
		down := DownNode{ID: n.Ref.ID, Since: n.Since.Std()}
		for c := range t.ClaimsOnNode(n.Ref).All {
			if !UnderWay(t, c) {
				down.Volumes = append(down.Volumes, c.Key.Volume)
			}
		}
		if down.Volumes = slices.Compact(down.Volumes); len(down.Volumes) > 0 { // They come in order.
			all = append(all, down)
		}
	}
	return all
}

// UnhealthyInstances lists the plugins that ready nodes report as unhealthy, by node.
func UnhealthyInstances(s State) []structs.NodePlugin {
	var all []structs.NodePlugin
	for n := range tables.Of(s).Nodes().All {
		for _, instance := range n.Instances {
			if n.Ready() && !instance.Removed && !instance.Healthy() {
				all = append(all, structs.NodePlugin{Plugin: instance.Spec.Plugin, Node: n.Ref.ID, Problem: instance.Spec.Problem})
			}
		}
	}
	return all
}

// PluginsWithoutController lists the plugins that have volumes, need a controller, and have none that takes calls.
func PluginsWithoutController(s State) []string {
	t := tables.Of(s)
	var ids []string
	for p := range t.Plugins().All {
		id := p.Spec.ID
		needsOne := p.Spec.Attach || t.ControllersOf(id).First() != nil
		if needsOne && t.NextController(id, "") == nil && t.VolumesOfPlugin(id).First() != nil {
			ids = append(ids, id)
		}
	}
	return ids
}
