package structs

import (
	"fmt"
	"time"
)

// The commands in this file need a plugin that has the verb.
// Without it they are refused as [ReasonCapabilityUnsupported].

// CreateVolume adds a volume, and has its plugin make the disk. Claims on it
// are admitted at once, and wait for the disk.
//
// Sending it again changes nothing. With other values it corrects the request,
// as long as storage has only refused it. The secret reference can always be corrected.
type CreateVolume struct {
	// Volume must have no external ID and no context: storage supplies those. Its
	// topologies say where the disk may be made.
	Volume Volume `json:"volume" cbor:"1,keyasint,omitempty"`

	// Bytes is the least size and MaxBytes the greatest. Zero leaves either to
	// the plugin, except that a copy is at least as large as its source. A copy of a
	// source whose size is unknown needs Bytes.
	Bytes    int64 `json:"bytes,omitempty" cbor:"2,keyasint,omitempty"`
	MaxBytes int64 `json:"max_bytes,omitempty" cbor:"3,keyasint,omitempty"`

	// Parameters reach the plugin unchanged.
	Parameters map[string]string `json:"parameters,omitempty" cbor:"4,keyasint,omitempty"`

	// At most one of these names what to fill the disk from.
	FromVolume   VolumeKey   `json:"from_volume,omitzero" cbor:"5,keyasint,omitempty"`
	FromSnapshot SnapshotKey `json:"from_snapshot,omitzero" cbor:"6,keyasint,omitempty"`

	// OnFirstClaim makes the disk only once the volume is claimed, and then in
	// the topology of that claim's node.
	OnFirstClaim bool `json:"on_first_claim,omitempty" cbor:"7,keyasint,omitempty"`

	// Class names a [Class], which gives the values that are left out here, the plugin
	// included. It needs format level 3.
	Class string `json:"class,omitempty" cbor:"40,keyasint,omitempty"`

	// MutableParameters are those that [ModifyVolume] can change later, and need what it needs.
	MutableParameters map[string]string `json:"mutable_parameters,omitempty" cbor:"30,keyasint,omitempty"`
}

// DeleteVolume destroys a volume and its data. It is refused while a claim is
// not past. The disk is deleted once nothing is attached and no call can still
// take effect, and only then does the record go.
type DeleteVolume struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`

	// Registered must be set to delete a volume that was registered, not created.
	Registered bool `json:"registered,omitempty" cbor:"2,keyasint,omitempty"`

	// Gone vouches that storage has no such disk, so that no call needs to succeed.
	Gone bool `json:"gone,omitempty" cbor:"3,keyasint,omitempty"`

	// Decision is stale if the volume was added after its AsOf, or from format
	// level 3 on, used.
	Decision Decision `json:"decision" cbor:"4,keyasint,omitempty"`
}

// AllowCreate vouches that storage has no disk of a volume that a restore has taken back to
// before its creation, or none that is wanted. Its create then goes ahead, and makes an empty
// disk. To keep the earlier disk, [Register] the volume with it instead. It needs format level 3.
type AllowCreate struct {
	// Either is given. Plugin vouches for all of its volumes, and for those that its classes
	// will make: storage has no disk that the records lack.
	Volume VolumeKey `json:"volume,omitzero" cbor:"1,keyasint,omitempty"`
	Plugin string    `json:"plugin,omitempty" cbor:"3,keyasint,omitempty"`

	Decision Decision `json:"decision" cbor:"2,keyasint,omitempty"`
}

// ExpandVolume asks for a volume to have at least a size. It is refused as
// [ReasonInvalid] below the size reached. A size that was not reached can be
// lowered again.
type ExpandVolume struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
	Bytes  int64     `json:"bytes" cbor:"2,keyasint,omitempty"`

	// Decision vouches that the disk is no larger than Bytes. Some plugins set whatever size
	// they are asked for. So from format level 3 on, an expansion without one is refused as
	// [ReasonSizeUnknown] if the size was never known, or is from before a restore.
	Decision *Decision `json:"decision,omitempty" cbor:"30,keyasint,omitempty"`
}

// SnapshotKey names a snapshot of a volume, as a [VolumeKey] names a volume.
type SnapshotKey struct {
	Namespace string `json:"namespace" cbor:"1,keyasint,omitempty"`
	ID        string `json:"id" cbor:"2,keyasint,omitempty"`
}

// Canonical returns k with an empty namespace spelled out.
func (k SnapshotKey) Canonical() SnapshotKey { return SnapshotKey(VolumeKey(k).Canonical()) }

// String returns "namespace/id".
func (k SnapshotKey) String() string { return VolumeKey(k).String() }

// CreateSnapshot takes a snapshot of a volume. The snapshot outlives the volume.
// It can be sent again as [CreateVolume] can.
type CreateSnapshot struct {
	Snapshot   SnapshotKey       `json:"snapshot" cbor:"1,keyasint,omitempty"`
	Volume     VolumeKey         `json:"volume" cbor:"2,keyasint,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty" cbor:"3,keyasint,omitempty"`

	// SecretRef defaults to the volume's.
	SecretRef string `json:"secret_ref,omitempty" cbor:"4,keyasint,omitempty"`
}

// RegisterSnapshot adds a snapshot that exists in storage, so that it can be used and deleted.
// Sending it again updates the secret reference. It needs format level 3.
type RegisterSnapshot struct {
	Snapshot   SnapshotKey `json:"snapshot" cbor:"1,keyasint,omitempty"`
	Plugin     string      `json:"plugin" cbor:"2,keyasint,omitempty"`
	ExternalID string      `json:"external_id" cbor:"3,keyasint,omitempty"`
	SecretRef  string      `json:"secret_ref,omitempty" cbor:"4,keyasint,omitempty"`

	// These may be left out: its size, the volume that it was taken of, and when, in seconds since 1970.
	Bytes   int64     `json:"bytes,omitempty" cbor:"5,keyasint,omitempty"`
	Volume  VolumeKey `json:"volume,omitzero" cbor:"6,keyasint,omitempty"`
	TakenAt uint32    `json:"taken_at,omitempty" cbor:"7,keyasint,omitempty"`
}

// DeleteSnapshot destroys a snapshot. It is refused as [ReasonInUse] while a
// volume is being created from it. Gone and Decision are as in [DeleteVolume].
type DeleteSnapshot struct {
	Snapshot SnapshotKey `json:"snapshot" cbor:"1,keyasint,omitempty"`
	Gone     bool        `json:"gone,omitempty" cbor:"2,keyasint,omitempty"`
	Decision Decision    `json:"decision" cbor:"3,keyasint,omitempty"`
}

// ProvisioningView is how far a volume or a snapshot has come in storage.
type ProvisioningView struct {
	// Name is the one given to storage. It is empty for a volume that was
	// registered, not created.
	Name string `json:"name,omitempty"`

	// Bytes is the size reached, or zero if that is unknown.
	Bytes       int64 `json:"bytes,omitempty"`
	WantedBytes int64 `json:"wanted_bytes,omitempty"`

	// MutableParameters are those that storage has confirmed, and WantedParameters those that it
	// has yet to. No key is in both.
	MutableParameters map[string]string `json:"mutable_parameters,omitempty"`
	WantedParameters  map[string]string `json:"wanted_parameters,omitempty"`

	// These name the source, if there is one. It may be gone.
	FromVolume   VolumeKey   `json:"from_volume,omitzero"`
	FromSnapshot SnapshotKey `json:"from_snapshot,omitzero"`

	// AwaitsClaim says that nothing is made until the volume is claimed.
	AwaitsClaim bool `json:"awaits_claim,omitempty"`

	// AwaitsWriter says that the disk has grown, and that its file system follows at the next writable mount.
	AwaitsWriter bool `json:"awaits_writer,omitempty"`

	// Since is when it was last asked to be created, expanded, modified or deleted.
	Since time.Time `json:"since"`

	// Step is the next call, if one is needed, and Blocker what is in its way.
	Step    Call     `json:"step,omitempty"`
	Blocker *Blocker `json:"blocker,omitempty"`

	// Class is the one that the volume was created from, if any. It may have changed or gone.
	Class string `json:"class,omitempty"`
}

// SnapshotStatus is how far a snapshot has come. It is an open set.
type SnapshotStatus string

// The statuses of a snapshot.
const (
	SnapshotCreating SnapshotStatus = "creating"
	SnapshotReady    SnapshotStatus = "ready"
	SnapshotDeleting SnapshotStatus = "deleting"
)

// SnapshotView is a snapshot of a volume, which is its FromVolume.
type SnapshotView struct {
	Snapshot SnapshotKey    `json:"snapshot"`
	Status   SnapshotStatus `json:"status"`
	Plugin   string         `json:"plugin"`

	// ExternalID is empty until storage has answered.
	ExternalID string `json:"external_id,omitempty"`
	ProvisioningView

	// TakenAt is when storage took it, or zero if it has not yet, or that is unknown.
	TakenAt time.Time `json:"taken_at,omitzero"`

	// SourceExternalID is the disk that it was taken of, if that is known. SourceGone says
	// that no volume is that disk any more, even if another has the name FromVolume.
	SourceExternalID string `json:"source_external_id,omitempty"`
	SourceGone       bool   `json:"source_gone,omitempty"`

	Labels Labels `json:"labels,omitempty"`
}

func (c CreateVolume) String() string {
	return fmt.Sprintf("create %q", c.Volume.Key()) +
		when(c.Class != "", fmt.Sprintf(" of class %q", c.Class)) +
		when(c.Volume.Plugin != "", fmt.Sprintf(" of plugin %q", c.Volume.Plugin)) +
		when(c.Bytes > 0, fmt.Sprintf(", %d bytes", c.Bytes)) +
		when(c.FromVolume.ID != "", fmt.Sprintf(", from volume %q", c.FromVolume)) +
		when(c.FromSnapshot.ID != "", fmt.Sprintf(", from snapshot %q", c.FromSnapshot)) +
		when(c.OnFirstClaim, ", on first claim")
}

// Validate implements [Command].
func (c CreateVolume) Validate() error {
	var f faults
	f.volumeKey(VolumeKey{c.Volume.Namespace, c.Volume.ID})
	if c.Class == "" || c.Volume.Plugin != "" {
		f.id("Plugin", c.Volume.Plugin)
	}
	f.optionalID("Class", c.Class)
	f.volumeOptions(c.Volume)
	if c.Volume.ExternalID != "" || len(c.Volume.Context) > 0 {
		f.malformed("ExternalID and Context", "must be empty, as storage supplies them")
	}
	if c.Volume.Bytes != 0 {
		f.add("Volume.Bytes", "is for a disk that exists; ask for a size with Bytes")
	}
	f.notNegative("Bytes", c.Bytes)
	f.notNegative("MaxBytes", c.MaxBytes)
	if c.MaxBytes > 0 && c.MaxBytes < c.Bytes {
		f.add("MaxBytes", "is less than Bytes")
	}
	f.stringMap("Parameters", c.Parameters)
	f.stringMap("MutableParameters", c.MutableParameters)
	if c.FromVolume != (VolumeKey{}) {
		f.volumeKey(c.FromVolume)
	}
	if c.FromSnapshot != (SnapshotKey{}) {
		f.snapshotKey(c.FromSnapshot)
	}
	if c.FromVolume.ID != "" && c.FromSnapshot.ID != "" {
		f.malformed("FromVolume and FromSnapshot", "are both given")
	}
	return f.err("volume to create")
}

func (c DeleteVolume) String() string {
	return fmt.Sprintf("delete %q", c.Volume) + when(c.Gone, ", gone from storage") + c.Decision.describe()
}

// Validate implements [Command].
func (c DeleteVolume) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.decision(c.Decision)
	return f.err("volume deletion")
}

func (c AllowCreate) String() string {
	if c.Plugin != "" {
		return fmt.Sprintf("allow the creates of plugin %q", c.Plugin) + c.Decision.describe()
	}
	return fmt.Sprintf("allow the create of %q", c.Volume) + c.Decision.describe()
}

// Validate implements [Command].
func (c AllowCreate) Validate() error {
	var f faults
	f.optionalID("Plugin", c.Plugin)
	if c.Plugin == "" {
		f.volumeKey(c.Volume)
	} else if c.Volume != (VolumeKey{}) {
		f.malformed("Volume and Plugin", "are both given")
	}
	f.decision(c.Decision)
	return f.err("leave to create")
}

func (c ExpandVolume) String() string { return fmt.Sprintf("expand %q to %d bytes", c.Volume, c.Bytes) }

// Validate implements [Command].
func (c ExpandVolume) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.notNegative("Bytes", c.Bytes)
	if c.Decision != nil {
		f.decision(*c.Decision)
	}
	return f.err("expansion")
}

func (c CreateSnapshot) String() string {
	return fmt.Sprintf("snapshot %q as %q", c.Volume, c.Snapshot)
}

// Validate implements [Command].
func (c CreateSnapshot) Validate() error {
	var f faults
	f.snapshotKey(c.Snapshot)
	f.volumeKey(c.Volume)
	f.stringMap("Parameters", c.Parameters)
	f.text("SecretRef", c.SecretRef, MaxTextBytes)
	return f.err("snapshot")
}

func (c RegisterSnapshot) String() string {
	return fmt.Sprintf("register snapshot %q as %q of plugin %q", c.Snapshot, c.ExternalID, c.Plugin)
}

// Validate implements [Command].
func (c RegisterSnapshot) Validate() error {
	var f faults
	f.snapshotKey(c.Snapshot)
	f.id("Plugin", c.Plugin)
	f.id("ExternalID", c.ExternalID)
	f.text("SecretRef", c.SecretRef, MaxTextBytes)
	f.notNegative("Bytes", c.Bytes)
	if c.Volume != (VolumeKey{}) {
		f.volumeKey(c.Volume)
	}
	return f.err("snapshot")
}

func (c DeleteSnapshot) String() string {
	return fmt.Sprintf("delete snapshot %q", c.Snapshot) + when(c.Gone, ", gone from storage") + c.Decision.describe()
}

// Validate implements [Command].
func (c DeleteSnapshot) Validate() error {
	var f faults
	f.snapshotKey(c.Snapshot)
	f.decision(c.Decision)
	return f.err("snapshot deletion")
}

func (f *faults) snapshotKey(k SnapshotKey) {
	f.namespace("snapshot Namespace", k.Namespace)
	f.id("snapshot ID", k.ID)
}
