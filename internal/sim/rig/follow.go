package rig

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// follow makes true in the simulated world what accepted commands have said of it.
func (r *Rig) follow(snap *state.Snapshot, commands []structs.Command) {
	before := tables.Of(snap)
	for _, command := range commands {
		if c, ok := command.(structs.UpsertNode); ok {
			r.followReplacement(before, c.ID)
		}
	}
	for _, command := range commands {
		r.followHost(before, command)
		r.followOperator(snap, command)
	}
	r.followGivenUpMounts()
}

// followHost follows what a host reports.
func (r *Rig) followHost(before *tables.Tables, command structs.Command) {
	switch c := command.(type) {
	case structs.UpsertPlugin:
		r.notePlugin(structs.Plugin(c))
	case structs.Register:
		r.Storage.SetVolume(structs.Volume(c).Key(), storagesim.Disk{Plugin: c.Plugin, ExternalID: c.ExternalID})
	case structs.CreateVolume:
		if before.Volume(c.Volume.Key()) == nil {
			r.Storage.SetVolume(c.Volume.Key(), storagesim.Disk{Plugin: c.Volume.Plugin})
		}
	case structs.UpsertNode:
		r.followNode(before, c.ID)
	case structs.SetNodeStatus:
		r.followNode(before, c.ID)
	case structs.DrainNode:
		r.followNode(before, c.ID)
	case structs.UpsertNodePlugin:
		r.followInstances(c.Node)
	case structs.DeleteNode:
		r.followDeletion(before, c)
	case structs.Plan:
		for _, id := range c.Stop {
			if r.tables().Allocation(id) != nil {
				r.followAllocation(id)
			}
		}
		for _, p := range c.Place {
			r.followAllocation(p.Allocation.ID)
		}
	case structs.UpsertAllocation:
		r.followAllocation(c.ID)
	case structs.SetAllocationStatus:
		r.followAllocation(c.ID)
	case structs.DeleteAllocation:
		r.followAllocation(c.ID)
	case structs.Sync:
		r.followAll(before)
	case structs.Adopt:
		r.followAdoption(c)
	case structs.Unpublish:
		r.followUnpublish(before, c)
	}
}

func (r *Rig) followDeletion(before *tables.Tables, c structs.DeleteNode) {
	n := before.Node(c.ID)
	switch {
	case n != nil && r.tables().Record(n.Ref) == nil:
		r.forgetNode(n.Ref, c.Terminated)
		for _, site := range before.SitesOnNode(n.Ref) {
			if c.Terminated && site.Stray && !n.Replaces(site) { // it may have what another node made on that machine
				r.Storage.Terminate(storagesim.Disk(site.Key().Disk()), site.ExternalNodeID)
			}
		}
	case c.Terminated && c.Incarnation != 0 && (n != nil || c.Incarnation != r.deleted[c.ID]):
		r.followTermination(before, tables.NodeRef{ID: c.ID, Incarnation: c.Incarnation})
	case n == nil && c.Incarnation != 0 && c.Incarnation == r.deleted[c.ID]:
		r.Storage.NodeDeleted(c.ID, c.Terminated)
	}
}

// followTermination destroys what an earlier record of a node has left behind.
func (r *Rig) followTermination(before *tables.Tables, ref tables.NodeRef) {
	for _, site := range before.SitesOnNode(ref) {
		r.Storage.Terminate(storagesim.Disk(site.Key().Disk()), site.ExternalNodeID)
	}
}

func (r *Rig) forgetNode(ref tables.NodeRef, terminated bool) {
	r.deleted[ref.ID] = ref.Incarnation
	delete(r.reported, ref.ID)
	delete(r.machines, ref.ID)
	r.Storage.NodeDeleted(ref.ID, terminated)
}

func (r *Rig) followAll(before *tables.Tables) {
	for _, t := range []*tables.Tables{before, r.tables()} {
		for n := range t.Nodes().All {
			r.followNode(before, n.Ref.ID)
		}
	}
	for _, t := range []*tables.Tables{before, r.tables()} {
		for a := range t.Allocations().All {
			r.followAllocation(a.Spec.ID)
		}
	}
}

// hasBooted reports whether commands have told of a boot that is new to the host
// too. After a restore, the records may merely be catching up.
func (r *Rig) hasBooted(before *tables.Tables, n *tables.Node) bool {
	old := before.Node(n.Ref.ID)
	known, ok := r.reported[n.Ref.ID]
	return ok && n.BootID != known.BootID && (old == nil || n.BootID != old.BootID)
}

// followReplacement takes a new boot ID and a new external ID, when they come
// together, for another machine.
func (r *Rig) followReplacement(before *tables.Tables, id string) {
	n := r.tables().Node(id)
	if n == nil || !r.hasBooted(before, n) {
		return
	}
	machines := externalIDs(n)
	if slices.ContainsFunc(r.machines[id], func(old string) bool { return !slices.Contains(machines, old) }) {
		r.Storage.Replace(id, machines...)
	}
}

func externalIDs(n *tables.Node) []string {
	var machines []string
	for _, instance := range n.Instances {
		machines = append(machines, instance.Spec.ExternalNodeID)
	}
	return machines
}

func (r *Rig) followNode(before *tables.Tables, id string) {
	n := r.tables().Node(id)
	switch {
	case n == nil:
		if old := before.Node(id); old != nil {
			r.forgetNode(old.Ref, false)
		}
		return
	case n.Ready():
		r.Storage.NodeReady(id)
	case n.Down():
		r.Storage.NodeDown(id)
	default:
		r.Storage.NodeFenced(id)
	}

	known, ok := r.reported[id]
	booted := r.hasBooted(before, n)
	if booted {
		r.Storage.Reboot(id)
	}
	if booted || !ok {
		known.BootID = n.BootID
		for _, machine := range externalIDs(n) {
			r.bootOfMachine[machine] = n.BootID
		}
	}
	r.reported[id] = structs.Node{ID: id, Down: !n.Ready(), Draining: n.Draining, BootID: known.BootID}
}

// followInstances tells storage which machine a node is, and how many volumes
// fit there: the most that any of its records allows, or that are under way.
func (r *Rig) followInstances(id string) {
	t := r.tables()
	n := t.Node(id)
	if n == nil {
		return
	}
	for _, instance := range n.Instances {
		m := instance.Machine()
		r.Storage.AddTopology(m.Plugin, m.ExternalNodeID, instance.Spec.Topology)
		if r.bootOfMachine[m.ExternalNodeID] == "" {
			r.bootOfMachine[m.ExternalNodeID] = n.BootID
		}
		limit := len(slices.DeleteFunc(t.SitesOnMachine(m).List(), func(s *tables.Site) bool { return !s.Attached() }))
		for other := range t.NodesOfMachine(m) {
			allowed := other.Instance(m.Plugin).Spec.MaxVolumes
			limit = max(limit, allowed)
			if allowed == 0 {
				limit = 0
				break
			}
		}
		r.Storage.SetLimit(m.Plugin, m.ExternalNodeID, limit)
	}
	r.machines[id] = externalIDs(n)
	r.Storage.Identify(id, r.machines[id]...)
}

func (r *Rig) followAllocation(id string) {
	old, known := r.allocations[id]
	a := r.tables().Allocation(id)
	if a == nil {
		delete(r.allocations, id)
		r.Storage.LoseAllocation(id)
		return
	}
	r.allocations[id] = a.Spec
	if !known || old.Node != a.Spec.Node || old.Status.Ended() && !a.Spec.Status.Ended() {
		r.Storage.LoseAllocation(id) // any earlier one with this ID
		r.Storage.StartAllocation(id, a.Spec.Node)
	}
	if a.Spec.Status == structs.AllocationLost {
		r.Storage.LoseAllocation(id)
	} else if a.Spec.Status.Ended() {
		r.Storage.EndAllocation(id)
	}
}

func (r *Rig) followAdoption(cmd structs.Adopt) {
	t := r.tables()
	for c := range t.ClaimsOfAllocation(cmd.Allocation).All {
		if c.TargetPath == cmd.TargetPath && c.Index == t.Index {
			site := t.Site(c.Site)
			r.presetSite(site)
			r.presetMount(site, c.Key.Allocation, c.TargetPath, c.ReadOnly)
			r.followInstances(c.Node.ID)
		}
	}
}

func (r *Rig) followUnpublish(before *tables.Tables, cmd structs.Unpublish) {
	cmd.Claim.Volume = cmd.Claim.Volume.Canonical()
	c := before.Claim(cmd.Claim)
	if c == nil || !c.Started() {
		return
	}
	r.Storage.GiveUp(r.diskIn(before, c.Key.Volume), c.TargetPath, cmd.Unmounted)
}
