package structs

import (
	"fmt"
	"time"
)

// Each command in this file changes one thing about a record that exists, and
// leaves the rest as it is.

// DrainNode keeps new claims off a node, or with Draining false, lets them on again.
type DrainNode struct {
	ID       string `json:"id" cbor:"1,keyasint,omitempty"`
	Draining bool   `json:"draining" cbor:"2,keyasint,omitempty"`
}

// SetNodeStatus marks a node down or ready. See [Node] for its fields.
//
// With package hub, this is the hub's to send, as [UpsertNode] is.
type SetNodeStatus struct {
	ID     string `json:"id" cbor:"1,keyasint,omitempty"`
	Down   bool   `json:"down,omitempty" cbor:"2,keyasint,omitempty"`
	BootID string `json:"boot_id,omitempty" cbor:"3,keyasint,omitempty"`

	Identity Identity `json:"identity,omitzero" cbor:"30,keyasint,omitempty"`

	// AsOf is the index of the state that said what the node had to stop. If the node was
	// fenced after that, marking it ready is refused as [ReasonStale]. From format level 3
	// on, so it is without one, unless the node has rebooted.
	AsOf uint64 `json:"as_of,omitempty" cbor:"4,keyasint,omitempty"`

	// Silent goes with Down, and says that the fault may not be the node's, as when most
	// nodes fall silent at once. The policy neither fences such a node nor detaches from it,
	// until it is reported down without this. It needs format level 3.
	Silent bool `json:"silent,omitempty" cbor:"40,keyasint,omitempty"`
}

// SetAllocationStatus reports an allocation's status.
type SetAllocationStatus struct {
	ID     string           `json:"id" cbor:"1,keyasint,omitempty"`
	Status AllocationStatus `json:"status" cbor:"2,keyasint,omitempty"`
}

// ArmNode records that one boot of a node fences itself when it loses touch with
// the leader. The record ends with that boot, and the command is refused as
// [ReasonStale] for any other.
type ArmNode struct {
	ID     string `json:"id" cbor:"1,keyasint,omitempty"`
	BootID string `json:"boot_id" cbor:"2,keyasint,omitempty"`

	// SelfFenceTime is how long after its last contact the machine has stopped
	// writing, at the latest. Zero says that it no longer fences itself.
	SelfFenceTime time.Duration `json:"self_fence_time,omitempty" cbor:"3,keyasint,omitempty"`

	// AsOf, if set, is the index of a state whose mounts the node all knows of. If the host
	// has adopted another there since, the command is [ReasonStale]. It needs format level 3.
	AsOf uint64 `json:"as_of,omitempty" cbor:"30,keyasint,omitempty"`
}

// SetMountProblem reports what is wrong with a claim's mount although it is there: it has
// turned read-only, say, or does not answer. The claim stays mounted and shows the problem as
// its blocker, and no successor takes its attachment over. It needs format level 3.
type SetMountProblem struct {
	// The report is ignored unless the claim is on record with that path.
	Claim      ClaimKey `json:"claim" cbor:"1,keyasint,omitempty"`
	TargetPath string   `json:"target_path" cbor:"2,keyasint,omitempty"`

	// Problem is for a person. Empty says that the mount works again.
	Problem string `json:"problem,omitempty" cbor:"3,keyasint,omitempty"`
}

func (c SetMountProblem) String() string {
	mount := fmt.Sprintf("the mount of %q for %q", c.Claim.Volume, c.Claim.Allocation)
	if c.Problem == "" {
		return mount + " works"
	}
	return fmt.Sprintf("%s has a problem: %q", mount, c.Problem)
}

// Validate implements [Command].
func (c SetMountProblem) Validate() error {
	var f faults
	f.volumeKey(c.Claim.Volume)
	f.id("Claim.Allocation", c.Claim.Allocation)
	if c.TargetPath == "" {
		f.add("TargetPath", "is empty")
	}
	f.optionalPath("TargetPath", c.TargetPath)
	f.text("Problem", c.Problem, MaxTextBytes)
	return f.err("mount problem")
}

func (c DrainNode) String() string {
	return fmt.Sprintf("node %q is %sdraining", c.ID, when(!c.Draining, "not "))
}

// Validate implements [Command].
func (c DrainNode) Validate() error {
	var f faults
	f.id("ID", c.ID)
	return f.err("drain")
}

func (c SetNodeStatus) String() string {
	return UpsertNode{ID: c.ID, Down: c.Down, BootID: c.BootID}.String() + when(c.Silent, ", silent")
}

// Validate implements [Command].
func (c SetNodeStatus) Validate() error {
	var f faults
	f.node(Node{ID: c.ID, BootID: c.BootID, Identity: c.Identity})
	if c.Silent && !c.Down {
		f.malformed("Silent", "is set without Down")
	}
	return f.err("node status")
}

func (c SetAllocationStatus) String() string {
	return fmt.Sprintf("allocation %q is %q", c.ID, c.Status)
}

// Validate implements [Command].
func (c SetAllocationStatus) Validate() error {
	var f faults
	f.id("ID", c.ID)
	if c.Status == "" {
		f.malformed("Status", "is empty")
	}
	f.allocationStatus(c.Status)
	return f.err("allocation status")
}

func (c ArmNode) String() string {
	if c.SelfFenceTime == 0 {
		return fmt.Sprintf("node %q, boot %q, does not fence itself", c.ID, c.BootID)
	}
	return fmt.Sprintf("node %q, boot %q, fences itself within %v", c.ID, c.BootID, c.SelfFenceTime)
}

// Validate implements [Command].
func (c ArmNode) Validate() error {
	var f faults
	f.id("ID", c.ID)
	f.id("BootID", c.BootID)
	f.policyTime("SelfFenceTime", c.SelfFenceTime)
	return f.err("arming of a node")
}
