package tables

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/structs"
)

// Time is nanoseconds since 1970. Zero means none.
type Time int64

// At converts t.
func At(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(t.UnixNano())
}

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Std converts t, to UTC.
func (t Time) Std() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// Meta is the part of the state that has no key.
type Meta struct {
	// Index and Now are those of the last entry applied.
	Index uint64 `cbor:"1,keyasint,omitempty"`
	Now   Time   `cbor:"2,keyasint,omitempty"`

	Level  int            `cbor:"3,keyasint,omitempty"`
	Policy structs.Policy `cbor:"4,keyasint,omitempty"`

	// Serial is the last number handed out as a generation, an incarnation, a
	// site's ID or a turn. One sequence serves all, so none is ever reused.
	Serial uint64 `cbor:"5,keyasint,omitempty"`

	// Epoch identifies the watcher in charge, which took over at EpochIndex.
	Epoch      uint64 `cbor:"6,keyasint,omitempty"`
	EpochIndex uint64 `cbor:"7,keyasint,omitempty"`

	// These keep a stale sync from bringing back what was deleted after it. The last
	// two are the indexes of the newest deletions that have no [Deletion] row.
	SyncedAsOf             uint64 `cbor:"8,keyasint,omitempty"`
	NodeDeletedIndex       uint64 `cbor:"9,keyasint,omitempty"`
	AllocationDeletedIndex uint64 `cbor:"10,keyasint,omitempty"`

	Forced []*Forced `cbor:"11,keyasint,omitempty"`

	// Maintenance is the action that started it, or nil if there is none under way.
	// ResumedAt is when the last one ended; the policy's timers count from no earlier.
	Maintenance *Forced `cbor:"12,keyasint,omitempty"`
	ResumedAt   Time    `cbor:"13,keyasint,omitempty"`

	// NamePrefix holds the cluster's ID, and begins the names of level 2. It is empty
	// until the first one is needed, and then never changes.
	NamePrefix string `cbor:"14,keyasint,omitempty"`

	// DeletionCount is how many [Deletion] rows were ever written.
	DeletionCount uint64 `cbor:"15,keyasint,omitempty"`

	// RestoredIndex is the index of the last restore into maintenance. The records have forgotten
	// some of what came before it, so they cannot tell whether an older decision is stale.
	RestoredIndex uint64 `cbor:"16,keyasint,omitempty"`

	// LostIndex is how far the log is known to have come before it went back with no restore. It uses
	// those indexes again, so a decision that names a lower one may be about a state that is lost.
	// SkippedIndex is the last that was used up only to get past them. Nothing reads it, but a
	// command that changed nothing would cost no entry.
	LostIndex    uint64 `cbor:"56,keyasint,omitempty"`
	SkippedIndex uint64 `cbor:"57,keyasint,omitempty"`

	// MayBeOtherNodes is that of [structs.Maintenance].
	MayBeOtherNodes bool `cbor:"30,keyasint,omitempty"`

	// RestoreSettleTime is how long the calls of a replaced state may take to land, until
	// the watcher says that they cannot.
	//
	// Invariant: no call begins before then. The records know nothing of those calls, so a
	// late attach could otherwise land beside a new writer.
	RestoreSettleTime time.Duration `cbor:"55,keyasint,omitempty"`
}

// Format returns the level, to ask what it does.
func (m *Meta) Format() format.Level { return format.Level(m.Level) }

// TooFarBehind reports whether more indexes are lost than a few minutes of commits use up. A restore skips any number.
func (m *Meta) TooFarBehind() bool { return m.LostIndex > m.Index+100_000 }

// NamePrefixes returns the beginnings of the names that this cluster gives, or has given, to storage.
func (m *Meta) NamePrefixes() []string {
	if m.NamePrefix == "" {
		return nil
	}
	return []string{m.NamePrefix, m.KubernetesPrefix(false), m.KubernetesPrefix(true)}
}

// KubernetesPrefix returns the start of a name that goes on as a UUID does. Its first two
// groups are the cluster's ID.
func (m *Meta) KubernetesPrefix(snapshot bool) string {
	kind, id := "pvc", m.Cluster()
	if snapshot {
		kind = "snapshot"
	}
	return fmt.Sprintf("%s-%.8s-%s-", kind, id, id[min(8, len(id)):])
}

// Cluster returns the cluster's ID, which is twelve hexadecimal digits, or empty at level 1.
func (m *Meta) Cluster() string { return strings.Trim(strings.TrimPrefix(m.NamePrefix, "vc"), "-") }

// Restoring reports whether the maintenance that is under way began with a restore.
func (m *Meta) Restoring() bool {
	return m.Maintenance != nil && m.Maintenance.Index == m.RestoredIndex
}

// Forced is a stored [structs.ForcedAction].
type Forced struct {
	Index  uint64            `cbor:"1,keyasint,omitempty"`
	At     Time              `cbor:"2,keyasint,omitempty"`
	Action structs.Action    `cbor:"3,keyasint,omitempty"`
	Volume structs.VolumeKey `cbor:"4,keyasint,omitempty"`
	Node   string            `cbor:"5,keyasint,omitempty"`
	By     string            `cbor:"6,keyasint,omitempty"`
	Why    string            `cbor:"7,keyasint,omitempty"`

	ExternalNodeID string              `cbor:"8,keyasint,omitempty"`
	Snapshot       structs.SnapshotKey `cbor:"9,keyasint,omitempty"`

	// After is the policy's time, for an action that the policy took. Why is then empty.
	After time.Duration `cbor:"10,keyasint,omitempty"`

	Other  structs.VolumeKey `cbor:"40,keyasint,omitempty"`
	Plugin string            `cbor:"41,keyasint,omitempty"`
}

// NodeRef names one record of a node. A node that registers under a deleted
// node's ID is another incarnation.
type NodeRef struct {
	ID          string `cbor:"1,keyasint,omitempty"`
	Incarnation uint64 `cbor:"2,keyasint,omitempty"`
}

// Node holds all that a verdict needs of a node, so that judging every node is
// one scan.
type Node struct {
	Ref       NodeRef            `cbor:"1,keyasint,omitempty"`
	Status    structs.NodeStatus `cbor:"2,keyasint,omitempty"`
	Since     Time               `cbor:"3,keyasint,omitempty"`
	Draining  bool               `cbor:"4,keyasint,omitempty"`
	BootID    string             `cbor:"5,keyasint,omitempty"`
	Instances []Instance         `cbor:"6,keyasint,omitempty"`

	// Index is when the host last wrote the node. RevivedIndex is when it was
	// created, or last turned ready or rebooted.
	Index        uint64 `cbor:"7,keyasint,omitempty"`
	RevivedIndex uint64 `cbor:"8,keyasint,omitempty"`

	FenceFailure *Failure `cbor:"9,keyasint,omitempty"`

	// Fence is nil unless a call to the fencer may still take effect.
	Fence *FenceCall `cbor:"10,keyasint,omitempty"`

	// ChangedAt is when the boot ID or an external ID last changed, which is as late
	// as an earlier machine can have been replaced.
	ChangedAt Time `cbor:"11,keyasint,omitempty"`

	// SelfFenceTime is that of [structs.ArmNode], for the present boot.
	SelfFenceTime time.Duration `cbor:"12,keyasint,omitempty"`

	// BootOutdated says that BootID comes from a backup. The next one to be reported
	// may be that of a boot long ago, in which the volumes were mounted again.
	BootOutdated bool `cbor:"13,keyasint,omitempty"`

	// Identity is that of the present machine.
	Identity structs.Identity `cbor:"30,keyasint,omitempty"`

	// Awaited says that the node has yet to report its mounts after a restore.
	Awaited bool `cbor:"31,keyasint,omitempty"`

	// AdoptedIndex is when the host last adopted a mount here that the node had not reported.
	AdoptedIndex uint64 `cbor:"32,keyasint,omitempty"`

	// Silent is that of [structs.SetNodeStatus].
	//
	// Invariant: it is set only while the node is down.
	Silent bool `cbor:"40,keyasint,omitempty"`
}

// FenceCall is the intent to call the fencer, and what remains of earlier calls.
type FenceCall struct {
	// ID names the call that may be in flight, and is zero if none is. ExternalNodeID
	// is set if that call is for a machine that was replaced.
	ID             uint64 `cbor:"1,keyasint,omitempty"`
	ExternalNodeID string `cbor:"2,keyasint,omitempty"`

	Since Time `cbor:"3,keyasint,omitempty"`

	// Until is when an unanswered call for the present machine can no longer land.
	Until Time `cbor:"4,keyasint,omitempty"`
}

// Fencing reports whether n exists, and its present machine may be being cut off.
func (n *Node) Fencing() bool {
	return n != nil && n.Fence != nil && (n.Fence.Until != 0 || n.Fence.ExternalNodeID == "")
}

// Replaces reports whether n, the record that a site was made under, is now
// another machine. That takes another identity, or both a new external ID and a new
// boot: the first alone is a correction, and the second alone a reboot. n may be nil.
func (n *Node) Replaces(site *Site) bool {
	if n != nil && n.Identity.Differs(site.Identity) {
		return true
	}
	if n == nil || !site.KnowsBoot || n.BootID == site.BootID {
		return false
	}
	instance := n.Instance(site.Volume.Plugin)
	return instance != nil && instance.Spec.ExternalNodeID != site.ExternalNodeID
}

// Ready reports whether n exists and is ready.
func (n *Node) Ready() bool { return n != nil && n.Status == structs.NodeReady }

// Down reports whether n exists and is silent, but not fenced.
func (n *Node) Down() bool { return n != nil && n.Status == structs.NodeDown }

// Instance returns the node's instance of a plugin, even a removed one, or nil.
func (n *Node) Instance(plugin string) *Instance {
	for i := range n.Instances {
		if n.Instances[i].Spec.Plugin == plugin {
			return &n.Instances[i]
		}
	}
	return nil
}

// InstanceOf is a quicker [Node.Instance], for a stored node.
func (n *Node) InstanceOf(plugin PluginName) *Instance {
	for i := range n.Instances {
		if n.Instances[i].plugin == plugin {
			return &n.Instances[i]
		}
	}
	return nil
}

// Instance is a plugin on a node. The keys of its topology are in lower case.
type Instance struct {
	Spec structs.NodePlugin `cbor:"1,keyasint,omitempty"`

	// A removed instance stays, unhealthy, since it still says which machine
	// the node is.
	Removed bool `cbor:"2,keyasint,omitempty"`

	// RevivedIndex is the index at which it last turned healthy.
	RevivedIndex uint64 `cbor:"3,keyasint,omitempty"`

	// Held counts the distinct volumes of the node's holders, and Attached the
	// attachments of its machine. Both are kept only under a volume limit.
	Held     int `cbor:"4,keyasint,omitempty"`
	Attached int `cbor:"5,keyasint,omitempty"`

	// RunsController says that the node has, or has had, a controller of the plugin.
	RunsController bool `cbor:"30,keyasint,omitempty"`

	// These repeat what is above, side by side and interned, so that judging a node
	// reads little memory and follows no pointer. PutNode fills them in.
	plugin   PluginName
	room     int
	segments [4]Segment // the first of its [Segments]; few topologies have more
}

// derive brings the unexported fields of a node's instances up to date. It writes only
// what differs, as the instances may be those of a stored row.
func (n *Node) derive() {
	for i := range n.Instances {
		instance := &n.Instances[i]
		if instance.plugin == (PluginName{}) {
			instance.plugin = unique.Make(instance.Spec.Plugin)
			copy(instance.segments[:], Segments(instance.Spec.Topology))
		}
		room := instance.freeSlots()
		if !instance.Healthy() {
			room = 0
		}
		if instance.room != room {
			instance.room = room
		}
	}
}

func (i *Instance) freeSlots() int {
	if !i.Limited() {
		return math.MaxInt
	}
	return i.Spec.MaxVolumes - max(i.Held, i.Attached)
}

// HasRoom reports whether i, of a stored node, exists, is healthy, and can hold and attach
// so many more volumes: at least one.
func (i *Instance) HasRoom(volumes int) bool { return i != nil && i.room >= volumes }

// PluginName is the ID of a plugin. Equal ones are one pointer.
type PluginName = unique.Handle[string]

// Segment is one key and value of a topology. Equal ones are one pointer.
type Segment = unique.Handle[segment]

type segment struct{ key, value string }

// Segments returns those of a topology, sorted by key.
func Segments(t structs.Topology) []Segment {
	segments := make([]Segment, 0, len(t))
	for key, value := range t {
		segments = append(segments, unique.Make(segment{key, value}))
	}
	slices.SortFunc(segments, func(a, b Segment) int { return cmp.Compare(a.Value().key, b.Value().key) })
	return segments
}

// Within reports whether the instance's topology has all of the segments.
func (i *Instance) Within(segments []Segment) bool {
	for _, s := range segments {
		if !slices.Contains(i.segments[:], s) && !i.hasFurther(s) {
			return false
		}
	}
	return true
}

// hasFurther looks for a segment among those that there was no room to intern.
func (i *Instance) hasFurther(s Segment) bool {
	if i.segments[len(i.segments)-1] == (Segment{}) {
		return false
	}
	value, found := i.Spec.Topology[s.Value().key]
	return found && value == s.Value().value
}

// Healthy reports whether i exists and can take calls.
func (i *Instance) Healthy() bool { return i != nil && i.Spec.Healthy }

// Limited reports whether i exists and has a volume limit.
func (i *Instance) Limited() bool { return i != nil && i.Spec.MaxVolumes > 0 }

// Machine is the backend's name for the node.
func (i *Instance) Machine() Machine { return Machine{i.Spec.Plugin, i.Spec.ExternalNodeID} }

// Machine is a computer as one storage backend knows it.
type Machine struct {
	Plugin         string `cbor:"1,keyasint,omitempty"`
	ExternalNodeID string `cbor:"2,keyasint,omitempty"`
}

// Disk is a volume as its storage backend knows it.
type Disk struct{ Plugin, ExternalID string }

// Plugin is a storage backend.
type Plugin struct {
	Spec structs.Plugin `cbor:"1,keyasint,omitempty"`

	// SnapshotControllers is set in a snapshot only, where a plugin carries its
	// controllers, sorted by ID. In the tables they are rows of their own.
	SnapshotControllers []structs.Controller `cbor:"2,keyasint,omitempty"`

	// RevivedIndex is the index at which a controller last turned healthy.
	RevivedIndex uint64 `cbor:"3,keyasint,omitempty"`

	// ControllerRemovedAt is when a controller last left the records. Nobody can be
	// asked about the calls that it had taken.
	ControllerRemovedAt Time `cbor:"5,keyasint,omitempty"`

	// SettleTime is zero for the policy's, and CallTimeout for the engine's.
	SettleTime  time.Duration `cbor:"4,keyasint,omitempty"`
	CallTimeout time.Duration `cbor:"32,keyasint,omitempty"`

	// Locality is what was stated, and LooksLocal what its nodes suggest.
	Locality   structs.Locality `cbor:"30,keyasint,omitempty"`
	LooksLocal bool             `cbor:"31,keyasint,omitempty"`

	// AccountedIndex is when someone last vouched that it has no disk that the records lack.
	AccountedIndex uint64 `cbor:"40,keyasint,omitempty"`
}

// Volume is a registered volume. Its specification is canonical, and is shared
// with the sites that were made under it. It has no external ID until its disk
// has been created.
type Volume struct {
	Spec   *structs.Volume      `cbor:"1,keyasint,omitempty"`
	Status structs.VolumeStatus `cbor:"2,keyasint,omitempty"`

	// AddedIndex is the index at which it was registered or created, or zero at level 1.
	AddedIndex uint64 `cbor:"3,keyasint,omitempty"`

	// UsedIndex is when a claim that had started last turned past, from format level 3 on.
	UsedIndex uint64 `cbor:"40,keyasint,omitempty"`

	// Rollback is set on both volumes of one that is under way.
	//
	// Invariant: meanwhile no claim starts on either, and KeepAs has no claim at all.
	Rollback *structs.Rollback `cbor:"41,keyasint,omitempty"`
}

// WithStatus returns a copy of v that has another status.
func (v Volume) WithStatus(status structs.VolumeStatus) *Volume {
	v.Status = status
	return &v
}

// ShownStatus is the status that users see.
func (v *Volume) ShownStatus() structs.VolumeStatus {
	if v.Rollback != nil {
		return structs.VolumeRollingBack
	}
	if v.Status == structs.VolumeActive && v.Spec.ExternalID == "" {
		return structs.VolumeCreating
	}
	return v.Status
}

// Disk is the backend's name for v.
func (v *Volume) Disk() Disk { return Disk{v.Spec.Plugin, v.Spec.ExternalID} }

// Allocation is an allocation, and the index at which the host last wrote it.
type Allocation struct {
	Spec  structs.Allocation `cbor:"1,keyasint,omitempty"`
	Index uint64             `cbor:"2,keyasint,omitempty"`

	// Revoked lists the volumes that were taken from it while it lived. Without
	// them, an agent could take what is left for all that it has to wait for.
	Revoked []structs.VolumeKey `cbor:"3,keyasint,omitempty"`

	// HostSpec is the Spec of its placement. It is kept apart, so that no view can show it.
	HostSpec []byte `cbor:"65,keyasint,omitempty"`
}
