package structs

import "fmt"

// ReportMounts gives all mounts that a node has and the records lack. Each then holds
// its disk: no claim that could conflict with it is set up, and the disk is not deleted.
// In maintenance it waits to be adopted, given up or reported gone. At any other time its
// allocation must stop, and the watcher unmounts and detaches it.
//
// After a restore every node has to send one, even with no mounts. It needs format level 3.
type ReportMounts struct {
	Node string `json:"node" cbor:"1,keyasint,omitempty"`

	// BootID, if set, has to be the node's. The report is otherwise [ReasonStale].
	BootID string `json:"boot_id,omitempty" cbor:"2,keyasint,omitempty"`

	// AsOf is the index of a state that was read before the mounts were listed. Leave
	// out those that it has on record: they may have been undone since.
	AsOf   uint64          `json:"as_of" cbor:"3,keyasint,omitempty"`
	Mounts []ReportedMount `json:"mounts,omitempty" cbor:"4,keyasint,omitempty"`
}

// ReportedMount is a mount, with the values of the [NodeRequest] that made it. One with no
// TargetPath and no Allocation is a stage that has no mount on it. Nothing uses that, so it
// is cleaned up with no decision.
type ReportedMount struct {
	Allocation string `json:"allocation" cbor:"1,keyasint,omitempty"`

	// Volume needs its name, its plugin and its external ID. It need not be registered.
	Volume         Volume     `json:"volume" cbor:"2,keyasint,omitempty"`
	ExternalNodeID string     `json:"external_node_id" cbor:"3,keyasint,omitempty"`
	Capability     Capability `json:"capability" cbor:"4,keyasint,omitempty"`
	ReadOnly       bool       `json:"read_only,omitempty" cbor:"5,keyasint,omitempty"`

	TargetPath     string            `json:"target_path" cbor:"6,keyasint,omitempty"`
	StagingPath    string            `json:"staging_path,omitempty" cbor:"7,keyasint,omitempty"`
	PublishContext map[string]string `json:"publish_context,omitempty" cbor:"8,keyasint,omitempty"`

	// Problem says, for a person, why it was not adopted.
	Problem string `json:"problem,omitempty" cbor:"9,keyasint,omitempty"`
}

// GiveUpMounts decides that the mounts of a disk which a node has reported will not be
// adopted. When the maintenance ends, their allocations must stop and they are cleaned up.
// They hold the disk until then. It needs format level 3.
type GiveUpMounts struct {
	Node       string   `json:"node" cbor:"1,keyasint,omitempty"`
	Plugin     string   `json:"plugin" cbor:"2,keyasint,omitempty"`
	ExternalID string   `json:"external_id" cbor:"3,keyasint,omitempty"`
	Decision   Decision `json:"decision" cbor:"4,keyasint,omitempty"`
}

func (c ReportMounts) String() string {
	return fmt.Sprintf("node %q reports its mounts, %d of them not on record", c.Node, len(c.Mounts))
}

// Validate implements [Command].
func (c ReportMounts) Validate() error {
	var f faults
	f.id("Node", c.Node)
	f.optionalID("BootID", c.BootID)
	if c.AsOf == 0 {
		f.add("AsOf", "is zero, not the index of a state from before the mounts were listed")
	}
	if f.within("Mounts", len(c.Mounts), MaxReportedMounts, "entries") {
		f.each("Mounts", len(c.Mounts), func(i int) { f.reportedMount(c.Mounts[i]) })
	}
	return f.err("report of mounts")
}

func (f *faults) reportedMount(m ReportedMount) {
	f.optionalID("Allocation", m.Allocation)
	f.volumeKey(VolumeKey{m.Volume.Namespace, m.Volume.ID})
	f.id("Plugin", m.Volume.Plugin)
	f.id("ExternalID", m.Volume.ExternalID)
	f.volumeOptions(m.Volume)
	f.id("ExternalNodeID", m.ExternalNodeID)
	f.mode("Capability.Mode", m.Capability.Mode)
	if (m.TargetPath == "") != (m.Allocation == "") || m.TargetPath == "" && m.StagingPath == "" {
		f.malformed("TargetPath and Allocation", "must both be given, unless there is only a StagingPath")
	}
	f.optionalPath("TargetPath", m.TargetPath)
	f.optionalPath("StagingPath", m.StagingPath)
	f.stringMap("PublishContext", m.PublishContext)
	f.text("Problem", m.Problem, MaxTextBytes)
}

func (c GiveUpMounts) String() string {
	return fmt.Sprintf("give up the mounts of disk %q of plugin %q on %q", c.ExternalID, c.Plugin, c.Node) + c.Decision.describe()
}

// Validate implements [Command].
func (c GiveUpMounts) Validate() error {
	var f faults
	f.id("Node", c.Node)
	f.id("Plugin", c.Plugin)
	f.id("ExternalID", c.ExternalID)
	f.decision(c.Decision)
	return f.err("giving up of mounts")
}
