package structs

import "time"

// Event reports that a log entry changed a claim, a volume or a snapshot. One of
// the three is set. A later release may add a kind, so skip an event with none.
type Event struct {
	Index uint64    `json:"index"`
	At    time.Time `json:"at"`

	Claim    *ClaimEvent    `json:"claim,omitempty"`
	Volume   *VolumeEvent   `json:"volume,omitempty"`
	Snapshot *SnapshotEvent `json:"snapshot,omitempty"`
}

// VolumeEvent reports a step in the creation, expansion, modification, renaming or deletion of a volume.
type VolumeEvent struct {
	Volume VolumeKey `json:"volume"`
	Change Change    `json:"change"`

	// Bytes is the size wanted while the volume is being created or expanded,
	// and the size reached after that. It is zero if unknown, and for a deletion.
	Bytes int64 `json:"bytes,omitempty"`

	// From is the name that its disk had until now, for [ChangeRenamed].
	From VolumeKey `json:"from,omitzero"`
}

// SnapshotEvent reports a step in the creation or deletion of a volume's snapshot.
type SnapshotEvent struct {
	Namespace string `json:"namespace"`
	ID        string `json:"id"`

	// Volume is the one that the snapshot was taken of.
	Volume VolumeKey `json:"volume"`
	Change Change    `json:"change"`
}

// Change is what happened to a volume or a snapshot. It is an open set.
type Change string

// The changes.
const (
	ChangeCreating  Change = "creating"
	ChangeCreated   Change = "created" // for a snapshot, it is ready to use
	ChangeExpanding Change = "expanding"
	ChangeExpanded  Change = "expanded" // the disk has the size wanted; its nodes may still follow
	ChangeModifying Change = "modifying"
	ChangeModified  Change = "modified"
	ChangeRenamed   Change = "renamed" // by a rename, or at the end of a rollback
	ChangeDeleting  Change = "deleting"
	ChangeDeleted   Change = "deleted"
)
