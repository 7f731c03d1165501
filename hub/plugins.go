package hub

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// pluginSides holds the latest that any agent has said of each side of a plugin.
// A plugin's record takes both, and they may run on different nodes.
type pluginSides struct{ node, controller *csi.Info }

// recordNode records the node, its boot and its plugins. It is not done while a
// plugin waits for its other side to be heard of.
func (s *session) recordNode(infos []csi.Info) (done bool, _ error) {
	e, id := s.epoch, s.hello.Node
	infos, err := e.ownInstances(id, infos)
	if err != nil {
		return false, err
	}
	snap, err := e.snapshot()
	if err != nil {
		return false, err
	}
	if err := s.checkMachine(snap, infos); err != nil {
		return false, err
	}

	// One batch: with a new boot but the old external IDs, another machine would get the old one's calls.
	var commands []structs.Command
	record := query.LivenessOf(snap, id)
	if record.ID == "" {
		commands = append(commands, structs.UpsertNode{ID: id, Down: true, BootID: s.hello.BootID})
	} else if record.BootID != s.hello.BootID {
		commands = append(commands, structs.SetNodeStatus{ID: id, Down: true, BootID: s.hello.BootID})
	}
	done = true
	for _, info := range infos {
		plugin, whole := e.wholePlugin(info, infos)
		if whole {
			commands = append(commands, plugin)
		} else if query.PluginSpec(snap, info.Plugin.ID).ID == "" {
			done = false
			continue
		}
		if info.Node != nil {
			commands = append(commands, structs.UpsertNodePlugin(*info.Node))
		}
		if info.Controller != nil {
			commands = append(commands, structs.UpsertController(*info.Controller))
		}
	}
	commands = append(commands, departed(snap, id, infos)...)

	// An upsert costs an entry even if it changes nothing, and every agent reports to every new leader.
	after, err := snap.Try(commands...)
	if err != nil {
		return false, err
	}
	if reflect.DeepEqual(recordsOf(snap, id, infos), recordsOf(after, id, infos)) {
		return done, nil
	}
	return done, e.apply(s.ctx, commands...)
}

// ownInstances refuses instances that are not the node's own, and drops the controllers that it may not run.
func (e *epoch) ownInstances(node string, infos []csi.Info) ([]csi.Info, error) {
	allowed := e.hub.cfg.ControllerNodes
	for i, info := range infos {
		plugin, n, c := info.Plugin.ID, info.Node, info.Controller
		if n != nil && (n.Node != node || n.Plugin != plugin) || c != nil && (c.Node != node || c.ID != node || c.Plugin != plugin) {
			return nil, fmt.Errorf("it reports an instance of plugin %.200q that is not its own", plugin)
		}
		if len(allowed) > 0 && !slices.Contains(allowed, node) {
			infos[i].Controller = nil
		}
	}
	return slices.DeleteFunc(infos, func(info csi.Info) bool { return info.Node == nil && info.Controller == nil }), nil
}

// checkMachine keeps a node from taking the name that storage has for another ready
// node, which would get it that node's disks. Two nodes on one machine share a boot.
func (s *session) checkMachine(snap *state.Snapshot, infos []csi.Info) error {
	for _, info := range infos {
		if info.Node == nil {
			continue
		}
		holders := query.NodesOfMachine(snap, info.Plugin.ID, info.Node.ExternalNodeID)
		if slices.ContainsFunc(holders, func(n query.Liveness) bool { return n.ID == s.hello.Node }) {
			continue
		}
		for _, other := range holders {
			if other.Ready() && other.BootID != s.hello.BootID {
				return fmt.Errorf("plugin %.200q says that it is machine %.200q, but that is node %q, which is ready and has another boot ID",
					info.Plugin.ID, info.Node.ExternalNodeID, other.ID)
			}
		}
	}
	return nil
}

// wholePlugin returns the record of an instance's plugin, if every side of it has
// been heard of. The other instances of the same node count first.
func (e *epoch) wholePlugin(instance csi.Info, sameNode []csi.Info) (structs.Command, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	id := instance.Plugin.ID
	sides := e.sides[id]
	for _, info := range sameNode {
		if info.Plugin.ID == id && info.Node != nil {
			sides.node = &info
		}
		if info.Plugin.ID == id && info.Controller != nil {
			sides.controller = &info
		}
	}
	e.sides[id] = sides

	var known []csi.Info
	for _, side := range []*csi.Info{sides.node, sides.controller} {
		if side != nil {
			known = append(known, *side)
		}
	}
	plugin, whole := csi.Commands(known...)[0].(structs.UpsertPlugin)
	return plugin, whole
}

// departed returns the deletions of the instances that the node has on record, and no longer reports.
func departed(snap *state.Snapshot, node string, infos []csi.Info) []structs.Command {
	var commands []structs.Command
	record, _ := snap.Node(node)
	for _, n := range record.Plugins {
		if !slices.ContainsFunc(infos, func(info csi.Info) bool { return info.Plugin.ID == n.Plugin && info.Node != nil }) {
			commands = append(commands, structs.DeleteNodePlugin{Plugin: n.Plugin, Node: node})
		}
	}
	for _, c := range query.ControllersOn(snap, node) {
		if !slices.ContainsFunc(infos, func(info csi.Info) bool { return info.Plugin.ID == c.Plugin && info.Controller != nil }) {
			commands = append(commands, structs.DeleteController{Plugin: c.Plugin, ID: c.ID})
		}
	}
	return commands
}

// nodeRecords is all that recordNode can change.
type nodeRecords struct {
	node        structs.NodeView
	controllers []structs.Controller
	plugins     []structs.Plugin
}

func recordsOf(snap *state.Snapshot, node string, infos []csi.Info) nodeRecords {
	r := nodeRecords{controllers: query.ControllersOn(snap, node)}
	r.node, _ = snap.Node(node)
	for _, info := range infos {
		r.plugins = append(r.plugins, query.PluginSpec(snap, info.Plugin.ID))
	}
	return r
}
