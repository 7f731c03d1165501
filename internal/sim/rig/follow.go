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
		switch c := command.(type) {
		case structs.UpsertPlugin:
			r.notePlugin(structs.Plugin(c))
		case structs.Register:
			r.disks[structs.Volume(c).Key()] = storagesim.Disk{Plugin: c.Plugin, ExternalID: c.ExternalID}
			r.Storage.SetVolume(structs.Volume(c).Key(), r.Disk(structs.Volume(c).Key()))
		case structs.SetPolicy:
			r.Storage.SetForceDetachAfter(c.ForceDetachAfter)
		case structs.UpsertNode:
			r.followNode(before, c.ID)
		case structs.UpsertNodePlugin:
			r.followInstances(c.Node)
		case structs.FenceNode:
			r.Storage.NodeFenced(c.ID)
		case structs.DeleteNode:
			r.followDeletion(before, c)
		case structs.Plan:
			for _, p := range c.Place {
				r.followAllocation(before, p.Allocation.ID)
			}
		case structs.UpsertAllocation:
			r.followAllocation(before, c.ID)
		case structs.DeleteAllocation:
			r.followAllocation(before, c.ID)
		case structs.Sync:
			r.followAll(before)
		case structs.Adopt:
			r.followAdoption(c)
		case structs.Unpublish:
			r.followUnpublish(before, c)
		case structs.ForceRelease:
			if r.Storage.Force(r.Disk(c.Volume), c.Node); c.Detached {
				shown, _ := snap.Volume(c.Volume)
				r.Storage.Clean(r.Disk(c.Volume), c.Node, shown)
			}
		case structs.Deregister:
			if c.Force != nil {
				r.Storage.Force(r.Disk(c.Volume), "")
			}
		}
	}
}

func (r *Rig) followDeletion(before *tables.Tables, c structs.DeleteNode) {
	n := before.Node(c.ID)
	if n != nil && r.tables().Record(n.Ref) == nil {
		r.deleted[c.ID] = n.Ref.Incarnation
	} else if n != nil || c.Incarnation == 0 || c.Incarnation != r.deleted[c.ID] {
		return
	}
	r.Storage.NodeDeleted(c.ID, c.Terminated)
}

func (r *Rig) followAll(before *tables.Tables) {
	for _, t := range []*tables.Tables{before, r.tables()} {
		for n := range t.Nodes().All {
			r.followNode(before, n.Ref.ID)
		}
	}
	for _, t := range []*tables.Tables{before, r.tables()} {
		for a := range t.Allocations().All {
			r.followAllocation(before, a.Spec.ID)
		}
	}
}

func (r *Rig) followNode(before *tables.Tables, id string) {
	old, n := before.Node(id), r.tables().Node(id)
	switch {
	case n == nil:
		r.Storage.NodeDeleted(id, false)
		return
	case n.Ready():
		r.Storage.NodeReady(id)
	case n.Down():
		r.Storage.NodeDown(id)
	default:
		r.Storage.NodeFenced(id)
	}
	if old != nil && old.BootID != n.BootID {
		r.Storage.Reboot(id)
	}
}

// followInstances tells storage which machine a node is, and how many volumes
// fit there: the most that any of its records allows, or that are under way.
func (r *Rig) followInstances(id string) {
	t := r.tables()
	n := t.Node(id)
	if n == nil {
		return
	}
	var machines []string
	for _, instance := range n.Instances {
		m := instance.Machine()
		machines = append(machines, m.ExternalNodeID)
		limit := len(slices.DeleteFunc(t.SitesOnMachine(m).List(), func(s *tables.Site) bool { return !s.Attached() }))
		for other := range t.NodesOfMachine(m) {
			allowed := other.Instance(m.Plugin).Spec.MaxVolumes
			if limit = max(limit, allowed); allowed == 0 {
				limit = 0
				break
			}
		}
		r.Storage.SetLimit(m.Plugin, m.ExternalNodeID, limit)
	}
	r.Storage.Identify(id, machines...)
}

func (r *Rig) followAllocation(before *tables.Tables, id string) {
	old, a := before.Allocation(id), r.tables().Allocation(id)
	if a == nil {
		r.Storage.LoseAllocation(id)
		return
	}
	if old == nil || old.Spec.Node != a.Spec.Node || old.Spec.Status.Ended() && !a.Spec.Status.Ended() {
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
	r.Storage.GiveUp(r.Disk(c.Key.Volume), c.TargetPath, cmd.Unmounted)
}
