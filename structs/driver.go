package structs

import (
	"context"
	"errors"
)

// Call names a storage call. It is an open set.
type Call string

// The calls, on the way up and on the way down, and the call to a [Fencer].
const (
	CallAttach  Call = "attach"  // CSI ControllerPublishVolume
	CallStage   Call = "stage"   // CSI NodeStageVolume
	CallMount   Call = "mount"   // CSI NodePublishVolume
	CallUnmount Call = "unmount" // CSI NodeUnpublishVolume
	CallUnstage Call = "unstage" // CSI NodeUnstageVolume
	CallDetach  Call = "detach"  // CSI ControllerUnpublishVolume
	CallFence   Call = "fence"
)

// The calls of provisioning.
const (
	CallCreate         Call = "create"          // CSI CreateVolume
	CallDelete         Call = "delete"          // CSI DeleteVolume
	CallExpand         Call = "expand"          // CSI ControllerExpandVolume
	CallNodeExpand     Call = "node-expand"     // CSI NodeExpandVolume
	CallModify         Call = "modify"          // CSI ControllerModifyVolume
	CallSnapshot       Call = "snapshot"        // CSI CreateSnapshot
	CallDeleteSnapshot Call = "delete-snapshot" // CSI DeleteSnapshot
)

// ControllerDriver attaches volumes to machines. Like every driver it must be
// idempotent, safe for concurrent use, and return when its context ends. No
// error counts as success, and an error leaves the outcome unknown unless it
// wraps [ErrNoEffect] or [ErrFinished].
//
// The interface will not grow: later verbs arrive as optional interfaces.
type ControllerDriver interface {
	Attach(context.Context, ControllerRequest) (AttachResult, error)
	Detach(context.Context, ControllerRequest) error
}

// NodeDriver stages and mounts volumes on the node that each request names.
// All that is said of [ControllerDriver] holds for it too.
type NodeDriver interface {
	Stage(context.Context, NodeRequest) error
	Mount(context.Context, NodeRequest) error
	Unmount(context.Context, NodeRequest) error
	Unstage(context.Context, NodeRequest) error
}

// Fencer cuts a silent machine off from storage, by power or by access.
type Fencer interface {
	// FenceMachine returns nil only once the machine can no longer write. It must find
	// the machine by the request's external IDs, and never by its node: another
	// machine may have that ID by now.
	FenceMachine(context.Context, FenceRequest) error
}

// A driver wraps these, as in fmt.Errorf("%w: %w", ErrNoEffect, err), to say
// more about a failed call. A host that carries calls over its own RPC should
// carry them too, as a [DriverError] does; losing one is safe, but slower.
var (
	// ErrNoEffect says that the call did nothing, and will do nothing later.
	ErrNoEffect = errors.New("no effect")

	// ErrFinished says that the call may have taken effect, but that nothing more
	// will come of it. It is undone at teardown, with no wait for the settle time.
	ErrFinished = errors.New("finished")

	// ErrNotFound says that storage knows no such disk or machine. If an attach
	// never succeeded, and both it and the detach say so, the attachment is over.
	ErrNotFound = errors.New("not found")

	// ErrBusy says that the plugin has another call pending for the disk. Its
	// attaches and detaches of one disk are then made one at a time.
	ErrBusy = errors.New("busy")

	// ErrFull says that storage has no room for a new disk where it was asked for. A volume
	// that is made on its first claim can then move on to another topology.
	ErrFull = errors.New("no room")

	// ErrPermanent says that repeating the call is futile until someone mends
	// the plugin or the backend. It is then retried at the slowest pace only.
	ErrPermanent = errors.New("needs an operator")
)

// Attachment describes a volume on a machine, as it was when set up there. A call
// that undoes a step carries the same values as the call that did it, except that
// SecretRef is always the volume's present one.
type Attachment struct {
	Volume         VolumeKey         `json:"volume"`
	Plugin         string            `json:"plugin"`
	ExternalID     string            `json:"external_id"`
	ExternalNodeID string            `json:"external_node_id"` // never empty
	Capability     Capability        `json:"capability"`
	FSType         string            `json:"fs_type,omitempty"`
	MountFlags     MountFlags        `json:"mount_flags,omitempty"`
	Context        map[string]string `json:"context,omitempty"`
	SecretRef      string            `json:"secret_ref,omitempty"`
}

// ControllerRequest asks to attach or detach.
type ControllerRequest struct {
	Attachment

	// Node is the node that the attachment was made for. It may be gone.
	Node string `json:"node"`

	// Controller is a healthy instance to use: for choice, the one on that node.
	Controller string `json:"controller"`
	ReadOnly   bool   `json:"read_only,omitempty"`

	// Epoch rises whenever another leader takes over, and at a restore.
	// A driver may refuse a call of an epoch lower than one that it has seen: it
	// comes from a deposed leader.
	Epoch uint64 `json:"epoch,omitempty"`
}

// AttachResult is what a successful attach returns.
type AttachResult struct {
	// PublishContext is stored, and passed to the node calls unchanged.
	PublishContext map[string]string `json:"publish_context,omitempty"`
}

// NodeRequest asks to stage, mount, unmount or unstage.
type NodeRequest struct {
	Attachment

	// Node is where to make the call.
	Node           string            `json:"node"`
	PublishContext map[string]string `json:"publish_context,omitempty"`

	// BootID is the node's, as the records have it. A driver should refuse a call
	// that is meant for another boot. Epoch is as in a [ControllerRequest].
	BootID string `json:"boot_id,omitempty"`
	Epoch  uint64 `json:"epoch,omitempty"`

	// StagingPath is empty if the plugin does not stage.
	StagingPath string `json:"staging_path,omitempty"`

	// The rest is set for the calls on a mount only.
	Allocation string `json:"allocation,omitempty"`
	TargetPath string `json:"target_path,omitempty"`
	ReadOnly   bool   `json:"read_only,omitempty"`

	// Owner is that of the claim, if it names one. For a stage it is that of the oldest
	// claim that waits for it.
	Owner *Owner `json:"owner,omitempty"`

	// These describe the allocation of a mount, so that a node can tell of it should
	// the records lose it.
	AllocationNamespace string `json:"allocation_namespace,omitempty"`
	Job                 string `json:"job,omitempty"`
	Index               int    `json:"index,omitempty"`
}

// FenceRequest names the machine to fence.
type FenceRequest struct {
	// Node is the node that the machine is, or was. It is for messages only.
	Node string `json:"node"`

	// ExternalNodeIDs are the machine's names, by plugin. There is at least one.
	ExternalNodeIDs map[string]string `json:"external_node_ids,omitempty"`
}
