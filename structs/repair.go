package structs

import (
	"fmt"
	"time"
)

// The commands in this file bring the records and storage together again after
// they have drifted apart.

// Repair repeats the attach, the stage and the mounts of a volume's holders on
// a node. They count as mounted again only after that. It never unmounts or
// detaches beneath an allocation that may be using its mount. From format level 3 on, calls
// that have failed there are made again at once.
type Repair struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
	Node   string    `json:"node" cbor:"2,keyasint,omitempty"`
}

// DetachStray detaches a volume from a machine that storage has it attached to
// with no record. The sender vouches that nothing writes to it there. It is
// refused as [ReasonInUse] where the records have a live claim or an attachment.
type DetachStray struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`

	// Either names the machine. A machine that is no node has only an external ID.
	Node           string `json:"node,omitempty" cbor:"2,keyasint,omitempty"`
	ExternalNodeID string `json:"external_node_id,omitempty" cbor:"3,keyasint,omitempty"`

	Decision Decision `json:"decision" cbor:"4,keyasint,omitempty"`
}

// FenceMachine states that a machine which used to be a node, until another
// took its ID, can no longer write to any volume. Its claims turn past and its
// volumes are detached. The node's present machine is left alone.
type FenceMachine struct {
	Node string `json:"node" cbor:"1,keyasint,omitempty"`

	// ExternalNodeID is one of [NodeView].ReplacedMachines.
	ExternalNodeID string `json:"external_node_id" cbor:"2,keyasint,omitempty"`

	// Terminated states that the machine is destroyed, and its mounts with it.
	Terminated bool     `json:"terminated,omitempty" cbor:"3,keyasint,omitempty"`
	Decision   Decision `json:"decision" cbor:"4,keyasint,omitempty"`
}

// StartMaintenance stops all action on storage until [EndMaintenance]. No
// storage or fence call begins, the policy's timers wait, and claims are
// admitted but do not start. Syncing, adopting and auditing go on.
type StartMaintenance struct {
	Decision Decision `json:"decision" cbor:"1,keyasint,omitempty"`
}

// EndMaintenance lets the watcher act on the records again. The policy's timers
// begin anew. From format level 3 on, it is refused as [ReasonUnaccounted] while
// anything that [Maintenance] lists is open.
type EndMaintenance struct {
	Decision Decision `json:"decision" cbor:"1,keyasint,omitempty"`

	// NoOtherNodes vouches that no machine has a volume, bar the nodes on record.
	// It needs format level 3.
	NoOtherNodes bool `json:"no_other_nodes,omitempty" cbor:"30,keyasint,omitempty"`
}

// SetSettleTime gives a plugin a settle time of its own, for a backend whose
// calls can take effect later than most. Zero goes back to the policy's.
type SetSettleTime struct {
	Plugin     string        `json:"plugin" cbor:"1,keyasint,omitempty"`
	SettleTime time.Duration `json:"settle_time,omitempty" cbor:"2,keyasint,omitempty"`
}

// Maintenance says who started the maintenance that is under way, when and why, and
// what keeps it from ending.
type Maintenance struct {
	Index uint64    `json:"index"`
	Since time.Time `json:"since"`
	By    string    `json:"by"`
	Why   string    `json:"why"`

	// Restore says that the records have gone back in time.
	Restore bool `json:"restore,omitempty"`

	// AwaitedNodes have neither sent a [ReportMounts] nor been fenced since the restore.
	AwaitedNodes []string `json:"awaited_nodes,omitempty"`

	// OpenMounts were reported, and are neither adopted nor given up.
	OpenMounts []Finding `json:"open_mounts,omitempty"`

	// MayBeOtherNodes says that the state which was replaced is lost, and with it the
	// names of the nodes that joined after the backup. See [EndMaintenance].NoOtherNodes.
	MayBeOtherNodes bool `json:"may_be_other_nodes,omitempty"`
}

// FindingKind is a way in which storage differs from the records. It is an open set.
type FindingKind string

// The kinds of finding.
const (
	// FindingStrayAttachment is a volume that is attached to a machine with no record of it.
	FindingStrayAttachment FindingKind = "stray-attachment"

	// FindingMissingDisk is a volume that its plugin does not list.
	FindingMissingDisk FindingKind = "missing-disk"

	// These bear a name that this cluster gave, and have no record.
	FindingUnrecordedDisk     FindingKind = "unrecorded-disk"
	FindingUnrecordedSnapshot FindingKind = "unrecorded-snapshot"

	// These were local to a node that has been terminated, so their data is gone.
	FindingLostDisk     FindingKind = "lost-disk"
	FindingLostSnapshot FindingKind = "lost-snapshot"

	// FindingUnadoptedMount is a mount that a node has reported, and that no claim answers for.
	FindingUnadoptedMount FindingKind = "unadopted-mount"

	// These are about a node, and name no disk. The agent is turned away, or one of its plugins is not used.
	FindingRefusedAgent  FindingKind = "refused-agent"
	FindingRefusedPlugin FindingKind = "refused-plugin"

	// FindingExpiringCertificate is about a node too. Its certificate is near its end, or past it.
	FindingExpiringCertificate FindingKind = "expiring-certificate"

	// FindingUnknownMount is a mount of which a node knows only the path, and that the records cannot match with a volume.
	FindingUnknownMount FindingKind = "unknown-mount"
)

// Finding is a difference between storage and the records that is left to an
// operator. It goes once the difference has.
type Finding struct {
	Kind   FindingKind `json:"kind"`
	Plugin string      `json:"plugin"`

	// ExternalID is that of the disk or the snapshot.
	ExternalID string `json:"external_id"`

	// Volume, ExternalNodeID and Node are set where they apply and are known.
	Volume         VolumeKey `json:"volume,omitzero"`
	ExternalNodeID string    `json:"external_node_id,omitempty"`
	Node           string    `json:"node,omitempty"`

	// These are set for a mount. One that is GivenUp is being cleaned up, or will be
	// when the maintenance ends.
	Allocation string `json:"allocation,omitempty"`
	TargetPath string `json:"target_path,omitempty"`
	GivenUp    bool   `json:"given_up,omitempty"`

	Since time.Time `json:"since"`

	// These are as in a [Blocker].
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy"`
	Remedies []Remedy `json:"remedies,omitempty"`
}

// Remedy is a command that would end a wait, less the decision to send it.
type Remedy struct {
	Action Action `json:"action"`

	// These are set as the action needs them.
	Volume         VolumeKey   `json:"volume,omitzero"`
	Snapshot       SnapshotKey `json:"snapshot,omitzero"`
	Node           string      `json:"node,omitempty"`
	ExternalNodeID string      `json:"external_node_id,omitempty"`
	Incarnation    uint64      `json:"incarnation,omitempty"`
	Plugin         string      `json:"plugin,omitempty"`
	ExternalID     string      `json:"external_id,omitempty"`

	// NoDecision says that the cluster's format level is too low for the command to carry one.
	NoDecision bool `json:"no_decision,omitempty"`
}

// Command returns the command that applies the remedy. Its error is for an
// action that is no remedy in this release.
func (r Remedy) Command(d Decision) (Command, error) {
	optional := &d
	if r.NoDecision {
		optional = nil
	}
	command, ok := map[Action]Command{
		ActionFence:                FenceNode{ID: r.Node, Decision: d},
		ActionFenceMachine:         FenceMachine{Node: r.Node, ExternalNodeID: r.ExternalNodeID, Decision: d},
		ActionTerminateMachine:     FenceMachine{Node: r.Node, ExternalNodeID: r.ExternalNodeID, Terminated: true, Decision: d},
		ActionTerminateNode:        DeleteNode{ID: r.Node, Incarnation: r.Incarnation, Terminated: true, Decision: optional},
		ActionAllowCreate:          AllowCreate{Volume: r.Volume, Decision: d},
		ActionForceRelease:         ForceRelease{Volume: r.Volume, Node: r.Node, Decision: d},
		ActionForceReleaseDetached: ForceRelease{Volume: r.Volume, Node: r.Node, Detached: true, Decision: d},
		ActionDetachStray:          DetachStray{Volume: r.Volume, ExternalNodeID: r.ExternalNodeID, Decision: d},
		ActionEndMaintenance:       EndMaintenance{Decision: d},
		ActionVouchForNodes:        EndMaintenance{NoOtherNodes: true, Decision: d},
		ActionGiveUpMounts:         GiveUpMounts{Node: r.Node, Plugin: r.Plugin, ExternalID: r.ExternalID, Decision: d},
		ActionDropLostDisks:        DropLostDisks{Node: r.Node, Decision: d},
		ActionForgetVolume:         DeleteVolume{Volume: r.Volume, Registered: true, Gone: true, Decision: d},
		ActionForgetSnapshot:       DeleteSnapshot{Snapshot: r.Snapshot, Gone: true, Decision: d},
	}[r.Action]
	if !ok {
		return nil, &Refusal{Reason: ReasonInvalid, Message: fmt.Sprintf("the action %.64q is not a remedy", r.Action)}
	}
	return command, nil
}

func (c Repair) String() string { return fmt.Sprintf("repair %q on %q", c.Volume, c.Node) }

// Validate implements [Command].
func (c Repair) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.id("Node", c.Node)
	return f.err("repair")
}

func (c DetachStray) String() string {
	where := fmt.Sprintf("node %q", c.Node)
	if c.ExternalNodeID != "" {
		where = fmt.Sprintf("machine %q", c.ExternalNodeID)
	}
	return fmt.Sprintf("detach the stray attachment of %q from %s", c.Volume, where) + c.Decision.describe()
}

// Validate implements [Command].
func (c DetachStray) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.optionalID("Node", c.Node)
	f.optionalID("ExternalNodeID", c.ExternalNodeID)
	if (c.Node == "") == (c.ExternalNodeID == "") {
		f.malformed("Node or ExternalNodeID", "must be given, and not both")
	}
	f.decision(c.Decision)
	return f.err("detach of a stray attachment")
}

func (c FenceMachine) String() string {
	return fmt.Sprintf("fence machine %q, formerly node %q", c.ExternalNodeID, c.Node) +
		when(c.Terminated, ", terminated") + c.Decision.describe()
}

// Validate implements [Command].
func (c FenceMachine) Validate() error {
	var f faults
	f.id("Node", c.Node)
	f.id("ExternalNodeID", c.ExternalNodeID)
	f.decision(c.Decision)
	return f.err("fence of a machine")
}

func (c StartMaintenance) String() string { return "start maintenance" + c.Decision.describe() }

// Validate implements [Command].
func (c StartMaintenance) Validate() error {
	var f faults
	f.decision(c.Decision)
	return f.err("start of maintenance")
}

func (c EndMaintenance) String() string {
	return "end maintenance" + when(c.NoOtherNodes, ", with no other nodes") + c.Decision.describe()
}

// Validate implements [Command].
func (c EndMaintenance) Validate() error {
	var f faults
	f.decision(c.Decision)
	return f.err("end of maintenance")
}

func (c SetSettleTime) String() string {
	if c.SettleTime == 0 {
		return fmt.Sprintf("plugin %q has the policy's settle time", c.Plugin)
	}
	return fmt.Sprintf("plugin %q has a settle time of %v", c.Plugin, c.SettleTime)
}

// Validate implements [Command].
func (c SetSettleTime) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	f.policyTime("SettleTime", c.SettleTime)
	return f.err("settle time")
}
