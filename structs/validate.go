package structs

import (
	"fmt"
	"slices"
	"time"
)

const (
	minPolicyTime = 10 * time.Millisecond
	maxPolicyTime = 10 * 365 * 24 * time.Hour // far from the end of the nanosecond clock
)

// Validate implements [Command].
func (c Plan) Validate() error {
	var f faults
	size := len(c.Stop) + len(c.Place)
	for _, p := range c.Place {
		size += len(p.Volumes)
	}
	if !f.within("Plan", size, MaxPlanSize, "stops, placements and claims") {
		return f.err("plan")
	}
	seen := map[string]bool{}
	f.each("Stop", len(c.Stop), func(i int) {
		f.id("", c.Stop[i])
		seen[c.Stop[i]] = true
	})
	f.each("Place", len(c.Place), func(i int) {
		f.placement(c.Place[i])
		f.unique("ID", c.Place[i].Allocation.ID, seen)
	})
	return f.err("plan")
}

func (f *faults) placement(p Placement) {
	f.allocation(p.Allocation)
	f.within("Spec", len(p.Spec), MaxSpecBytes, "bytes")
	if p.Allocation.Stop || p.Allocation.Status.Ended() {
		f.malformed("Allocation", "is stopped or ended already")
	}
	if !f.within("Volumes", len(p.Volumes), MaxPlacementClaims, "requests") {
		return
	}
	seen := map[VolumeKey]bool{}
	f.each("Volumes", len(p.Volumes), func(i int) {
		f.request(p.Volumes[i])
		key := p.Volumes[i].Key(p.Allocation)
		if seen[key] {
			f.malformed("ID", fmt.Sprintf("repeats %.64q", key))
		}
		seen[key] = true
	})
}

func (f *faults) allocation(a Allocation) {
	f.id("ID", a.ID)
	f.namespace("Namespace", a.Namespace)
	f.optionalID("Job", a.Job)
	f.id("Node", a.Node)
	f.notNegative("Index", int64(a.Index))
	f.allocationStatus(a.Status)
}

func (f *faults) allocationStatus(s AllocationStatus) {
	live := []AllocationStatus{"", AllocationPending, AllocationRunning, AllocationUnknown}
	if !s.Ended() && !slices.Contains(live, s) {
		f.malformed("Status", fmt.Sprintf("%.64q is not pending, running, unknown, complete, failed or lost", s))
	}
}

func (f *faults) request(r VolumeRequest) {
	f.volumeKey(VolumeKey{r.Namespace, r.ID})
	if r.Capability != (Capability{}) {
		f.mode("Capability.Mode", r.Capability.Mode)
	}
	f.optionalID("Class", r.Class)
	if r.Owner != nil && (r.Owner.UID == noID || r.Owner.GID == noID) {
		f.add("Owner", "has the ID 4294967295, which stands for none")
	}
}

func (f *faults) mode(field string, m AccessMode) {
	if !slices.Contains(AccessModes(), m) {
		f.malformed(field, fmt.Sprintf("%.64q is not one of %v", m, AccessModes()))
	}
}

func (f *faults) volumeKey(k VolumeKey) {
	f.namespace("volume Namespace", k.Namespace)
	f.id("volume ID", k.ID)
}

func (f *faults) node(n Node) {
	f.id("ID", n.ID)
	f.optionalID("BootID", n.BootID)
	f.optionalID("Identity.Hardware", n.Identity.Hardware)
	f.optionalID("Identity.Directory", n.Identity.Directory)
	if n.Identity != (Identity{}) && n.BootID == "" {
		f.add("Identity", "is given without a BootID")
	}
}

func (f *faults) decision(d Decision) {
	f.id("Decision.By", d.By)
	f.text("Decision.Why", d.Why, MaxTextBytes)
	if d.Why == "" {
		f.add("Decision.Why", "is empty")
	}
	if d.AsOf == 0 {
		f.add("Decision.AsOf", "is zero, not the index of the state that was decided on")
	}
}

// Validate implements [Command].
func (c Claim) Validate() error {
	var f faults
	f.id("Allocation", c.Allocation)
	f.request(c.Volume)
	return f.err("claim")
}

// Validate implements [Command].
func (c Adopt) Validate() error {
	var f faults
	f.id("Allocation", c.Allocation)
	f.request(c.Volume)
	if c.TargetPath == "" {
		f.malformed("TargetPath", "is empty")
	}
	f.optionalPath("TargetPath", c.TargetPath)
	f.optionalPath("StagingPath", c.StagingPath)
	f.stringMap("PublishContext", c.PublishContext)
	f.optionalID("ExternalNodeID", c.ExternalNodeID)
	return f.err("adoption")
}

// Validate implements [Command].
func (c Unpublish) Validate() error {
	var f faults
	f.volumeKey(c.Claim.Volume)
	f.id("Claim.Allocation", c.Claim.Allocation)
	if c.Claim.Generation == 0 {
		f.add("Claim.Generation", "is zero; take the key from the claim's view")
	}
	return f.err("unpublish")
}

// Validate implements [Command].
func (c Register) Validate() error {
	var f faults
	f.volumeKey(VolumeKey{c.Namespace, c.ID})
	f.id("Plugin", c.Plugin)
	f.id("ExternalID", c.ExternalID)
	f.notNegative("Bytes", c.Bytes)
	f.volumeOptions(Volume(c))
	return f.err("volume")
}

func (f *faults) volumeOptions(v Volume) {
	if f.within("Capabilities", len(v.Capabilities), MaxMapEntries, "entries") {
		f.each("Capabilities", len(v.Capabilities), func(i int) { f.mode("Mode", v.Capabilities[i].Mode) })
	}
	f.topologies(v.Topologies)
	f.optionalID("FSType", v.FSType)
	if f.within("MountFlags", len(v.MountFlags), MaxMapEntries, "entries") {
		f.texts("MountFlags", v.MountFlags)
	}
	f.stringMap("Context", v.Context)
	f.text("SecretRef", v.SecretRef, MaxTextBytes)
}

// Validate implements [Command].
func (c Pause) Validate() error {
	var f faults
	f.volumeKey(VolumeKey(c))
	return f.err("pause")
}

// Validate implements [Command].
func (c Resume) Validate() error {
	var f faults
	f.volumeKey(VolumeKey(c))
	return f.err("resume")
}

// Validate implements [Command].
func (c Deregister) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	if c.Force != nil {
		f.decision(*c.Force)
	}
	if c.Decision != nil {
		f.decision(*c.Decision)
	}
	if c.Force != nil && c.Decision != nil {
		f.malformed("Force and Decision", "are both given")
	}
	return f.err("deregistration")
}

// Validate implements [Command].
func (c ForceRelease) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.optionalID("Node", c.Node)
	f.decision(c.Decision)
	return f.err("force-release")
}

// Validate implements [Command].
func (c UpsertNode) Validate() error {
	var f faults
	f.node(Node(c))
	return f.err("node")
}

// Validate implements [Command].
func (c FenceNode) Validate() error {
	var f faults
	f.id("ID", c.ID)
	f.decision(c.Decision)
	return f.err("fence")
}

// Validate implements [Command].
func (c DeleteNode) Validate() error {
	var f faults
	f.id("ID", c.ID)
	if c.Decision != nil {
		f.decision(*c.Decision)
	}
	return f.err("node deletion")
}

// Validate implements [Command].
func (c UpsertPlugin) Validate() error {
	var f faults
	f.id("ID", c.ID)
	f.notNegative("ExpectedControllers", int64(c.ExpectedControllers))
	f.notNegative("ExpectedNodes", int64(c.ExpectedNodes))
	return f.err("plugin")
}

// Validate implements [Command].
func (c UpsertNodePlugin) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	f.id("Node", c.Node)
	f.id("ExternalNodeID", c.ExternalNodeID)
	f.topology("Topology", c.Topology)
	f.notNegative("MaxVolumes", int64(c.MaxVolumes))
	f.optionalPath("MountRoot", c.MountRoot)
	f.text("Problem", c.Problem, MaxTextBytes)
	return f.err("node plugin")
}

// Validate implements [Command].
func (c DeleteNodePlugin) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	f.id("Node", c.Node)
	return f.err("node plugin deletion")
}

// Validate implements [Command].
func (c UpsertController) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	f.id("ID", c.ID)
	f.optionalID("Node", c.Node)
	f.text("Problem", c.Problem, MaxTextBytes)
	return f.err("controller")
}

// Validate implements [Command].
func (c DeleteController) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	f.id("ID", c.ID)
	return f.err("controller deletion")
}

// Validate implements [Command].
func (CollectPlugins) Validate() error { return nil }

// Validate implements [Command].
func (c UpsertAllocation) Validate() error {
	var f faults
	f.allocation(Allocation(c))
	return f.err("allocation")
}

// Validate implements [Command].
func (c DeleteAllocation) Validate() error {
	var f faults
	f.id("ID", c.ID)
	return f.err("allocation deletion")
}

// Validate implements [Command].
func (c Sync) Validate() error {
	var f faults
	if c.AsOf == 0 {
		f.add("AsOf", "is zero, not a log index that the lists include")
	}
	if !f.within("Sync", len(c.Nodes)+len(c.Allocations), MaxSyncSize, "nodes and allocations") {
		return f.err("sync")
	}
	nodes, allocations := map[string]bool{}, map[string]bool{}
	f.each("Nodes", len(c.Nodes), func(i int) {
		f.node(c.Nodes[i])
		f.unique("ID", c.Nodes[i].ID, nodes)
	})
	f.each("Allocations", len(c.Allocations), func(i int) {
		f.allocation(c.Allocations[i])
		f.unique("ID", c.Allocations[i].ID, allocations)
	})
	return f.err("sync")
}

// Validate implements [Command].
func (c SetPolicy) Validate() error {
	var f faults
	f.policyTime("SettleTime", c.SettleTime)
	f.policyTime("FenceAfter", c.FenceAfter)
	f.policyTime("ForceDetachAfter", c.ForceDetachAfter)
	return f.err("policy")
}

func (f *faults) policyTime(field string, d time.Duration) {
	f.notNegative(field, int64(d))
	if d > 0 && d < minPolicyTime {
		f.add(field, fmt.Sprintf("is %v, under the minimum of %v; is a unit missing?", d, minPolicyTime))
	}
	if d > maxPolicyTime {
		f.add(field, "is over the limit of ten years")
	}
}

// Validate implements [Command].
func (c RaiseFormat) Validate() error {
	var f faults
	if c.Level < 1 || c.Level > FormatLevel {
		f.malformed("Level", fmt.Sprintf("is %d, and this release knows levels 1 to %d", c.Level, FormatLevel))
	}
	return f.err("format level")
}

// Validate checks that r can be recorded: its context must keep to the limits.
func (r AttachResult) Validate() error {
	var f faults
	f.stringMap("PublishContext", r.PublishContext)
	return f.err("attach result")
}
