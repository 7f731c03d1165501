package rig

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// inventory is what a host remembers beyond the store. A restore leaves it alone.
type inventory struct {
	plugins     []structs.Plugin // in the order of their arrival
	nodes       map[string]Node  // as the test described them
	reported    map[string]structs.Node
	machines    map[string][]string // the external IDs of each node
	deleted     map[string]uint64   // the last incarnation of each node that was deleted
	allocations map[string]structs.Allocation

	bootOfMachine map[string]string
	boots         int
	outsiders     int // workloads that were started behind the records' back
}

func newInventory() inventory {
	return inventory{
		nodes: map[string]Node{}, reported: map[string]structs.Node{}, machines: map[string][]string{}, deleted: map[string]uint64{},
		allocations: map[string]structs.Allocation{}, bootOfMachine: map[string]string{},
	}
}

func (r *Rig) notePlugin(p structs.Plugin) {
	r.Storage.SetPlugin(p)
	if i := slices.IndexFunc(r.plugins, func(known structs.Plugin) bool { return known.ID == p.ID }); i >= 0 {
		r.plugins[i] = p
	} else {
		r.plugins = append(r.plugins, p)
	}
}

// recall returns the command that brings a plugin back if it was collected.
func (r *Rig) recall(plugin string) []structs.Command {
	for _, p := range r.plugins {
		if p.ID == plugin {
			return []structs.Command{structs.UpsertPlugin(p)}
		}
	}
	return nil
}

// Do is [Rig.Apply] without the result.
func (r *Rig) Do(commands ...structs.Command) error {
	_, err := r.Apply(commands...)
	return err
}

// absent refuses to update something that is not in the store.
func (r *Rig) absent(reason structs.Reason, kind Kind, name string) error {
	message := fmt.Sprintf("there is no %s %q", kind, name)
	if unknown, ok := errors.AsType[*UnknownNameError](r.Known(kind, name)); ok && unknown.Nearest != "" {
		message += fmt.Sprintf("; the nearest known name is %q", unknown.Nearest)
	}
	return &structs.Refusal{Reason: reason, Message: message}
}

const controllerID = "controller"

// AddPlugin adds or updates a backend, and if it is to have one, a healthy controller.
func (r *Rig) AddPlugin(p structs.Plugin, controller bool) error {
	commands := []structs.Command{structs.UpsertPlugin(p)}
	if controller && !r.Storage.IsLocal(p.ID) {
		commands = append(commands, structs.UpsertController{Plugin: p.ID, ID: controllerID, Healthy: true})
	}
	return r.Do(commands...)
}

// SetHealth reports on a plugin's instance on a node, or if node is empty, on
// its controllers. One that was stopped comes back.
func (r *Rig) SetHealth(plugin, node string, healthy bool) error {
	commands := r.recall(plugin)
	if node != "" {
		known := r.nodes[node]
		known.ID = node
		spec := r.instance(known, plugin)
		if n := r.tables().Node(node); n != nil && n.Instance(plugin) != nil && (!n.Instance(plugin).Removed || r.nodes[node].ID == "") {
			spec = n.Instance(plugin).Spec
		}
		spec.Healthy = healthy
		return r.Do(append(commands, r.runs(spec)...)...)
	}
	view, _ := r.Snapshot().Plugin(plugin)
	if len(view.Controllers) == 0 && !r.Storage.IsLocal(plugin) {
		view.Controllers = []structs.Controller{{Plugin: plugin, ID: controllerID}}
	}
	for _, c := range view.Controllers {
		c.Healthy = healthy
		commands = append(commands, structs.UpsertController(c))
	}
	return r.Do(commands...)
}

// StopPlugin removes a plugin's instance from a node, or if node is empty, its controllers.
func (r *Rig) StopPlugin(plugin, node string) error {
	if node != "" {
		return r.Do(structs.DeleteNodePlugin{Plugin: plugin, Node: node}, structs.DeleteController{Plugin: plugin, ID: node})
	}
	var commands []structs.Command
	view, _ := r.Snapshot().Plugin(plugin)
	for _, c := range view.Controllers {
		commands = append(commands, structs.DeleteController{Plugin: plugin, ID: c.ID})
	}
	return r.Do(commands...)
}

// Sync sends the host's lists of nodes and allocations, which a restore does not
// take back. Those that are named are left out: the host has deleted them, and
// the records never heard of it.
func (r *Rig) Sync(deletedNodes, deletedAllocations []string) error {
	before := r.Snapshot()
	sync := structs.Sync{AsOf: before.Index()}
	for _, id := range slices.Sorted(maps.Keys(r.reported)) {
		if !slices.Contains(deletedNodes, id) {
			sync.Nodes = append(sync.Nodes, r.reported[id])
		}
	}
	deletedAllocations = r.allocationIDs(deletedAllocations)
	for _, id := range slices.Sorted(maps.Keys(r.allocations)) {
		if !slices.Contains(deletedAllocations, id) {
			sync.Allocations = append(sync.Allocations, r.allocations[id])
		}
	}
	if err := r.tell(sync); err != nil {
		return err
	}
	for _, id := range deletedAllocations {
		r.followAllocation(id)
	}
	for _, id := range deletedNodes {
		if _, known := r.reported[id]; known {
			r.followNode(tables.Of(before), id)
		}
	}
	return nil
}
