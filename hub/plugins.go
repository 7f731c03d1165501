package hub

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// maxPlugins is the limit of a node's plugin sockets.
const maxPlugins = 64

// pluginSides holds the latest that any agent has said of each side of a plugin.
// A plugin's record takes both, and they may run on different nodes.
type pluginSides struct{ node, controller *csi.Info }

// recordNode records the node, its boot and its plugins. It is not done while a plugin
// is refused, or waits for its other side to be heard of.
func (s *session) recordNode(infos []csi.Info) (done bool, _ error) {
	e, id := s.epoch, s.hello.Node
	snap, err := e.snapshot()
	if err != nil {
		return false, err
	}
	infos, refusals := s.sift(snap, infos)

	// One batch: with a new boot but the old external IDs, another machine would get the old one's calls.
	commands := s.bootCommands(snap)
	done = len(refusals) == 0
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
	commands = append(commands, departed(snap, id, infos, refusals)...)

	// An upsert costs an entry even if it changes nothing, and every agent reports to every new leader.
	after, err := snap.Try(commands...)
	if err == nil && !reflect.DeepEqual(recordsOf(snap, id, infos), recordsOf(after, id, infos)) {
		err = e.apply(s.ctx, commands...)
	}
	if err != nil {
		return false, err
	}
	return done, s.showRefusedPlugins(refusals)
}

// bootCommands record a node that is new, in a new boot, or has a new identity.
func (s *session) bootCommands(snap *state.Snapshot) []structs.Command {
	id, boot := s.hello.Node, s.hello.BootID
	var identity structs.Identity
	if atLevel3(snap) {
		identity = s.hello.Identity
	}
	switch record := query.LivenessOf(snap, id); {
	case record.ID == "":
		return []structs.Command{structs.UpsertNode{ID: id, Down: true, BootID: boot, Identity: identity}}
	case record.BootID != boot:
		return []structs.Command{structs.SetNodeStatus{ID: id, Down: true, BootID: boot, Identity: identity}}
	case identity != (structs.Identity{}) && identity != record.Identity:
		// An upgrade brings this about beneath running workloads, so a ready node stays ready.
		return []structs.Command{structs.SetNodeStatus{ID: id, Down: !record.Ready(), BootID: boot, Identity: identity, AsOf: snap.Index()}}
	}
	return nil
}

// sift returns the instances that can go on record, without the controllers that the node
// may not run, and by plugin why each of the others cannot.
func (s *session) sift(snap *state.Snapshot, infos []csi.Info) (accepted []csi.Info, refusals map[string]string) {
	refusals = map[string]string{}
	allowed := s.epoch.hub.cfg.ControllerNodes
	for _, info := range infos {
		if len(allowed) > 0 && !slices.Contains(allowed, s.hello.Node) {
			info.Controller = nil
		}
		if info.Node != nil {
			info.Node.Owners = s.hello.Version > link.Version1 && atLevel3(snap)
		}
		info.Plugin.Features.Modify = info.Plugin.Features.Modify && atLevel3(snap)
		err := s.checkInstance(snap, info)
		if len(accepted) == maxPlugins {
			err = fmt.Errorf("the node has more than %d plugin sockets", maxPlugins)
		}
		switch {
		case err != nil && len(refusals) < maxPlugins:
			refusals[info.Plugin.ID] = clip(err.Error())
		case err == nil && (info.Node != nil || info.Controller != nil):
			accepted = append(accepted, info)
		}
	}
	return accepted, refusals
}

// checkInstance says why an instance cannot go on record.
func (s *session) checkInstance(snap *state.Snapshot, info csi.Info) error {
	id, plugin, n, c := s.hello.Node, info.Plugin.ID, info.Node, info.Controller
	if n != nil && (n.Node != id || n.Plugin != plugin) || c != nil && (c.Node != id || c.ID != id || c.Plugin != plugin) {
		return errors.New("the node reports an instance that is not its own")
	}
	for _, command := range append(csi.Commands(info), structs.UpsertPlugin(info.Plugin)) {
		if err := command.Validate(); err != nil {
			return err
		}
	}
	if n == nil {
		return nil
	}
	// The name that storage has for another ready node would get this one that node's disks.
	holders := query.NodesOfMachine(snap, plugin, n.ExternalNodeID)
	if slices.ContainsFunc(holders, func(holder query.Liveness) bool { return holder.ID == id }) {
		return nil
	}
	for _, other := range holders {
		if other.Ready() && other.BootID != s.hello.BootID { // two nodes on one machine share a boot
			return fmt.Errorf("the plugin says that this is machine %.200q, but that is node %q, which is ready and has another boot ID",
				n.ExternalNodeID, other.ID)
		}
	}
	return nil
}

// showRefusedPlugins logs each new refusal, and keeps a finding of each that stands.
func (s *session) showRefusedPlugins(refusals map[string]string) error {
	var findings []query.Finding
	for plugin, why := range refusals {
		if s.refusedPlugins[plugin] != why {
			s.epoch.hub.cfg.Logger.Warn("a node's plugin is not used", "node", s.hello.Node, "plugin", clip(plugin), "error", why)
		}
		if (structs.UpsertPlugin{ID: plugin}).Validate() == nil {
			findings = append(findings, query.Finding{Kind: structs.FindingRefusedPlugin, Plugin: plugin, Node: s.hello.Node, Detail: why})
		}
	}
	s.refusedPlugins = refusals
	return s.epoch.show(s.ctx, s.hello.Node, structs.FindingRefusedPlugin, findings)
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

// departed returns the commands for the instances that the node has on record, and that are
// not among those accepted. One that is refused stays as unhealthy, so that its blockers say why.
func departed(snap *state.Snapshot, node string, infos []csi.Info, refusals map[string]string) []structs.Command {
	var commands []structs.Command
	record, _ := snap.Node(node)
	for _, n := range record.Plugins {
		switch {
		case slices.ContainsFunc(infos, func(info csi.Info) bool { return info.Plugin.ID == n.Plugin && info.Node != nil }):
		case refusals[n.Plugin] != "":
			n.Healthy, n.Problem = false, refusals[n.Plugin]
			commands = append(commands, structs.UpsertNodePlugin(n))
		default:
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
