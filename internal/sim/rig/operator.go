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
	case structs.RaiseFormat:
		r.Storage.SetLevel(r.Snapshot().FormatLevel())
	case structs.FenceNode:
		r.followNode(tables.Of(before), c.ID)
	case structs.FenceMachine:
		r.Storage.MachineFenced(c.Node, c.ExternalNodeID, c.Terminated)
	case structs.ForceRelease:
		r.followForce(before, c)
	case structs.Deregister:
		if c.Force != nil {
			r.followForce(before, structs.ForceRelease{Volume: c.Volume})
		}
		if shown, _ := before.Volume(c.Volume); shown.Provisioning != nil {
			r.kept[shown.Provisioning.Name] = true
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
	}
}

func (r *Rig) destroy(plugin, externalID string, shown *structs.ProvisioningView) {
	var name string
	if shown != nil {
		name = shown.Name
	}
	r.Storage.Destroy(storagesim.Disk{Plugin: plugin, ExternalID: externalID}, name)
}

func (r *Rig) followForce(before *state.Snapshot, c structs.ForceRelease) {
	disk := r.diskIn(tables.Of(before), c.Volume)
	shown, registered := before.Volume(c.Volume)
	if !registered {
		// The name means the leftovers that bear it, of whichever disk.
		leftovers, _ := before.Leftovers(state.Paging{}) // only paging can fail
		for _, l := range leftovers.Items {
			if l.Volume == c.Volume.Canonical() && (c.Node == "" || c.Node == l.Node) {
				r.Storage.ForceMachine(storagesim.Disk{Plugin: l.Plugin, ExternalID: l.ExternalID}, l.Node, l.ExternalNodeID, c.Detached)
			}
		}
		return
	}

	// While a machine that the node used to be has the volume, that one is meant.
	node, _ := before.Node(c.Node)
	for _, claim := range shown.Claims() {
		if claim.Node == c.Node && slices.Contains(node.ReplacedMachines, claim.ExternalNodeID) {
			r.Storage.ForceMachine(disk, c.Node, claim.ExternalNodeID, c.Detached)
			return
		}
	}
	r.Storage.Force(disk, c.Node)
	if c.Detached {
		r.Storage.Clean(disk, c.Node, shown)
	}
}
