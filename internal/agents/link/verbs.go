package link

import (
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/structs"
)

// Verb names a kind of [Call], and ties the type of its request to that of its result.
type Verb[Request, Result any] string

// None is the request or the result of a verb that has none.
type None struct{}

// The verbs that end at a plugin.
const (
	Attach         Verb[structs.ControllerRequest, structs.AttachResult]             = "attach"
	Detach         Verb[structs.ControllerRequest, None]                             = "detach"
	Stage          Verb[structs.NodeRequest, None]                                   = "stage"
	Mount          Verb[structs.NodeRequest, None]                                   = "mount"
	Unmount        Verb[UnmountRequest, None]                                        = "unmount"
	Unstage        Verb[structs.NodeRequest, None]                                   = "unstage"
	NodeExpand     Verb[structs.NodeExpandRequest, None]                             = "node-expand"
	CreateVolume   Verb[structs.CreateVolumeRequest, structs.CreateVolumeResult]     = "create"
	DeleteVolume   Verb[structs.DeleteRequest, None]                                 = "delete"
	ExpandVolume   Verb[structs.ExpandRequest, structs.ExpandResult]                 = "expand"
	CreateSnapshot Verb[structs.CreateSnapshotRequest, structs.CreateSnapshotResult] = "snapshot"
	DeleteSnapshot Verb[structs.DeleteRequest, None]                                 = "delete-snapshot"
	Inventory      Verb[structs.PluginRequest, structs.Inventory]                    = "inventory"
)

// The verbs that the agent answers itself.
const (
	// Describe asks what the node has.
	Describe Verb[None, Report] = "describe"

	// Stop returns once none of the allocations runs.
	Stop Verb[[]string, None] = "stop"

	// Track is true if the plugin has answered every call of the kind in question.
	Track Verb[TrackRequest, bool] = "track"
)

// UnmountRequest asks for an unmount.
type UnmountRequest struct {
	structs.NodeRequest

	// Stop says that the allocation must be stopped first. It is false for one
	// that has given the volume up, and lives on.
	Stop bool `json:"stop,omitempty"`
}

// TrackRequest asks about the calls for one attachment.
type TrackRequest struct {
	structs.TrackRequest

	// Serial is the attachment's ID. See [Welcome].NextSerial.
	Serial uint64 `json:"serial"`
}

// Report is what a node has.
type Report struct {
	Plugins []csi.Info `json:"plugins,omitempty"`

	// Mounts are the requests of the mounts that are in place, without mount flags and context.
	Mounts []structs.NodeRequest `json:"mounts,omitempty"`

	// Partial says that the agent's journal is younger than this boot, so the
	// machine may have mounts that the agent has never heard of.
	Partial bool `json:"partial,omitempty"`

	// Guarded says that from now on, the watchdog runs whenever a mount that the
	// agent knows of can be written to.
	Guarded bool `json:"guarded,omitempty"`
}
