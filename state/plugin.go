package state

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/sides"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) upsertPlugin(cmd structs.UpsertPlugin) {
	old, spec := tx.Plugin(cmd.ID), structs.Plugin(cmd)
	var p tables.Plugin
	if old != nil {
		p = *old
	}
	if spec.NodeOnly && old != nil {
		spec = sides.Join(old.Spec, spec)
	}
	spec.ExpectedControllers = cmp.Or(cmd.ExpectedControllers, p.Spec.ExpectedControllers)
	spec.ExpectedNodes = cmp.Or(cmd.ExpectedNodes, p.Spec.ExpectedNodes)
	spec.NodeOnly = false
	if p.Spec != spec {
		p.Spec = spec
		tx.PutPlugin(old, &p)
		tx.wakeSites(tx.UnfinishedOfPlugin(spec.ID).List()) // the change may correct what fails there
	}
}

func pluginNotFound(id string) *structs.Refusal {
	return refuse(structs.ReasonPluginMissing, "plugin %q is not registered; upsert it before its instances, or with them", id)
}

func (tx *txn) setSettleTime(cmd structs.SetSettleTime) *structs.Refusal {
	return setOnPlugin(tx, cmd.Plugin, func(p *tables.Plugin) *time.Duration { return &p.SettleTime }, cmd.SettleTime)
}

func (tx *txn) setCallTimeout(cmd structs.SetCallTimeout) *structs.Refusal {
	return setOnPlugin(tx, cmd.Plugin, func(p *tables.Plugin) *time.Duration { return &p.CallTimeout }, cmd.Timeout)
}

// setOnPlugin gives one of a plugin's settings a value. It writes nothing if it has that already.
func setOnPlugin[V comparable](tx *txn, plugin string, setting func(*tables.Plugin) *V, value V) *structs.Refusal {
	old := tx.Plugin(plugin)
	if old == nil {
		return refuse(structs.ReasonPluginMissing, "plugin %q is not registered", plugin)
	}
	if *setting(old) != value {
		p := *old
		*setting(&p) = value
		tx.PutPlugin(old, &p)
	}
	return nil
}

func (tx *txn) upsertController(cmd structs.UpsertController) *structs.Refusal {
	if tx.Plugin(cmd.Plugin) == nil {
		return pluginNotFound(cmd.Plugin)
	}
	old, c := tx.Controller(cmd.Plugin, cmd.ID), structs.Controller(cmd)
	if old != nil && *old == c {
		return nil
	}
	tx.PutController(old, &c)
	if old == nil || old.Node != c.Node {
		tx.noteController(c.Plugin, c.Node)
		tx.inferLocality(c.Plugin)
	}
	if c.Healthy {
		tx.revivePlugin(c.Plugin)
	}
	return nil
}

// revivePlugin notes that a plugin has gained a controller, so that the calls which
// wait for one, or which another has failed, are tried at once.
func (tx *txn) revivePlugin(id string) {
	old := tx.Plugin(id)
	if old.RevivedIndex != tx.Index {
		p := *old
		p.RevivedIndex = tx.Index
		tx.PutPlugin(old, &p)
	}
	tx.revived.add(id)
}

func (tx *txn) deleteController(cmd structs.DeleteController) {
	if c := tx.Controller(cmd.Plugin, cmd.ID); c != nil {
		tx.removeController(c)
		tx.inferLocality(c.Plugin)
	}
}

func (tx *txn) removeController(c *tables.Controller) {
	tx.PutController(c, nil)
	if old := tx.Plugin(c.Plugin); tx.Format().EndsDeadlinesEarly() {
		p := *old
		p.ControllerRemovedAt = tx.Now
		tx.PutPlugin(old, &p)
	}
}

func (tx *txn) upsertNodePlugin(cmd structs.UpsertNodePlugin) *structs.Refusal {
	n, spec := tx.Node(cmd.Node), structs.NodePlugin(cmd)
	switch {
	case tx.Plugin(spec.Plugin) == nil:
		return pluginNotFound(spec.Plugin)
	case n == nil:
		return refuse(structs.ReasonNodeUnavailable, "node %q is not registered; upsert it before its plugins, or with them", spec.Node)
	}
	spec.Topology = tx.canonicalTopology(spec.Topology)
	instance := tables.Instance{Spec: spec, RevivedIndex: tx.Index}
	if old := n.Instance(spec.Plugin); old != nil {
		instance.RunsController = old.RunsController
	}
	if old := n.Instance(spec.Plugin); old.Healthy() {
		if reflect.DeepEqual(old.Spec, spec) {
			return nil // a repeat, which need not look at all that is on the node
		}
		instance.RevivedIndex = old.RevivedIndex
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
	moved := found && old.Instances[i].Machine() != instance.Machine()
	if moved && tx.Format().TracksMachines() {
		n.ChangedAt = tx.Now
	}
	n.Instances[i].Held, n.Instances[i].Attached = tx.Load(&n, &instance)
	tx.PutNode(old, &n)

	if moved {
		tx.wakeMachine(old)
	}
	tx.wakeMachine(&n)
	tx.startable.add(n.Ref)
	if !found || !maps.Equal(old.Instances[i].Spec.Topology, instance.Spec.Topology) {
		tx.noteController(instance.Spec.Plugin, n.Ref.ID)
		tx.inferLocality(instance.Spec.Plugin)
	}
	if moved || !found {
		tx.noticeReboot(&n, instance.Spec.ExternalNodeID)
	}
	if moved && tx.Format().TracksMachines() {
		tx.machineMoved(n.Ref, instance.Spec.Plugin)
	}
}

// machineMoved follows a change of a node's external ID, after which its sites may be on a
// machine that was replaced, or no longer be.
func (tx *txn) machineMoved(ref tables.NodeRef, plugin string) {
	for _, site := range tx.SitesOnNode(ref) {
		n := tx.Record(ref)
		switch {
		case site.Volume.Plugin != plugin:
		case n.Status == structs.NodeFenced && !n.Replaces(site):
			tx.abandonSite(site, false)
		default:
			tx.touched.add(site.Key())
		}
	}
}

func (tx *txn) collectPlugins(structs.CollectPlugins) {
	for _, p := range tx.Plugins().List() {
		if !tx.pluginInUse(p.Spec.ID) {
			tx.PutPlugin(p, nil)
			for _, f := range tx.FindingsOfPlugin(p.Spec.ID).List() {
				tx.PutFinding(f, nil)
			}
			for _, c := range tx.CapacitiesOf(p.Spec.ID).List() {
				tx.PutCapacity(c, nil)
			}
			tx.wakeAll() // its names for machines no longer keep a fencer from being called
		}
	}
}

func (tx *txn) pluginInUse(id string) bool {
	if tx.ControllersOf(id).First() != nil || tx.VolumesOfPlugin(id).First() != nil || tx.SitesOfPlugin(id).First() != nil {
		return true
	}
	for n := range tx.NodesOfPlugin(id) {
		if !n.Instance(id).Removed {
			return true
		}
	}
	for snapshot := range tx.Snapshots("").All {
		if snapshot.Plugin == id {
			return true
		}
	}
	return false
}
