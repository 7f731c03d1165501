package rig

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// followOperator does in the simulated world what an operator has vouched for.
// before is the state that they saw.
func (r *Rig) followOperator(before *state.Snapshot, command structs.Command) {
	switch c := command.(type) {
	case structs.SetPolicy:
		r.Storage.SetForceDetachAfter(c.ForceDetachAfter)
	case structs.SetSettleTime:
		r.formerSettleTime = max(r.formerSettleTime, tables.Of(before).LongestSettleTime())
	case structs.FenceNode:
		r.followNode(tables.Of(before), c.ID)
	case structs.FenceMachine:
		r.Storage.MachineFenced(c.Node, c.ExternalNodeID, c.Terminated, disksOnPresentMachine(tables.Of(before), c)...)
	case structs.ForceRelease:
		r.followForce(before, c)
	case structs.Deregister:
		if c.Force != nil {
			r.followForce(before, structs.ForceRelease{Volume: c.Volume})
		}
		if v := tables.Of(before).Volume(c.Volume.Canonical()); v != nil {
			r.kept[storagesim.Disk(v.Disk())] = true
		}
	case structs.DetachStray:
		disk := r.diskIn(tables.Of(before), c.Volume)
		if c.Node != "" {
			c.ExternalNodeID = r.Machine(c.Node, disk.Plugin)
		}
		r.Storage.Disown(disk, c.ExternalNodeID)
	case structs.DeleteVolume:
		if shown, ok := before.Volume(c.Volume); ok && c.Gone {
			r.destroy(shown.Volume.Plugin, shown.Volume.ExternalID, shown.Provisioning)
		}
	case structs.DeleteSnapshot:
		if shown, ok := before.VolumeSnapshot(c.Snapshot); ok && c.Gone {
			r.destroy(shown.Plugin, shown.ExternalID, &shown.ProvisioningView)
		}
	}
}

// disksOnPresentMachine returns the disks that a node's present machine has under the name of the one that is fenced.
func disksOnPresentMachine(t *tables.Tables, c structs.FenceMachine) (disks []storagesim.Disk) {
	for _, site := range t.SitesOnNodeID(c.Node) {
		if n := t.Record(site.Node); n != nil && site.ExternalNodeID == c.ExternalNodeID && !n.Replaces(site) {
			disks = append(disks, storagesim.Disk(site.Key().Disk()))
		}
	}
	return disks
}

func (r *Rig) destroy(plugin, externalID string, shown *structs.ProvisioningView) {
	var name string
	if shown != nil {
		name = shown.Name
	}
	r.Storage.Destroy(storagesim.Disk{Plugin: plugin, ExternalID: externalID}, name)
}

func (r *Rig) followForce(before *state.Snapshot, c structs.ForceRelease) {
	t := tables.Of(before)
	if shown, registered := before.Volume(c.Volume); registered {
		disk := r.diskIn(t, c.Volume)
		r.Storage.Force(disk, c.Node)
		if c.Detached {
			r.Storage.Clean(disk, c.Node, shown)
		}
	}

	// The name also means the leftovers that bear it, of disks that are no volume now.
	node, _ := before.Node(c.Node)
	leftovers, _ := before.Leftovers(state.Paging{}) // only paging can fail
	for _, l := range leftovers.Items {
		disk := storagesim.Disk{Plugin: l.Plugin, ExternalID: l.ExternalID}
		there := c.Node == "" || c.Node == l.Node ||
			slices.ContainsFunc(node.Plugins, func(p structs.NodePlugin) bool { return p.ExternalNodeID == l.ExternalNodeID })
		if !there || l.Volume != c.Volume.Canonical() || t.VolumeOfDisk(tables.Disk(disk)) != nil {
			continue
		}
		r.Storage.Force(disk, l.Node)
		if c.Detached {
			r.Storage.Remove(disk, func(e storagesim.Effect) bool { return e.Machine == l.ExternalNodeID })
		}
	}
}
