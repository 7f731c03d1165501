package structs

import (
	"slices"
	"time"
)

// VolumeStatus says whether a volume takes new claims. It is an open set.
type VolumeStatus string

// A volume takes new claims while it is active, being created or being rolled back.
const (
	VolumeActive        VolumeStatus = "active"
	VolumePaused        VolumeStatus = "paused"
	VolumeDeregistering VolumeStatus = "deregistering"
	VolumeCreating      VolumeStatus = "creating"
	VolumeRollingBack   VolumeStatus = "rolling-back"
	VolumeDeleting      VolumeStatus = "deleting"
)

// VolumeView is a volume, denormalized: its claims are joined to their
// allocations and nodes. Like every view, it is the caller's own copy.
type VolumeView struct {
	// Volume is the specification, mount flags included: mind where you send it.
	Volume Volume       `json:"volume"`
	Status VolumeStatus `json:"status"`

	// Capability is that of the holders or, with none, of the other claims.
	// It is zero when no claim is left.
	Capability Capability `json:"capability,omitzero"`

	// Each claim is in one of these lists, oldest first.
	ReadClaims  []ClaimView `json:"read_claims,omitempty"`
	WriteClaims []ClaimView `json:"write_claims,omitempty"`
	PastClaims  []ClaimView `json:"past_claims,omitempty"`

	Leftovers []LeftoverView `json:"leftovers,omitempty"`

	// Findings are the ways in which storage differs from the records of the volume.
	Findings []Finding `json:"findings,omitempty"`

	// Usage is this server's latest reading, or nil. Unlike the rest, it is not as of a snapshot's index.
	Usage *Usage `json:"usage,omitempty"`

	// Provisioning is nil for a volume that was registered with no size, and has
	// never been asked to expand or to be deleted.
	Provisioning *ProvisioningView `json:"provisioning,omitempty"`

	Labels Labels `json:"labels,omitempty"`

	// Rollback is set, on both of its volumes, while a [RollBackVolume] is under way.
	Rollback *Rollback `json:"rollback,omitempty"`
}

// Rollback names the two volumes that swap their disks once the new one has been made.
type Rollback struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
	KeepAs VolumeKey `json:"keep_as" cbor:"2,keyasint,omitempty"`
}

// Claims returns all claims: the past ones, the writers, then the readers.
func (v VolumeView) Claims() []ClaimView {
	return slices.Concat(v.PastClaims, v.WriteClaims, v.ReadClaims)
}

// ClaimState is how far a claim has come. It is an open set.
type ClaimState string

// The states of a claim.
const (
	ClaimWaiting  ClaimState = "waiting"  // admitted, and holding nothing yet
	ClaimStarting ClaimState = "starting" // being attached, staged or mounted
	ClaimMounted  ClaimState = "mounted"
	ClaimPast     ClaimState = "past" // over for good, and being released
	ClaimGone     ClaimState = "gone" // released; no view has this state, but events do
)

// ClaimView is a claim. It keeps the names of its allocation, job and node
// after those are collected.
type ClaimView struct {
	ClaimKey
	Job            string     `json:"job,omitempty"`
	Node           string     `json:"node"`
	ExternalNodeID string     `json:"external_node_id,omitempty"` // empty while waiting
	Capability     Capability `json:"capability"`
	ReadOnly       bool       `json:"read_only,omitempty"`
	Owner          *Owner     `json:"owner,omitempty"`
	TargetPath     string     `json:"target_path,omitempty"` // empty while waiting

	State ClaimState `json:"state"`

	// Leaving says that the claim is not past, but its allocation was told to
	// stop.
	Leaving bool `json:"leaving,omitempty"`

	// Since is when State or Leaving last changed.
	Since time.Time `json:"since"`

	// Cause says, for a person, why the claim is past.
	Cause string `json:"cause,omitempty"`

	// Step is the next call that the claim needs, if any.
	Step Call `json:"step,omitempty"`

	// Blocker is nil if nothing stands in the claim's way.
	Blocker *Blocker `json:"blocker,omitempty"`
}

// Mount is a volume that is ready for its allocation.
type Mount struct {
	Claim ClaimKey `json:"claim"`

	// Path is the directory, or the device if Block is set, on the node.
	Path     string `json:"path"`
	Block    bool   `json:"block,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`

	// Owner is the one that the claim names, if any. Run the workload as that user.
	Owner *Owner `json:"owner,omitempty"`
}

// Obstacle is the kind of thing that a claim waits for. It is an open set.
type Obstacle string

// The obstacles.
const (
	ObstacleClaim               Obstacle = "claim"     // another claim has the volume
	ObstacleNodeDown            Obstacle = "node-down" // the node is silent, and may still write
	ObstaclePluginUnhealthy     Obstacle = "plugin-unhealthy"
	ObstacleControllerUnhealthy Obstacle = "controller-unhealthy"
	ObstacleCallFailing         Obstacle = "call-failing"
	ObstacleSettling            Obstacle = "settling" // an unanswered call may still take effect
	ObstacleVolumeLimit         Obstacle = "volume-limit"
	ObstacleLeftover            Obstacle = "leftover"         // the machine is not yet clean of an earlier use
	ObstacleCallPending         Obstacle = "call-pending"     // a call is under way, or waits for its turn
	ObstacleMachineReplaced     Obstacle = "machine-replaced" // another machine has the node's ID, and the old one may still write
	ObstacleStrayAttachment     Obstacle = "stray-attachment" // storage has the disk attached with no record
	ObstacleReportedMount       Obstacle = "reported-mount"   // a node has the disk mounted with no record
	ObstacleMountProblem        Obstacle = "mount-problem"    // the claim is mounted, and the mount does not work as it should
	ObstacleEarlierDisk         Obstacle = "earlier-disk"     // a restore may have lost the record of the volume's disk
	ObstacleHomeUnknown         Obstacle = "home-unknown"     // the disk may be local, and nobody knows which controller has it
	ObstacleMaintenance         Obstacle = "maintenance"
	ObstacleProvisioning        Obstacle = "provisioning" // a disk or a snapshot is being made, grown or copied
)

// Blocker says what something waits for, and how to end the wait.
type Blocker struct {
	Obstacle Obstacle `json:"obstacle"`

	// Message and Remedy are sentences for a person. Their wording may change.
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`

	// Remedies are the commands that Remedy speaks of, the mildest first. Each
	// rests on its sender's word, so none is for a program to send blindly.
	Remedies []Remedy `json:"remedies,omitempty"`

	// Plugin and Call are set if the obstacle is in the way of a storage call.
	Call   Call   `json:"call,omitempty"`
	Plugin string `json:"plugin,omitempty"`

	// Node is where the obstacle is, and Since is when it arose, if known.
	Node  string    `json:"node,omitempty"`
	Since time.Time `json:"since,omitzero"`

	// Claim is the other claim, for [ObstacleClaim] and [ObstacleVolumeLimit].
	Claim ClaimKey `json:"claim,omitzero"`

	// LastError and Attempts describe a call that has failed.
	LastError string `json:"last_error,omitempty"`
	Attempts  int    `json:"attempts,omitempty"`

	// NextTry is when the watcher acts next by itself, if it will.
	NextTry time.Time `json:"next_try,omitzero"`

	// Behind is what the other claim or the leftover waits for in its turn.
	Behind *Blocker `json:"behind,omitempty"`
}

// Root follows Behind to the obstacle that has to go first.
func (b *Blocker) Root() *Blocker {
	for b != nil && b.Behind != nil {
		b = b.Behind
	}
	return b
}

// String returns the messages down to the root, and the root's remedy.
func (b *Blocker) String() string {
	switch {
	case b == nil:
		return "nothing is in the way"
	case b.Behind != nil:
		return b.Message + " " + b.Behind.String()
	case b.Remedy != "":
		return b.Message + " " + b.Remedy
	}
	return b.Message
}

// LeftoverView is what a machine may still have of a disk although no claim
// answers for it: steps that were skipped, and calls that may still land. The
// disk does not start on that machine until it is gone.
type LeftoverView struct {
	Volume         VolumeKey `json:"volume"` // as it was called then
	Plugin         string    `json:"plugin"`
	ExternalID     string    `json:"external_id"`
	ExternalNodeID string    `json:"external_node_id"`
	Node           string    `json:"node"`
	Incarnation    uint64    `json:"incarnation"`

	// Paths may still be mounted or staged.
	Paths   []string `json:"paths,omitempty"`
	Blocker *Blocker `json:"blocker,omitempty"`
}

// AttachmentView is the record of a volume on a machine.
type AttachmentView struct {
	Volume         VolumeKey `json:"volume"`
	Plugin         string    `json:"plugin"`
	ExternalID     string    `json:"external_id"`
	ExternalNodeID string    `json:"external_node_id"`
	Node           string    `json:"node"`

	// Confirmed says that the backend must list this attachment: the attach
	// succeeded and no teardown has begun. Otherwise it may or may not.
	Confirmed bool `json:"confirmed"`
}

// AllocationView is an allocation as the host last reported it.
type AllocationView struct {
	Allocation

	// LostVolumes were taken from it while it lived: by force, or as its node
	// was fenced or deleted.
	LostVolumes []VolumeKey `json:"lost_volumes,omitempty"`

	Labels Labels `json:"labels,omitempty"`
}

// NodeStatus says whether a node can be reached, and whether it can write.
type NodeStatus string

// The statuses of a node.
const (
	NodeReady  NodeStatus = "ready"
	NodeDown   NodeStatus = "down"   // silent, and perhaps still writing
	NodeFenced NodeStatus = "fenced" // known to be unable to write
)

// NodeView is a node and its plugin instances.
type NodeView struct {
	ID string `json:"id"`

	// Incarnation tells this record from earlier ones with the same ID.
	Incarnation uint64       `json:"incarnation"`
	Status      NodeStatus   `json:"status"`
	Since       time.Time    `json:"since"`
	Draining    bool         `json:"draining,omitempty"`
	BootID      string       `json:"boot_id,omitempty"`
	Identity    Identity     `json:"identity,omitzero"`
	Plugins     []NodePlugin `json:"plugins,omitempty"`

	// ReplacedMachines are the external IDs of machines that used to be this node,
	// and may still be writing. See [FenceMachine].
	ReplacedMachines []string `json:"replaced_machines,omitempty"`

	// Fencing says that a call to fence the node may still take effect.
	Fencing bool `json:"fencing,omitempty"`

	// SelfFenceTime is that of [ArmNode], or zero if this boot is not armed.
	SelfFenceTime time.Duration `json:"self_fence_time,omitempty"`

	// Silent says that the node is down, and that the policy leaves it alone: see [SetNodeStatus].
	Silent bool `json:"silent,omitempty"`
}

// PluginView is a plugin and its health. Instances on nodes that are not ready
// do not count as healthy.
type PluginView struct {
	Plugin             Plugin       `json:"plugin"`
	Controllers        []Controller `json:"controllers,omitempty"`
	HealthyControllers int          `json:"healthy_controllers"`
	Nodes              int          `json:"nodes"`
	HealthyNodes       int          `json:"healthy_nodes"`

	// SettleTime is the plugin's own, or zero if it has the policy's.
	SettleTime time.Duration `json:"settle_time,omitempty"`

	// CallTimeout is the plugin's own, or zero if it has the engine's.
	CallTimeout time.Duration `json:"call_timeout,omitempty"`

	// Local says that its disks are taken to be local, and Locality what was stated of that.
	Local    bool     `json:"local,omitempty"`
	Locality Locality `json:"locality,omitempty"`
}

// ClaimEvent reports that a log entry changed a claim's state or made it leave.
type ClaimEvent struct {
	Index   uint64     `json:"index"`
	At      time.Time  `json:"at"`
	Claim   ClaimKey   `json:"claim"`
	Node    string     `json:"node"`
	State   ClaimState `json:"state"`
	Leaving bool       `json:"leaving,omitempty"`
}

// Action is a kind of [ForcedAction] or of [Remedy]. It is an open set.
type Action string

// The actions.
const (
	ActionFence                Action = "fence"
	ActionForceRelease         Action = "force-release"
	ActionForceReleaseDetached Action = "force-release-detached"
	ActionForceDeregister      Action = "force-deregister"
	ActionForceDetach          Action = "force-detach" // by the policy
	ActionFenceMachine         Action = "fence-machine"
	ActionTerminateMachine     Action = "terminate-machine"
	ActionTerminateNode        Action = "terminate-node"
	ActionDeleteNode           Action = "delete-node"
	ActionDeregister           Action = "deregister"
	ActionAllowCreate          Action = "allow-create"
	ActionRename               Action = "rename"
	ActionRollBack             Action = "roll-back"
	ActionDetachStray          Action = "detach-stray"
	ActionRepair               Action = "repair" // by the audit
	ActionStartMaintenance     Action = "start-maintenance"
	ActionEndMaintenance       Action = "end-maintenance"
	ActionVouchForNodes        Action = "vouch-for-nodes" // the end of a restore, with the word that there are no other nodes
	ActionGiveUpMounts         Action = "give-up-mounts"
	ActionVouchForSize         Action = "vouch-for-size" // an expansion of a disk whose size is unknown
	ActionDropLostDisks        Action = "drop-lost-disks"
	ActionDeleteVolume         Action = "delete-volume"
	ActionDeleteSnapshot       Action = "delete-snapshot"
	ActionForgetVolume         Action = "forget-volume" // a deletion that vouches that the disk is gone
	ActionForgetSnapshot       Action = "forget-snapshot"
)

// ForcedAction records a step that was taken on someone's word.
type ForcedAction struct {
	Index uint64    `json:"index"`
	At    time.Time `json:"at"`

	Action Action    `json:"action"`
	Volume VolumeKey `json:"volume,omitzero"`
	Node   string    `json:"node,omitempty"`
	By     string    `json:"by"`
	Why    string    `json:"why"`

	// These are set by the actions that name a machine or a snapshot.
	ExternalNodeID string      `json:"external_node_id,omitempty"`
	Snapshot       SnapshotKey `json:"snapshot,omitzero"`

	// Other is the second volume of a rename or a rollback, and Plugin is set by an action on a whole plugin.
	Other  VolumeKey `json:"other,omitzero"`
	Plugin string    `json:"plugin,omitempty"`
}
