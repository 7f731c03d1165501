package structs

import "context"

// The interfaces in this file are optional. All that is said of [ControllerDriver]
// holds for them. A driver that serves several plugins answers [errors.ErrUnsupported],
// together with [ErrNoEffect], for one that lacks the verb.

// Provisioner is a [ControllerDriver] that makes and deletes disks.
type Provisioner interface {
	// CreateVolume is idempotent by the request's name.
	CreateVolume(context.Context, CreateVolumeRequest) (CreateVolumeResult, error)

	// DeleteVolume succeeds if the disk is absent.
	DeleteVolume(context.Context, DeleteRequest) error
}

// Expander is a [ControllerDriver] that grows disks.
type Expander interface {
	ExpandVolume(context.Context, ExpandRequest) (ExpandResult, error)
}

// NodeExpander is a [NodeDriver] that grows what is mounted to the size of its disk.
type NodeExpander interface {
	NodeExpandVolume(context.Context, NodeExpandRequest) error
}

// Modifier is a [ControllerDriver] that changes the mutable parameters of disks.
type Modifier interface {
	ModifyVolume(context.Context, ModifyRequest) error
}

// Snapshotter is a [ControllerDriver] that takes and deletes snapshots.
type Snapshotter interface {
	// CreateSnapshot is idempotent by the request's name, and is repeated until
	// its result is ready.
	CreateSnapshot(context.Context, CreateSnapshotRequest) (CreateSnapshotResult, error)

	// DeleteSnapshot succeeds if the snapshot is absent.
	DeleteSnapshot(context.Context, DeleteRequest) error
}

// Auditor is a [ControllerDriver] that lists what storage has, which the leader
// compares with the records.
type Auditor interface {
	Inventory(context.Context, PluginRequest) (Inventory, error)
}

// CapacityReader is a [ControllerDriver] that tells how much room there is for new disks.
type CapacityReader interface {
	// Capacity returns bytes.
	Capacity(context.Context, CapacityRequest) (int64, error)
}

// CallTracker is a driver that knows what became of calls that the leader got no
// answer to, even an earlier leader. That saves the wait for the settle time.
// The node driver is asked about node calls, and the controller driver about
// attaches and detaches.
type CallTracker interface {
	// CallsFinished returns true only if no such call that was sent before, in this
	// epoch or an earlier one, can still take effect.
	CallsFinished(context.Context, TrackRequest) (bool, error)
}

// EpochTracker is a driver that knows when all calls of earlier epochs are over. If both
// drivers say so, that saves the wait for the settle time after a restore.
type EpochTracker interface {
	// EarlierCallsFinished returns true only if no call of any kind that was sent with
	// a lower epoch than this can still take effect.
	EarlierCallsFinished(ctx context.Context, epoch uint64) (bool, error)
}

// PluginRequest is the part that all requests to a plugin's controller share,
// beside attach and detach.
type PluginRequest struct {
	Plugin string `json:"plugin"`

	// Controller and Epoch are as in a [ControllerRequest].
	Controller string `json:"controller"`
	Epoch      uint64 `json:"epoch,omitempty"`

	// Volume is the volume that the call is about, or that the snapshot was taken
	// of. It and SecretRef are empty for an inventory.
	Volume    VolumeKey `json:"volume,omitzero"`
	SecretRef string    `json:"secret_ref,omitempty"`
}

// CreateVolumeRequest asks to make a disk.
type CreateVolumeRequest struct {
	PluginRequest

	// Name is unique for ever, and at most 128 bytes of letters, digits and "-".
	Name string `json:"name"`

	Bytes        int64             `json:"bytes,omitempty"`
	MaxBytes     int64             `json:"max_bytes,omitempty"`
	Capabilities []Capability      `json:"capabilities"`
	FSType       string            `json:"fs_type,omitempty"`
	MountFlags   MountFlags        `json:"mount_flags,omitempty"`
	Parameters   map[string]string `json:"parameters,omitempty"`

	MutableParameters map[string]string `json:"mutable_parameters,omitempty"`

	// Topologies are alternatives: the disk must be reachable from one of them.
	Topologies []Topology `json:"topologies,omitempty"`

	// At most one of these external IDs is set.
	SourceVolume   string `json:"source_volume,omitempty"`
	SourceSnapshot string `json:"source_snapshot,omitempty"`
}

// CreateVolumeResult describes the disk that was made.
type CreateVolumeResult struct {
	ExternalID string `json:"external_id"`

	// Bytes is zero if the plugin does not say.
	Bytes   int64             `json:"bytes,omitempty"`
	Context map[string]string `json:"context,omitempty"`

	// Topologies say where the disk can be reached. With none, those of the request hold.
	Topologies []Topology `json:"topologies,omitempty"`
}

// Validate checks that r can be recorded: it must keep to the limits.
func (r CreateVolumeResult) Validate() error {
	var f faults
	f.id("ExternalID", r.ExternalID)
	f.notNegative("Bytes", r.Bytes)
	f.stringMap("Context", r.Context)
	f.topologies(r.Topologies)
	return f.err("create result")
}

// DeleteRequest asks to delete a disk or a snapshot.
type DeleteRequest struct {
	PluginRequest
	ExternalID string `json:"external_id"`
}

// ExpandRequest asks to grow a disk to at least Bytes.
type ExpandRequest struct {
	PluginRequest
	ExternalID string     `json:"external_id"`
	Bytes      int64      `json:"bytes"`
	Capability Capability `json:"capability"`
	FSType     string     `json:"fs_type,omitempty"`
}

// ExpandResult is what a successful expansion returns.
type ExpandResult struct {
	// Bytes is the size reached, or zero if the plugin does not say.
	Bytes int64 `json:"bytes,omitempty"`

	// NodeExpand says that the nodes have to follow.
	NodeExpand bool `json:"node_expand,omitempty"`
}

// NodeExpandRequest asks to grow what is mounted at TargetPath to at least Bytes.
type NodeExpandRequest struct {
	NodeRequest
	Bytes int64 `json:"bytes"`
}

// ModifyRequest asks to give a disk some mutable parameters, and to leave its others.
type ModifyRequest struct {
	PluginRequest
	ExternalID string            `json:"external_id"`
	Parameters map[string]string `json:"parameters"`
}

// CreateSnapshotRequest asks to take a snapshot.
type CreateSnapshotRequest struct {
	PluginRequest

	// Name is as in a [CreateVolumeRequest].
	Name string `json:"name"`

	// SourceVolume is the external ID of the disk.
	SourceVolume string            `json:"source_volume"`
	Parameters   map[string]string `json:"parameters,omitempty"`
}

// CreateSnapshotResult describes a snapshot that was taken.
type CreateSnapshotResult struct {
	ExternalID string `json:"external_id"`
	Bytes      int64  `json:"bytes,omitempty"`

	// Ready says that a volume can be created from it.
	Ready bool `json:"ready,omitempty"`
}

// CapacityRequest asks for the room in a topology, which is empty if the plugin has none.
type CapacityRequest struct {
	PluginRequest
	Topology Topology `json:"topology,omitempty"`

	// Parameters are those of the creates in question. They may name one of several pools.
	Parameters map[string]string `json:"parameters,omitempty"`
}

// Inventory is what a plugin lists.
type Inventory struct {
	// Disks must be all of them: a volume that is left out is reported as missing.
	Disks     []InventoryItem `json:"disks,omitempty"`
	Snapshots []InventoryItem `json:"snapshots,omitempty"`

	// ListsAttachments says that the disks' AttachedTo can be believed.
	ListsAttachments bool `json:"lists_attachments,omitempty"`
}

// InventoryItem is a disk or a snapshot.
type InventoryItem struct {
	ExternalID string `json:"external_id"`

	// Labels are the texts of the listing in which the name that it was created
	// under may show, such as the values of a volume's context.
	Labels []string `json:"labels,omitempty"`

	// AttachedTo holds the external node IDs that a disk is attached to.
	AttachedTo []string `json:"attached_to,omitempty"`
}

// TrackRequest asks about the calls for one disk and machine.
type TrackRequest struct {
	Plugin         string `json:"plugin"`
	ExternalID     string `json:"external_id"`
	ExternalNodeID string `json:"external_node_id"`
	Node           string `json:"node"`
	Epoch          uint64 `json:"epoch"`

	// OnController asks about attach and detach, and not about the node's calls.
	OnController bool `json:"on_controller,omitempty"`
}
