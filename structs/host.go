package structs

import "time"

// Node mirrors one of the host's nodes.
type Node struct {
	ID string `json:"id" cbor:"1,keyasint,omitempty"`

	// Down says that the host has lost touch with the node, which may still
	// be running. Reporting a node as not down makes it ready, so its agent must have
	// stopped its lost allocations by then, and those whose volumes were taken from them.
	Down bool `json:"down,omitempty" cbor:"2,keyasint,omitempty"`

	// Draining keeps new claims off the node.
	Draining bool `json:"draining,omitempty" cbor:"3,keyasint,omitempty"`

	// BootID changes when the machine restarts and loses its mounts. Empty
	// keeps the last one.
	BootID string `json:"boot_id,omitempty" cbor:"4,keyasint,omitempty"`

	// Identity tells a reboot from another machine that has taken the node's ID. Send
	// it with the boot ID. Zero keeps the last one, and any other needs format level 3.
	Identity Identity `json:"identity,omitzero" cbor:"30,keyasint,omitempty"`
}

// Plugin says which steps a storage backend needs beside mounting.
type Plugin struct {
	ID             string `json:"id" cbor:"1,keyasint,omitempty"`
	Attach         bool   `json:"attach,omitempty" cbor:"2,keyasint,omitempty"`
	Stage          bool   `json:"stage,omitempty" cbor:"3,keyasint,omitempty"`
	ReadOnlyAttach bool   `json:"read_only_attach,omitempty" cbor:"4,keyasint,omitempty"`

	// The expected counts are for display beside the healthy ones. Zero keeps
	// the last count, since a probe of the plugin cannot know it.
	ExpectedControllers int `json:"expected_controllers,omitempty" cbor:"5,keyasint,omitempty"`
	ExpectedNodes       int `json:"expected_nodes,omitempty" cbor:"6,keyasint,omitempty"`

	Features PluginFeatures `json:"features,omitzero" cbor:"7,keyasint,omitempty"`

	// NodeOnly says that this is what a node instance knows, which is nothing of the
	// controllers: of a plugin on record, only Stage, Features.NodeExpand and
	// Features.NoSingleNodeMultiWriter change. It is not stored.
	NodeOnly bool `json:"node_only,omitempty" cbor:"8,keyasint,omitempty"`
}

// PluginFeatures says what a plugin can do beside attaching and mounting.
type PluginFeatures struct {
	Create   bool `json:"create,omitempty" cbor:"1,keyasint,omitempty"` // and delete
	Clone    bool `json:"clone,omitempty" cbor:"2,keyasint,omitempty"`
	Snapshot bool `json:"snapshot,omitempty" cbor:"3,keyasint,omitempty"`

	// Expand says that the controller grows disks, and NodeExpand that the nodes
	// grow what is mounted. ExpandOffline says that the controller can do so only
	// while the disk is attached nowhere.
	Expand        bool `json:"expand,omitempty" cbor:"4,keyasint,omitempty"`
	NodeExpand    bool `json:"node_expand,omitempty" cbor:"5,keyasint,omitempty"`
	ExpandOffline bool `json:"expand_offline,omitempty" cbor:"6,keyasint,omitempty"`

	// NoSingleNodeMultiWriter says that the nodes cannot mount a volume in that
	// access mode, so such a claim is refused at admission.
	NoSingleNodeMultiWriter bool `json:"no_single_node_multi_writer,omitempty" cbor:"7,keyasint,omitempty"`

	// Modify says that the controller changes mutable parameters. An engine leaves it out
	// below format level 3, so report the plugin again after the raise.
	Modify bool `json:"modify,omitempty" cbor:"30,keyasint,omitempty"`
}

// NodePlugin is the instance of a plugin that stages and mounts on one node.
type NodePlugin struct {
	Plugin  string `json:"plugin" cbor:"1,keyasint,omitempty"`
	Node    string `json:"node" cbor:"2,keyasint,omitempty"`
	Healthy bool   `json:"healthy" cbor:"3,keyasint,omitempty"`

	// ExternalNodeID is the backend's name for the machine.
	ExternalNodeID string   `json:"external_node_id" cbor:"4,keyasint,omitempty"`
	Topology       Topology `json:"topology,omitempty" cbor:"5,keyasint,omitempty"`

	// MaxVolumes is how many volumes fit on the machine; zero means any number.
	MaxVolumes int `json:"max_volumes,omitempty" cbor:"6,keyasint,omitempty"`

	// MountRoot is the absolute directory under which staging and target
	// paths are made, at most 64 bytes longer than it. The default is
	// [DefaultMountRoot].
	MountRoot string `json:"mount_root,omitempty" cbor:"7,keyasint,omitempty"`

	// Problem says why the instance is unhealthy, and is shown in the blocker of
	// whatever waits for it.
	Problem string `json:"problem,omitempty" cbor:"8,keyasint,omitempty"`

	// Owners says that the node keeps each mount to the owner that its claim names. A claim
	// that names one is admitted only there, and every target path there has a parent
	// directory of its own. It needs format level 3.
	Owners bool `json:"owners,omitempty" cbor:"40,keyasint,omitempty"`
}

// DefaultMountRoot is the mount root of a [NodePlugin] that names none.
const DefaultMountRoot = "/var/lib/volclaim"

// Controller is an instance of a plugin that attaches and detaches.
type Controller struct {
	Plugin  string `json:"plugin" cbor:"1,keyasint,omitempty"`
	ID      string `json:"id" cbor:"2,keyasint,omitempty"`
	Healthy bool   `json:"healthy" cbor:"3,keyasint,omitempty"`

	// Node is where the controller runs, if on a node of the host. It then
	// counts as healthy only while that node is ready.
	Node string `json:"node,omitempty" cbor:"4,keyasint,omitempty"`

	// Problem is as in a [NodePlugin].
	Problem string `json:"problem,omitempty" cbor:"5,keyasint,omitempty"`
}

// Allocation mirrors a unit of work that the host has placed on a node. It
// never goes from ended to running, from Stop to run, or to another node.
type Allocation struct {
	// ID is unique across namespaces.
	ID        string `json:"id" cbor:"1,keyasint,omitempty"`
	Namespace string `json:"namespace" cbor:"2,keyasint,omitempty"`
	Job       string `json:"job,omitempty" cbor:"3,keyasint,omitempty"`
	Node      string `json:"node" cbor:"4,keyasint,omitempty"`

	// Index is its number within the job; see [VolumeRequest].PerAllocation.
	Index int `json:"index,omitempty" cbor:"5,keyasint,omitempty"`

	// Stop says that it was told to stop. It may still be running.
	Stop bool `json:"stop,omitempty" cbor:"6,keyasint,omitempty"`

	// Status defaults to [AllocationPending].
	Status AllocationStatus `json:"status" cbor:"7,keyasint,omitempty"`
}

// AllocationStatus is what the host last knew of an allocation.
type AllocationStatus string

// An allocation keeps its claims in the first three statuses.
const (
	AllocationPending  AllocationStatus = "pending"
	AllocationRunning  AllocationStatus = "running"
	AllocationUnknown  AllocationStatus = "unknown"
	AllocationComplete AllocationStatus = "complete"
	AllocationFailed   AllocationStatus = "failed"
	AllocationLost     AllocationStatus = "lost"
)

// Ended reports whether s is complete, failed or lost.
func (s AllocationStatus) Ended() bool {
	return s == AllocationComplete || s == AllocationFailed || s == AllocationLost
}

// DefaultSettleTime is the settle time of a zero [Policy].
const DefaultSettleTime = 3 * time.Minute

// Policy holds the times that every server must agree on. The zero value is
// the safe one.
type Policy struct {
	// SettleTime is how long after it began a call with an unknown outcome
	// may still take effect. The default is [DefaultSettleTime].
	SettleTime time.Duration `json:"settle_time,omitempty" cbor:"1,keyasint,omitempty"`

	// FenceAfter is how long a past or leaving claim waits on a down node
	// before the host's [Fencer] is called. Zero means never.
	FenceAfter time.Duration `json:"fence_after,omitempty" cbor:"2,keyasint,omitempty"`

	// ForceDetachAfter is how long a node is down before its past claims are
	// released with no proof that it has stopped writing. Any value but zero,
	// which means never, gives up the promise that a volume is never shared
	// by mistake.
	ForceDetachAfter time.Duration `json:"force_detach_after,omitempty" cbor:"3,keyasint,omitempty"`
}
