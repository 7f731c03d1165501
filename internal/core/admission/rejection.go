package admission

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// flaw is a reason to refuse, numbered in the order in which they are given.
type flaw uint8

const (
	volumeNotFound flaw = iota
	volumeUnavailable
	capabilityUnsupported
	modeConflict
	inUse
	nodeUnavailable
	pluginMissing
	pluginUnhealthy
	controllerUnhealthy
	topologyMismatch
	volumeLimit
	none
)

var reasons = [none + 1]structs.Reason{
	volumeNotFound:        structs.ReasonVolumeNotFound,
	volumeUnavailable:     structs.ReasonVolumeUnavailable,
	capabilityUnsupported: structs.ReasonCapabilityUnsupported,
	modeConflict:          structs.ReasonModeConflict,
	inUse:                 structs.ReasonInUse,
	nodeUnavailable:       structs.ReasonNodeUnavailable,
	pluginMissing:         structs.ReasonPluginMissing,
	pluginUnhealthy:       structs.ReasonPluginUnhealthy,
	controllerUnhealthy:   structs.ReasonControllerUnhealthy,
	topologyMismatch:      structs.ReasonTopologyMismatch,
	volumeLimit:           structs.ReasonVolumeLimit,
}

// Rejection is the outcome of admission. It puts off building its sentence,
// since a scheduler rejects thousands of nodes and reads few of the reasons.
type Rejection struct {
	flaw   flaw
	demand *Demand
	node   *tables.Node
}

// Reason is empty if the claims are admitted.
func (r Rejection) Reason() structs.Reason { return reasons[r.flaw] }

// Refusal is nil if the claims are admitted. node is the ID that was asked for.
func (r Rejection) Refusal(node string) *structs.Refusal {
	if r.flaw == none {
		return nil
	}
	return &structs.Refusal{Reason: r.Reason(), Message: fmt.Sprintf("volume %q %s", r.demand.Key, r.cause(node))}
}

func (r Rejection) cause(node string) string {
	d := r.demand
	switch holder := d.Usage.Holder; r.flaw {
	case volumeNotFound:
		return "is not registered"
	case volumeUnavailable:
		return fmt.Sprintf("is %s and takes no new claims", d.Volume.Status)
	case capabilityUnsupported:
		return fmt.Sprintf("cannot be used as %s: it offers %v", d.Capability, d.Volume.Spec.Capabilities)
	case modeConflict:
		return fmt.Sprintf("cannot be used as %s while allocation %q on node %q holds it as %s",
			d.Capability, holder.Key.Allocation, holder.Node.ID, holder.Capability)
	case inUse:
		return fmt.Sprintf("is held as %s by allocation %q on node %q; stop that allocation first, or in the same plan",
			holder.Capability, holder.Key.Allocation, holder.Node.ID)
	}
	return fmt.Sprintf("cannot be used on node %q: %s", node, r.nodeCause())
}

func (r Rejection) nodeCause() string {
	spec := r.demand.Volume.Spec
	switch r.flaw {
	case pluginMissing:
		return fmt.Sprintf("plugin %q does not run there", spec.Plugin)
	case pluginUnhealthy:
		return fmt.Sprintf("plugin %q is unhealthy there", spec.Plugin)
	case controllerUnhealthy:
		return fmt.Sprintf("plugin %q has no healthy controller to attach it", spec.Plugin)
	case topologyMismatch:
		return fmt.Sprintf("the node is in %q, and the volume needs one of %q",
			r.node.Instance(spec.Plugin).Spec.Topology, spec.Topologies)
	case volumeLimit:
		return fmt.Sprintf("that would pass the node's limit of %d volumes of plugin %q",
			r.node.Instance(spec.Plugin).Spec.MaxVolumes, spec.Plugin)
	}
	switch {
	case r.node == nil:
		return "the node is not registered"
	case r.node.Ready():
		return "the node is draining"
	}
	return "the node is " + string(r.node.Status)
}
