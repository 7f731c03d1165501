package link

import (
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
	"time"
)

// These have more in their requests than a plugin needs. The other storage verbs travel as they stand.
var (
	Mount = verb.Verb[MountRequest, verb.None]{
		Name: verb.Mount.Name, Address: func(r MountRequest) verb.Address { return verb.OnNode(r.NodeRequest) },
	}
	Unmount = verb.Verb[UnmountRequest, verb.None]{
		Name: verb.Unmount.Name, Address: func(r UnmountRequest) verb.Address { return verb.OnNode(r.NodeRequest) },
	}
)

// The verbs that the agent answers itself.
var (
	// Describe asks what the node has.
	Describe = verb.Verb[verb.None, Report]{Name: "describe", Address: toAgent[verb.None]}

	// Stop returns once none of the allocations runs.
	Stop = verb.Verb[[]string, verb.None]{Name: "stop", Address: toAgent[[]string]}

	// Adopt makes a mount known that the records have and the agent's journal lacks. It
	// calls no plugin, and fails unless the machine has the mount, or it is expected. It needs version 2.
	Adopt = verb.Verb[AdoptRequest, verb.None]{Name: "adopt", Address: func(r AdoptRequest) verb.Address { return Mount.Address(r.MountRequest) }}

	// Idle is true if no call that the agent has ever passed on can still take effect. It needs version 2.
	Idle = verb.Verb[verb.None, bool]{Name: "idle", Address: toAgent[verb.None]}

	// Track is true if the plugin has answered every call of the kind in question. As it
	// names the disk, it waits for the calls that are under way.
	Track = verb.Verb[TrackRequest, bool]{Name: "track", Address: func(r TrackRequest) verb.Address {
		return verb.Address{Plugin: r.Plugin, Disk: r.ExternalID}
	}}
)

func toAgent[Request any](Request) verb.Address { return verb.Address{} }

// MountRequest asks for a mount.
type MountRequest struct {
	structs.NodeRequest

	// Topologies are the volume's, so that the node can tell of them should the records lose it.
	Topologies []structs.Topology `json:"topologies,omitempty"`
}

// AdoptRequest tells of a mount.
type AdoptRequest struct {
	MountRequest

	// Expected says that it was made in this boot, and that nothing is known to have undone
	// it. If it is not there it has vanished, and its allocation has to be stopped.
	Expected bool `json:"expected,omitempty"`
}

// UnmountRequest asks for an unmount.
type UnmountRequest struct {
	structs.NodeRequest

	// Stop says that the allocation must be stopped first. It is false for one
	// that has given the volume up, and lives on.
	Stop bool `json:"stop,omitempty"`

	// Lost says that nobody has seen the allocation end, and that no operator has vouched for that.
	Lost bool `json:"lost,omitempty"`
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

	// Mounts are all that may exist, and the stages that have none, with no target path.
	// Version 1 lists only the mounts that are ready, and does not say that they are.
	Mounts []ReportedMount `json:"mounts,omitempty"`

	// Partial says that the agent's journal does not cover all of this boot, so the
	// machine may have mounts that the agent has never heard of.
	Partial bool `json:"partial,omitempty"`

	// Strangers are the paths of those that it has found. It knows neither their disks nor their allocations.
	Strangers []string `json:"strangers,omitempty"`

	// Freed are the volumes whose teardown a process has held up, and no longer does. Each is reported once.
	Freed []structs.VolumeKey `json:"freed,omitempty"`

	// Guarded says that from now on, the watchdog runs whenever a mount that the
	// agent knows of can be written to.
	Guarded bool `json:"guarded,omitempty"`

	// Expiring is when the node's certificate expires, if that is soon. The session's own
	// certificate would not tell, as it may have been renewed since.
	Expiring time.Time `json:"expiring,omitzero"`
}

// ReportedMount is a mount that a node may have.
type ReportedMount struct {
	MountRequest

	// FlagsForgotten says that it was made with mount flags, and that the agent has restarted since.
	FlagsForgotten bool `json:"flags_forgotten,omitempty"`

	// Ready says that the mount was made, and is still in place.
	Ready bool `json:"ready,omitempty"`

	// Trouble says what is wrong with a mount that the agent leaves as it is, such as one that has turned read-only.
	Trouble string `json:"trouble,omitempty"`
}
