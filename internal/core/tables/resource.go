package tables

import (
	"fmt"
	"maps"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// ResourceKey names a volume or a snapshot.
type ResourceKey struct {
	Snapshot  bool   `cbor:"1,keyasint,omitempty"`
	Namespace string `cbor:"2,keyasint,omitempty"`
	ID        string `cbor:"3,keyasint,omitempty"`
}

// VolumeResource returns the key of a volume's resource.
func VolumeResource(k structs.VolumeKey) ResourceKey {
	return ResourceKey{Namespace: k.Canonical().Namespace, ID: k.ID}
}

// SnapshotResource returns the key of a snapshot.
func SnapshotResource(k structs.SnapshotKey) ResourceKey {
	return ResourceKey{Snapshot: true, Namespace: k.Canonical().Namespace, ID: k.ID}
}

// VolumeKey returns the volume that k names, or zero if it names a snapshot.
func (k ResourceKey) VolumeKey() structs.VolumeKey {
	if k.Snapshot {
		return structs.VolumeKey{}
	}
	return structs.VolumeKey{Namespace: k.Namespace, ID: k.ID}
}

// SnapshotKey returns the snapshot that k names, or zero if it names a volume.
func (k ResourceKey) SnapshotKey() structs.SnapshotKey {
	if !k.Snapshot {
		return structs.SnapshotKey{}
	}
	return structs.SnapshotKey{Namespace: k.Namespace, ID: k.ID}
}

// String names the resource for a person, with its kind.
func (k ResourceKey) String() string {
	if k.Snapshot {
		return fmt.Sprintf("snapshot %q", k.SnapshotKey())
	}
	return fmt.Sprintf("volume %q", k.VolumeKey())
}

// Resource is a disk or a snapshot that volclaim makes, grows or deletes. A
// volume's resource stands beside its [Volume] row, and a volume that was only
// registered has none until it is expanded or deleted.
type Resource struct {
	Key ResourceKey `cbor:"1,keyasint,omitempty"`

	// ID tells this resource from earlier ones with the same key.
	ID     uint64 `cbor:"2,keyasint,omitempty"`
	Plugin string `cbor:"3,keyasint,omitempty"`

	// Index is when it was added, and Since when something was last asked of it.
	Index uint64 `cbor:"4,keyasint,omitempty"`
	Since Time   `cbor:"5,keyasint,omitempty"`

	// Name, Request, Topology and SourceID make up the create call. Name is empty
	// for what was registered, and for such a volume Request is nil. A snapshot's request is
	// that for a copy of its volume.
	//
	// Invariant: they do not change while Step may exist, bar the secret reference.
	// Otherwise a repeated create could make a second disk, or fail to find the first.
	Name    string                `cbor:"6,keyasint,omitempty"`
	Request *structs.CreateVolume `cbor:"7,keyasint,omitempty"`

	// Topology is that of the first claim's node, and AwaitsClaim says that there
	// has been no such claim yet.
	Topology    structs.Topology `cbor:"8,keyasint,omitempty"`
	AwaitsClaim bool             `cbor:"9,keyasint,omitempty"`

	// Source is what it is copied from, if anything. Its external ID and its size
	// are filled in once it can be read.
	Source      ResourceKey `cbor:"10,keyasint,omitempty"`
	SourceID    string      `cbor:"11,keyasint,omitempty"`
	SourceBytes int64       `cbor:"22,keyasint,omitempty"`

	// Step is the create (up) and the delete (down). ExternalID is set once a
	// create has succeeded, and Ready once the result can be used.
	Step       Step   `cbor:"12,keyasint,omitempty"`
	ExternalID string `cbor:"13,keyasint,omitempty"`
	Ready      bool   `cbor:"14,keyasint,omitempty"`
	Deleting   bool   `cbor:"15,keyasint,omitempty"`

	// Expand is the controller's call that takes Bytes up to WantedBytes.
	// ExpandsNode says that no node has followed it yet.
	Expand      Step  `cbor:"16,keyasint,omitempty"`
	Bytes       int64 `cbor:"17,keyasint,omitempty"`
	WantedBytes int64 `cbor:"18,keyasint,omitempty"`
	ExpandsNode bool  `cbor:"19,keyasint,omitempty"`

	// Offline says that the expansion needs the disk attached nowhere.
	Offline bool `cbor:"20,keyasint,omitempty"`

	// Restored says that it was not ready in a backup, and may have been made since.
	Restored bool `cbor:"23,keyasint,omitempty"`

	// Turn changes with each checkpoint. A result that quotes an older one is stale.
	Turn uint64 `cbor:"21,keyasint,omitempty"`

	// MayHaveDisk says that it may have been made since the backup under another name, which
	// a repeated create would not find.
	//
	// Invariant: no create begins while this is set. It would give the volume an empty disk.
	MayHaveDisk bool `cbor:"40,keyasint,omitempty"`

	// MadeIndex is the last index at which a call may have made it, from format level 3 on.
	// Whoever looked before that cannot vouch that it is gone.
	MadeIndex uint64 `cbor:"49,keyasint,omitempty"`

	// TakenAt is when the call began that storage first answered with a snapshot, from format level 3 on.
	TakenAt Time `cbor:"41,keyasint,omitempty"`

	// HomeNode is the node that is asked to make it, if its plugin is local. It does not
	// change while Step may exist. SourceTopologies are those of a snapshot's volume.
	HomeNode         string             `cbor:"30,keyasint,omitempty"`
	SourceTopologies []structs.Topology `cbor:"31,keyasint,omitempty"`

	// Full says that the last create found no room.
	Full bool `cbor:"36,keyasint,omitempty"`

	// Timeouts counts the attempts at a copy that have run out of time; see [Tables.CopyTimeout].
	Timeouts int `cbor:"37,keyasint,omitempty"`

	// RefusedIn has the last few topologies in which a first claim has failed to get the disk.
	RefusedIn []structs.Topology `cbor:"32,keyasint,omitempty"`

	// MayHaveBytes is the most that a failed expansion may have given the disk, and AskedBytes
	// the most that the intended one may be asking for. No call asks for less than the first.
	MayHaveBytes int64 `cbor:"33,keyasint,omitempty"`
	AskedBytes   int64 `cbor:"34,keyasint,omitempty"`

	// SizeChanged says that the size was changed during an expansion that may still land, which may be for less than MayHaveBytes.
	SizeChanged bool `cbor:"66,keyasint,omitempty"`

	// SourceUngrown says that the file system that is copied may be smaller than the source's size.
	SourceUngrown bool `cbor:"65,keyasint,omitempty"`

	// BytesOutdated says that Bytes is from before a restore.
	BytesOutdated bool `cbor:"35,keyasint,omitempty"`

	// Modify is the call that sets WantedParameters, which then join MutableParameters.
	//
	// Invariant: no key is in both, as nobody knows its value while it is being changed.
	Modify            Step              `cbor:"60,keyasint,omitempty"`
	MutableParameters map[string]string `cbor:"61,keyasint,omitempty"`
	WantedParameters  map[string]string `cbor:"62,keyasint,omitempty"`

	// ModifyOutdated says that the intended call may be for earlier WantedParameters, so that
	// its answer says nothing of these. ModifyRefused says that storage will never take these.
	ModifyOutdated bool `cbor:"63,keyasint,omitempty"`
	ModifyRefused  bool `cbor:"64,keyasint,omitempty"`
}

// Steps returns the records of all of r's calls.
func (r *Resource) Steps() [3]*Step { return [...]*Step{&r.Step, &r.Expand, &r.Modify} }

// SameSteps reports whether the records of all calls are the same in both.
func (r *Resource) SameSteps(other *Resource) bool {
	return r.Step == other.Step && r.Expand == other.Expand && r.Modify == other.Modify
}

// Idle reports whether no call is intended.
func (r *Resource) Idle() bool {
	return r.Step.Intent == Idle && r.Expand.Intent == Idle && r.Modify.Intent == Idle
}

// Modifying reports whether the disk has yet to get parameters that are wanted.
func (r *Resource) Modifying() bool { return r.Ready && !r.Deleting && len(r.WantedParameters) > 0 }

// MayYetModify reports whether a modification is wanted, is in flight, or got no answer and may still land.
func (r *Resource) MayYetModify() bool {
	return r.Modifying() || r.Modify.Intent != Idle || r.Modify.UpUntil != 0
}

// AskedParameters returns all mutable parameters that the disk is to have, in a new map.
func (r *Resource) AskedParameters() map[string]string {
	all := map[string]string{}
	maps.Copy(all, r.MutableParameters)
	maps.Copy(all, r.WantedParameters)
	return all
}

// NeededBytes is the room that making the disk takes, as far as is known.
func (r *Resource) NeededBytes() int64 { return max(r.Request.Bytes, r.SourceBytes, 1) }

// PlaceOf returns the one topology that a volume's disk is to be made in, or nil.
func (t *Tables) PlaceOf(r *Resource) structs.Topology {
	if topologies := t.Volume(r.Key.VolumeKey()).Spec.Topologies; len(topologies) == 1 {
		return topologies[0]
	}
	return nil
}

// Expanding reports whether the disk is smaller than is wanted.
func (r *Resource) Expanding() bool { return r.Ready && !r.Deleting && r.WantedBytes > r.Bytes }

// BlocksStart reports whether an expansion that needs the disk detached goes before
// the claims that wait. One that has failed does so only while it may still land.
func (r *Resource) BlocksStart() bool {
	return r.Offline && (r.MayYetExpand() || r.Expanding() && r.Expand.Failure == nil)
}

// MayYetExpand reports whether an expansion is in flight, or got no answer and may still land.
func (r *Resource) MayYetExpand() bool { return r.Expand.Intent != Idle || r.Expand.UpUntil != 0 }

// Unfinished reports whether the watcher has to look after r.
func (r *Resource) Unfinished() bool {
	return r.Deleting || !r.Ready && !r.AwaitsClaim || r.Expanding() || r.MayYetExpand() || r.MayYetModify()
}

// Copying reports whether r has yet to read its source. Beyond that, a create
// that got no answer may read it until Step.UpUntil.
func (r *Resource) Copying() bool {
	if r.Source.ID == "" || r.Ready {
		return false
	}
	return !r.Deleting || r.ExternalID == "" && r.Step.MayExist() || r.Step.Intent == Up
}

// MayYetBeMade reports whether a create is in flight, or got no answer and may still land.
func (r *Resource) MayYetBeMade(m *Meta, now Time) bool {
	return r.Step.Intent == Up && r.ExternalID == "" || m.Unsettled(r.Step.UpUntil, now)
}

// Disk is the backend's name for r.
func (r *Resource) Disk() Disk { return Disk{r.Plugin, r.ExternalID} }

// SnapshotStatus is the status that users see of a snapshot.
func (r *Resource) SnapshotStatus() structs.SnapshotStatus {
	switch {
	case r.Deleting:
		return structs.SnapshotDeleting
	case r.Ready:
		return structs.SnapshotReady
	}
	return structs.SnapshotCreating
}

// Resource returns a resource, or nil.
func (t *Tables) Resource(k ResourceKey) *Resource {
	if t.Counts.Resources == 0 {
		return nil
	}
	return resources.Get(&t.view, newKey().resource(k))
}

// Resources lists all resources: those of volumes, then the snapshots.
func (t *Tables) Resources() db.Range[Resource] { return resources.Under(&t.view, nil) }

// Snapshots lists the snapshots of a namespace, or of all if it is empty.
func (t *Tables) Snapshots(namespace string) db.Range[Resource] {
	prefix := newKey().flag(true)
	if namespace != "" {
		prefix = prefix.str(namespace)
	}
	return resources.Under(&t.view, prefix)
}

// HasSource reports whether the volume that r is made from is still there, and is no namesake.
func (t *Tables) HasSource(r *Resource) bool {
	v := t.Volume(r.Source.VolumeKey())
	return v != nil && (r.SourceID == "" || r.SourceID == v.Spec.ExternalID)
}

// CopiesOf lists the resources that are or were made from a source of that name.
func (t *Tables) CopiesOf(source ResourceKey) db.Range[Resource] {
	return resourcesBySource.Under(&t.view, newKey().resource(source))
}

// UnsettledCopiesOf lists those of [Tables.CopiesOf] that have yet to read the source, or
// whose unanswered create may have done so late.
func (t *Tables) UnsettledCopiesOf(source ResourceKey) db.Range[Resource] {
	return unsettledCopies.Under(&t.view, newKey().resource(source))
}

// UnmadeVolumesOf lists the resources of a plugin's volumes that have no disk yet.
func (t *Tables) UnmadeVolumesOf(plugin string) db.Range[Resource] {
	return unmadeVolumes.Under(&t.view, newKey().str(plugin))
}

// UnfinishedResources lists the resources that the watcher has to look after.
func (t *Tables) UnfinishedResources() db.Range[Resource] {
	return unfinishedResources.Under(&t.view, nil)
}

// UnfinishedResourcesOfPlugin lists a plugin's unfinished resources.
func (t *Tables) UnfinishedResourcesOfPlugin(plugin string) db.Range[Resource] {
	return unfinishedResources.Under(&t.view, newKey().str(plugin))
}
