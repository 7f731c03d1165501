package admission

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// flaw is a reason to refuse.
type flaw uint8

const (
	none flaw = iota
	volumeNotFound
	volumeUnavailable
	capabilityUnsupported
	modeUnsupported
	modeConflict
	inUse
	nodeUnavailable
	pluginMissing
	ownerUnsupported
	pluginUnhealthy
	controllerUnhealthy
	topologyMismatch
	noCapacity
	volumeLimit
)

// flaws gives each its reason, and its rank: of several, the lowest is given.
var flaws = [...]struct {
	rank   int
	reason structs.Reason
}{
	volumeNotFound:        {1, structs.ReasonVolumeNotFound},
	volumeUnavailable:     {2, structs.ReasonVolumeUnavailable},
	capabilityUnsupported: {3, structs.ReasonCapabilityUnsupported},
	modeUnsupported:       {3, structs.ReasonCapabilityUnsupported},
	modeConflict:          {4, structs.ReasonModeConflict},
	inUse:                 {5, structs.ReasonInUse},
	nodeUnavailable:       {6, structs.ReasonNodeUnavailable},
	pluginMissing:         {7, structs.ReasonPluginMissing},
	ownerUnsupported:      {7, structs.ReasonCapabilityUnsupported},
	pluginUnhealthy:       {8, structs.ReasonPluginUnhealthy},
	controllerUnhealthy:   {9, structs.ReasonControllerUnhealthy},
	topologyMismatch:      {10, structs.ReasonTopologyMismatch},
	noCapacity:            {11, structs.ReasonNoCapacity},
	volumeLimit:           {12, structs.ReasonVolumeLimit},
	none:                  {13, ""},
}

func (f flaw) before(other flaw) bool { return flaws[f].rank < flaws[other].rank }

// Rejection is the outcome of admission. It puts off building its sentence,
// since a scheduler rejects thousands of nodes and reads few of the reasons.
type Rejection struct {
	flaw   flaw
	demand *Demand
	node   *tables.Node
}

// Reason is empty if the claims are admitted.
func (r Rejection) Reason() structs.Reason { return flaws[r.flaw].reason }

// Refusal is nil if the claims are admitted. node is the ID that was asked for.
func (r Rejection) Refusal(node string) *structs.Refusal {
	if r.flaw == none {
		return nil
	}
	if r.demand == nil {
		return &structs.Refusal{Reason: r.Reason(), Message: fmt.Sprintf("node %q is %s", node, unavailability(r.node))}
	}
	return &structs.Refusal{Reason: r.Reason(), Message: fmt.Sprintf("volume %q %s", r.demand.Key, r.cause(node))}
}

func (r Rejection) cause(node string) string {
	d, holder := r.demand, r.demand.Usage.Holder
	onNode := func(format string, args ...any) string {
		return fmt.Sprintf("cannot be used on node %q: %s", node, fmt.Sprintf(format, args...))
	}
	switch r.flaw {
	case volumeNotFound:
		return "is not registered"
	case volumeUnavailable:
		if d.Volume.ShownStatus() == structs.VolumeCreating {
			return "has no disk yet"
		}
		return fmt.Sprintf("is %s and takes no new claims", d.Volume.ShownStatus())
	case capabilityUnsupported:
		return fmt.Sprintf("cannot be used as %s: it offers %v", d.Capability, d.Volume.Spec.Capabilities)
	case modeUnsupported:
		return fmt.Sprintf("cannot be used as %s: the nodes of plugin %q cannot mount it so", d.Capability, d.disk.Plugin)
	case modeConflict:
		return fmt.Sprintf("cannot be used as %s while allocation %q on node %q holds it as %s",
			d.Capability, holder.Key.Allocation, holder.Node.ID, holder.Capability)
	case inUse:
		return fmt.Sprintf("is held as %s by allocation %q on node %q; stop that allocation first, or in the same plan",
			holder.Capability, holder.Key.Allocation, holder.Node.ID)
	case nodeUnavailable:
		return onNode("the node is %s", unavailability(r.node))
	case pluginMissing:
		return onNode("plugin %q does not run there", d.disk.Plugin)
	case ownerUnsupported:
		return onNode("the claim names an owner, and the node cannot keep a mount to one; upgrade its agent, or name no owner")
	case pluginUnhealthy:
		if problem := r.node.Instance(d.disk.Plugin).Spec.Problem; problem != "" {
			return onNode("plugin %q is unhealthy there: %q", d.disk.Plugin, problem)
		}
		return onNode("plugin %q is unhealthy there", d.disk.Plugin)
	case controllerUnhealthy:
		return onNode("plugin %q has no healthy controller to attach it", d.disk.Plugin)
	case topologyMismatch:
		return onNode("the node is in %q, and the volume needs one of %q",
			r.node.Instance(d.disk.Plugin).Spec.Topology, d.Volume.Spec.Topologies)
	case noCapacity:
		return onNode("its disk needs %d bytes, and plugin %q has %d left there", d.Resource.NeededBytes(), d.disk.Plugin, d.RoomOn(r.node))
	case volumeLimit:
		return onNode("that would pass the node's limit of %d volumes of plugin %q",
			r.node.Instance(d.disk.Plugin).Spec.MaxVolumes, d.disk.Plugin)
	case none:
	}
	return ""
}

func unavailability(n *tables.Node) string {
	switch {
	case n == nil:
		return "not registered"
	case n.Ready():
		return "draining"
	}
	return string(n.Status)
}
