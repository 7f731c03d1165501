package structs

// Command is a change to the replicated state. The commands that a host may
// send are the types of this package that implement it, by value; any other is
// refused. Each is safe to repeat after an unknown outcome, until the host sends
// a later command about the same thing.
type Command interface {
	// String describes the command in one line, with user text quoted and
	// without mount flags.
	String() string

	// Validate checks the form of the command, not whether the state allows
	// it. Its error is a [*Refusal] that names every fault.
	Validate() error
}

// Result is the answer to commands that were accepted.
type Result struct {
	// Index is the log index at which they took effect, or at which they were
	// found to have nothing to do.
	Index uint64 `json:"index" cbor:"1,keyasint,omitempty"`

	// KeptNodes are those that a [Sync] left out, but that were marked down
	// and not deleted because volumes are attached to them.
	KeptNodes []string `json:"kept_nodes,omitempty" cbor:"2,keyasint,omitempty"`

	// SkippedNodes and SkippedAllocations are those that a [Sync] would have
	// changed, but that were written or deleted after its AsOf. From format
	// level 3 on, a node that stays fenced is listed too: see [UpsertNode].
	SkippedNodes       []string `json:"skipped_nodes,omitempty" cbor:"3,keyasint,omitempty"`
	SkippedAllocations []string `json:"skipped_allocations,omitempty" cbor:"4,keyasint,omitempty"`

	// Unchanged says that the commands found nothing to do. No decision of theirs is on record.
	Unchanged bool `json:"unchanged,omitempty" cbor:"40,keyasint,omitempty"`

	// KeptAs is the volume that has the disk from before a [RollBackVolume], once that is done.
	KeptAs VolumeKey `json:"kept_as,omitzero" cbor:"41,keyasint,omitempty"`
}

// Plan stops allocations, then places others with their claims. All of it
// commits or none.
type Plan struct {
	// Stop lists allocations that are told to stop. Unknown ones are ignored.
	Stop  []string    `json:"stop,omitempty" cbor:"1,keyasint,omitempty"`
	Place []Placement `json:"place,omitempty" cbor:"2,keyasint,omitempty"`
}

// Placement is an allocation and the volumes that it needs.
type Placement struct {
	Allocation Allocation      `json:"allocation" cbor:"1,keyasint,omitempty"`
	Volumes    []VolumeRequest `json:"volumes,omitempty" cbor:"2,keyasint,omitempty"`

	// Spec tells the node what to run, in a form of the host's own, of at most [MaxSpecBytes]. It never
	// changes, and no view, page or event shows it; logs and backups hold it. It needs format level 3.
	Spec []byte `json:"spec,omitempty" cbor:"65,keyasint,omitempty"`
}

// Claim claims one volume for an allocation that exists already.
type Claim struct {
	Allocation string        `json:"allocation" cbor:"1,keyasint,omitempty"`
	Volume     VolumeRequest `json:"volume" cbor:"2,keyasint,omitempty"`
}

// Adopt records a claim that is attached and mounted already. It causes no
// storage call and skips the health checks, but not the access mode. It also
// takes over an attachment that only past claims use.
type Adopt struct {
	Allocation string        `json:"allocation" cbor:"1,keyasint,omitempty"`
	Volume     VolumeRequest `json:"volume" cbor:"2,keyasint,omitempty"`
	TargetPath string        `json:"target_path" cbor:"3,keyasint,omitempty"`

	// StagingPath is needed if the plugin stages.
	StagingPath    string            `json:"staging_path,omitempty" cbor:"4,keyasint,omitempty"`
	PublishContext map[string]string `json:"publish_context,omitempty" cbor:"5,keyasint,omitempty"`

	// ExternalNodeID defaults to that of the node's plugin instance. Another one is
	// taken for an earlier name of the node's present machine, unless the records know
	// it as that of a machine which has been replaced. The adoption is then refused.
	ExternalNodeID string `json:"external_node_id,omitempty" cbor:"6,keyasint,omitempty"`
}

// ClaimKey names a claim. A generation is never used twice.
type ClaimKey struct {
	Volume     VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
	Allocation string    `json:"allocation" cbor:"2,keyasint,omitempty"`
	Generation uint64    `json:"generation" cbor:"3,keyasint,omitempty"`
}

// Unpublish gives a claim up: its allocation has stopped using the volume.
// A claim that is gone already is no error.
type Unpublish struct {
	Claim ClaimKey `json:"claim" cbor:"1,keyasint,omitempty"`

	// Unmounted reports that the agent has undone the mount itself, which
	// saves the watcher that call.
	Unmounted bool `json:"unmounted,omitempty" cbor:"2,keyasint,omitempty"`
}

// Register adds a volume or updates its specification. It touches no claim and
// cancels no deregistration. A capability in use cannot be dropped. Other changes
// hold for later attachments and for claims that are not
// yet mounted. In maintenance it also gives its disk to a volume that a restore has
// taken back to before its creation.
type Register Volume

// Pause makes a volume refuse new claims. Those that it has are left alone.
type Pause VolumeKey

// Resume undoes [Pause].
type Resume VolumeKey

// Deregister removes a volume once its past claims are released. It is refused
// while a claim is not past.
type Deregister struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`

	// Force, if set, makes a [ForceRelease] on all nodes come first. If
	// either part is refused, nothing changes.
	Force *Decision `json:"force,omitempty" cbor:"2,keyasint,omitempty"`

	// Decision, if set, puts a deregistration without Force on record, and keeps it from
	// hitting a volume that was added or used since. It needs format level 3.
	Decision *Decision `json:"decision,omitempty" cbor:"40,keyasint,omitempty"`
}

// Decision says who overrides the usual caution, why, and on what evidence.
type Decision struct {
	By  string `json:"by" cbor:"1,keyasint,omitempty"`
	Why string `json:"why" cbor:"2,keyasint,omitempty"`

	// AsOf is the index of the state that the decision was made on. If its volume
	// was added or used since, or its node has come back, it is refused as [ReasonStale].
	// An engine replaces zero with its present index; set it yourself to be
	// able to repeat the command after an unknown outcome.
	AsOf uint64 `json:"as_of" cbor:"3,keyasint,omitempty"`
}

// ForceRelease frees a volume from a node without waiting for that node to
// unmount it. The claims there turn past, except waiting ones on a ready node.
// It is refused while a started claim that is not past sits on a ready node.
type ForceRelease struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`

	// Node is empty for all nodes.
	Node string `json:"node,omitempty" cbor:"2,keyasint,omitempty"`

	// Detached vouches that the volume is unmounted and detached there, so
	// that no call needs to succeed. It also clears that machine's leftovers.
	Detached bool     `json:"detached,omitempty" cbor:"3,keyasint,omitempty"`
	Decision Decision `json:"decision" cbor:"4,keyasint,omitempty"`
}

// UpsertNode adds a node or updates it. From format level 3 on, it lifts a fence only
// with a new boot ID: for the boot that was fenced, see [SetNodeStatus].
//
// With package hub, leave this to the hub, which knows what has stopped on the node. It undoes what a host says otherwise.
type UpsertNode Node

// FenceNode states that a node can no longer write to any volume. Its claims
// turn past and its volumes are detached without its help. It speaks of the
// node's present machine; for one that was replaced, see [FenceMachine].
type FenceNode struct {
	ID       string   `json:"id" cbor:"1,keyasint,omitempty"`
	Decision Decision `json:"decision" cbor:"2,keyasint,omitempty"`
}

// DeleteNode removes a node and its plugin instances. While volumes are
// attached to it, it must be fenced or Terminated.
type DeleteNode struct {
	ID string `json:"id" cbor:"1,keyasint,omitempty"`

	// Terminated states that the machine is destroyed, and its mounts with it. That
	// goes for every machine that this record has been.
	Terminated bool `json:"terminated,omitempty" cbor:"2,keyasint,omitempty"`

	// Incarnation, if set, restricts the command to that record of the ID,
	// even one that is deleted already: see [NodeView] and [LeftoverView].
	Incarnation uint64 `json:"incarnation,omitempty" cbor:"3,keyasint,omitempty"`

	// Decision, if set, puts the deletion on record, and keeps it from hitting a node that
	// has come back since. It needs format level 3. From that level on, a termination
	// without one is on record as the host's.
	Decision *Decision `json:"decision,omitempty" cbor:"40,keyasint,omitempty"`
}

// UpsertPlugin adds a plugin or updates it. Changes hold as those of [Register] do.
type UpsertPlugin Plugin

// UpsertNodePlugin adds or updates a plugin's instance on a node. The plugin
// and the node must exist.
//
// With package hub, the commands for plugins, their instances and their controllers are the hub's to send.
// It overwrites a host's with what the agents report, which may take minutes.
type UpsertNodePlugin NodePlugin

// DeleteNodePlugin removes a plugin's instance from a node.
type DeleteNodePlugin struct {
	Plugin string `json:"plugin" cbor:"1,keyasint,omitempty"`
	Node   string `json:"node" cbor:"2,keyasint,omitempty"`
}

// UpsertController adds or updates a controller. Its plugin must exist.
type UpsertController Controller

// DeleteController removes a controller.
type DeleteController struct {
	Plugin string `json:"plugin" cbor:"1,keyasint,omitempty"`
	ID     string `json:"id" cbor:"2,keyasint,omitempty"`
}

// CollectPlugins removes the plugins that have no instance, volume or leftover.
type CollectPlugins struct{}

// UpsertAllocation adds an allocation or updates it.
type UpsertAllocation Allocation

// DeleteAllocation removes an allocation, which turns its claims past.
type DeleteAllocation struct {
	ID string `json:"id" cbor:"1,keyasint,omitempty"`
}

// Sync makes the nodes and allocations equal to the host's full lists, in case
// a report was missed. Whatever was written after AsOf is left alone.
//
// With package hub, list the nodes as they are on record. The hub registers again a node that is left out.
type Sync struct {
	// AsOf is a log index whose effects the lists include.
	AsOf        uint64       `json:"as_of" cbor:"1,keyasint,omitempty"`
	Nodes       []Node       `json:"nodes" cbor:"2,keyasint,omitempty"`
	Allocations []Allocation `json:"allocations" cbor:"3,keyasint,omitempty"`
}

// SetPolicy replaces the policy.
type SetPolicy Policy

// FormatLevel is the highest format level that this release understands. A
// level covers behaviour as well as encoding.
const FormatLevel = 3

// RaiseFormat raises the cluster's format level. Send it only once every
// server runs a release that knows the level: any other halts.
type RaiseFormat struct {
	Level int `json:"level" cbor:"1,keyasint,omitempty"`
}
