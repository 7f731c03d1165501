package rig

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// Node describes a ready node and its plugin instances.
type Node struct {
	ID string

	// Plugins is nil for every plugin so far, and empty for none.
	Plugins []string

	// ExternalNodeID defaults to ID.
	ExternalNodeID string
	Topology       structs.Topology
	MaxVolumes     int
}

func (n Node) machine() string { return cmp.Or(n.ExternalNodeID, n.ID) }

func (r *Rig) instance(n Node, plugin string) structs.NodePlugin {
	if r.Storage.IsLocal(plugin) {
		n.Topology = storagesim.LocalTopology(n.ID)
	}
	return structs.NodePlugin{
		Plugin: plugin, Node: n.ID, Healthy: true, ExternalNodeID: n.machine(), Topology: n.Topology, MaxVolumes: n.MaxVolumes,
	}
}

// runs returns the commands that report an instance, and its controller if the plugin is local.
func (r *Rig) runs(instance structs.NodePlugin) []structs.Command {
	commands := []structs.Command{structs.UpsertNodePlugin(instance)}
	if r.Storage.IsLocal(instance.Plugin) {
		commands = append(commands, structs.UpsertController{Plugin: instance.Plugin, ID: instance.Node, Node: instance.Node, Healthy: instance.Healthy})
	}
	return commands
}

func (r *Rig) newBootID() string {
	r.boots++
	return fmt.Sprintf("boot-%d-%d", r.Snapshot().Index(), r.boots)
}

// AddNode adds a node, or replaces all that was said of it. A node keeps its boot
// ID, so a new external ID is a correction. A new node on a machine that was seen
// before has that machine's boot ID.
func (r *Rig) AddNode(n Node) error {
	boot := r.bootOfMachine[n.machine()]
	if known, ok := r.reported[n.ID]; ok {
		boot = known.BootID
	} else if boot == "" {
		boot = r.newBootID()
	}
	return r.addNode(n, boot)
}

// AddRebootedNode adds a node that is new, on a machine that has rebooted since
// it was last seen under another node ID.
func (r *Rig) AddRebootedNode(n Node) error {
	if _, known := r.reported[n.ID]; known {
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("node %q is not new; reboot it instead", n.ID)}
	}
	err := r.addNode(n, r.newBootID())
	if err == nil {
		r.Storage.Reboot(n.ID)
	}
	return err
}

func (r *Rig) addNode(n Node, boot string) error {
	if n.Plugins == nil {
		for _, p := range r.plugins {
			n.Plugins = append(n.Plugins, p.ID)
		}
	}
	commands := []structs.Command{structs.UpsertNode{ID: n.ID, BootID: boot}}
	for _, plugin := range n.Plugins {
		commands = slices.Concat(commands, r.recall(plugin), r.runs(r.instance(n, plugin)))
	}
	old, _ := r.Snapshot().Node(n.ID)
	for _, instance := range old.Plugins {
		if !slices.Contains(n.Plugins, instance.Plugin) {
			commands = append(commands, structs.DeleteNodePlugin{Plugin: instance.Plugin, Node: n.ID})
		}
	}
	// The machine comes first, so that no claim starts under the old external ID.
	if old.ID != "" {
		commands = slices.Concat(commands[1:], r.liftFence(structs.Node{ID: n.ID, BootID: boot}), commands[:1])
	}
	err := r.Do(commands...)
	if err == nil {
		r.nodes[n.ID] = n
	}
	return err
}

// UpdateNode reports a change in a node that exists.
func (r *Rig) UpdateNode(id string, change func(*structs.Node)) error {
	view, ok := r.Snapshot().Node(id)
	if !ok {
		return r.absent(structs.ReasonNodeUnavailable, KindNode, id)
	}
	n := r.reported[id]
	n.ID, n.Down = id, n.Down || view.Status != structs.NodeReady
	change(&n)
	return r.Do(append(r.liftFence(n), structs.UpsertNode(n))...)
}

// liftFence returns what a host has to send first, if it reports a fenced node as ready.
func (r *Rig) liftFence(n structs.Node) []structs.Command {
	t := r.tables()
	if old := t.Node(n.ID); n.Down || old == nil || old.Status != structs.NodeFenced || !t.Format().KeepsFences() {
		return nil
	}
	return []structs.Command{structs.SetNodeStatus{ID: n.ID, BootID: n.BootID, AsOf: t.Index}}
}

// DeleteNode deletes a node, or states that the one last deleted is terminated.
func (r *Rig) DeleteNode(id string, terminated bool) error {
	c := structs.DeleteNode{ID: id, Terminated: terminated, Decision: r.OptionalDecision()}
	if r.tables().Node(id) == nil {
		c.Incarnation = r.deleted[id]
	}
	err := r.Do(c)
	if err == nil && terminated {
		r.Storage.DestroyLocal(id)
	}
	return err
}

// FenceNode cuts a node off, and says so. As long as a machine that the node used
// to be may still write, that one is meant.
func (r *Rig) FenceNode(id string) error {
	view, _ := r.Snapshot().Node(id)
	var commands []structs.Command
	for _, machine := range view.ReplacedMachines {
		commands = append(commands, structs.FenceMachine{Node: id, ExternalNodeID: machine})
	}
	if len(commands) > 0 {
		return r.Do(commands...)
	}
	return r.Do(structs.FenceNode{ID: id})
}

// Reboot makes a node ready with a new boot ID, and its machine's mounts vanish.
func (r *Rig) Reboot(id string) error {
	return r.UpdateNode(id, func(n *structs.Node) { n.Down, n.BootID = false, r.newBootID() })
}

// RebootDetached is a [Rig.Reboot] in which the machine loses its attachments too.
func (r *Rig) RebootDetached(id string) error {
	if _, ok := r.Snapshot().Node(id); ok {
		r.Storage.DriftDetachAll(id)
	}
	return r.Reboot(id)
}

// ReplaceNode gives a node's ID to another machine, which is ready and has a new
// boot ID. The old one runs on with its allocations and mounts, and no call reaches it.
func (r *Rig) ReplaceNode(id, externalID string) error {
	n := r.tables().Node(id)
	if n == nil {
		return r.absent(structs.ReasonNodeUnavailable, KindNode, id)
	}
	var commands []structs.Command
	for _, instance := range n.Instances {
		spec := instance.Spec
		spec.ExternalNodeID, spec.Healthy = externalID, true
		commands = append(append(commands, r.recall(spec.Plugin)...), structs.UpsertNodePlugin(spec))
		if instance.Removed { // it still says which machine the node is
			commands = append(commands, structs.DeleteNodePlugin{Plugin: spec.Plugin, Node: id})
		}
	}
	report := structs.Node{ID: id, BootID: r.newBootID()}
	err := r.Do(append(append(commands, r.liftFence(report)...), structs.UpsertNode(report))...)
	if err == nil {
		known := r.nodes[id]
		known.ExternalNodeID = externalID
		r.nodes[id] = known
	}
	return err
}

// Machine returns what storage calls a node's present machine, or the last one
// of a deleted node.
func (r *Rig) Machine(node, plugin string) string {
	known, described := r.nodes[node]
	if n := r.tables().Node(node); !described && n != nil && n.Instance(plugin) != nil {
		return n.Instance(plugin).Spec.ExternalNodeID
	}
	return cmp.Or(known.ExternalNodeID, node)
}
