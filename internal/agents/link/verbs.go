package link

import (
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
)

// Unmount is the verb of that name with more in its request. The other storage verbs travel as they stand.
var Unmount = verb.Verb[UnmountRequest, verb.None]{
	Name: verb.Unmount.Name, Address: func(r UnmountRequest) verb.Address { return verb.OnNode(r.NodeRequest) },
}

// The verbs that the agent answers itself.
var (
	// Describe asks what the node has.
	Describe = verb.Verb[verb.None, Report]{Name: "describe", Address: toAgent[verb.None]}

	// Stop returns once none of the allocations runs.
	Stop = verb.Verb[[]string, verb.None]{Name: "stop", Address: toAgent[[]string]}

	// Track is true if the plugin has answered every call of the kind in question. As it
	// names the disk, it waits for the calls that are under way.
	Track = verb.Verb[TrackRequest, bool]{Name: "track", Address: func(r TrackRequest) verb.Address {
		return verb.Address{Plugin: r.Plugin, Disk: r.ExternalID}
	}}
)

func toAgent[Request any](Request) verb.Address { return verb.Address{} }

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
