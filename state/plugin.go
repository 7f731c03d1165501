package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) upsertPlugin(spec structs.Plugin) {
	old := tx.Plugin(spec.ID)
	var p tables.Plugin
	if old != nil {
		p = *old
	}
	spec.ExpectedControllers = cmp.Or(spec.ExpectedControllers, p.Spec.ExpectedControllers)
	spec.ExpectedNodes = cmp.Or(spec.ExpectedNodes, p.Spec.ExpectedNodes)
	if p.Spec != spec {
		p.Spec = spec
		tx.PutPlugin(old, &p)
	}
}

func pluginNotFound(id string) *structs.Refusal {
	return refuse(structs.ReasonPluginMissing, "plugin %q is not registered; upsert it before its instances, or with them", id)
}

func (tx *txn) upsertController(c structs.Controller) *structs.Refusal {
	old := tx.Plugin(c.Plugin)
	if old == nil {
		return pluginNotFound(c.Plugin)
	}
	p := *old
	p.Controllers = slices.Clone(old.Controllers)
	i, found := slices.BinarySearchFunc(p.Controllers, c.ID, func(c structs.Controller, id string) int { return cmp.Compare(c.ID, id) })
	switch {
	case !found:
		p.Controllers = slices.Insert(p.Controllers, i, c)
	case p.Controllers[i] == c:
		return nil
	default:
		p.Controllers[i] = c
	}
	if c.Healthy {
		tx.revivePlugin(old, p)
	} else {
		tx.PutPlugin(old, &p)
	}
	return nil
}

// revivePlugin stores p, which has gained a healthy controller.
func (tx *txn) revivePlugin(old *tables.Plugin, p tables.Plugin) {
	p.Revived = tx.Index
	tx.PutPlugin(old, &p)
	tx.wakeSites(tx.UnfinishedOfPlugin(p.Spec.ID).List())
}

func (tx *txn) deleteController(cmd structs.DeleteController) {
	if p := tx.Plugin(cmd.Plugin); p != nil {
		tx.removeControllers(p, func(c structs.Controller) bool { return c.ID == cmd.ID })
	}
}

func (tx *txn) removeControllers(old *tables.Plugin, gone func(structs.Controller) bool) {
	if slices.ContainsFunc(old.Controllers, gone) {
		p := *old
		p.Controllers = slices.DeleteFunc(slices.Clone(old.Controllers), gone)
		tx.PutPlugin(old, &p)
	}
}

func (tx *txn) upsertNodePlugin(spec structs.NodePlugin) *structs.Refusal {
	n := tx.Node(spec.Node)
	switch {
	case tx.Plugin(spec.Plugin) == nil:
		return pluginNotFound(spec.Plugin)
	case n == nil:
		return refuse(structs.ReasonNodeUnavailable, "node %q is not registered; upsert it before its plugins, or with them", spec.Node)
	}
	spec.Topology = canonicalTopology(spec.Topology)
	instance := tables.Instance{Spec: spec, Revived: tx.Index}
	if old := n.Instance(spec.Plugin); old.Healthy() {
		instance.Revived = old.Revived
	}
	tx.putInstance(n, instance)
	return nil
}

func (tx *txn) deleteNodePlugin(cmd structs.DeleteNodePlugin) {
	n := tx.Node(cmd.Node)
	if n == nil {
		return
	}
	if old := n.Instance(cmd.Plugin); old != nil && !old.Removed {
		instance := *old
		instance.Removed, instance.Spec.Healthy = true, false
		tx.putInstance(n, instance)
	}
}

// putInstance stores a node's instance, which may be a new machine or limit.
func (tx *txn) putInstance(old *tables.Node, instance tables.Instance) {
	n := *old
	n.Instances = slices.Clone(old.Instances)
	i, found := slices.BinarySearchFunc(n.Instances, instance.Spec.Plugin,
		func(i tables.Instance, plugin string) int { return cmp.Compare(i.Spec.Plugin, plugin) })
	if found {
		n.Instances[i] = instance
	} else {
		n.Instances = slices.Insert(n.Instances, i, instance)
	}
	n.Instances[i].Held, n.Instances[i].Attached = tx.Load(&n, &instance)
	tx.PutNode(old, &n)

	if found && old.Instances[i].Machine() != instance.Machine() {
		tx.wakeMachine(old)
	}
	tx.wakeMachine(&n)
	tx.startable.add(n.Ref)
}

func (tx *txn) collectPlugins() {
	for _, p := range tx.Plugins().List() {
		if !tx.pluginInUse(p) {
			tx.PutPlugin(p, nil)
			tx.wakeSites(tx.Unfinished().List()) // its names for machines no longer hold a fencer back
		}
	}
}

func (tx *txn) pluginInUse(p *tables.Plugin) bool {
	id := p.Spec.ID
	if len(p.Controllers) > 0 || tx.VolumesOfPlugin(id).First() != nil || tx.SitesOfPlugin(id).First() != nil {
		return true
	}
	for n := range tx.NodesOfPlugin(id) {
		if !n.Instance(id).Removed {
			return true
		}
	}
	return false
}

// canonicalTopology returns a copy with its keys in lower case.
func canonicalTopology(t structs.Topology) structs.Topology {
	if len(t) == 0 {
		return nil
	}
	folded := make(structs.Topology, len(t))
	for key, value := range t {
		folded[strings.ToLower(key)] = value
	}
	return folded
}
