package structs

import "fmt"

// The commands in this file put another disk under a name. They need format level 3. Each is
// stale once it has taken effect, so a repeat with the same AsOf never undoes it.

// RenameVolume gives a volume another name, and keeps all that is known of it: its disk, size,
// options, labels and snapshots. The volume must be idle: it has no claim, not even a past one,
// and no call about its disk is open.
type RenameVolume struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
	To     VolumeKey `json:"to" cbor:"2,keyasint,omitempty"`

	// Swap says that To is an idle volume too, which gets the name of Volume. Otherwise To must be free.
	Swap     bool     `json:"swap,omitempty" cbor:"3,keyasint,omitempty"`
	Decision Decision `json:"decision" cbor:"4,keyasint,omitempty"`
}

// RollBackVolume gives a volume a new disk that is made from a snapshot, under the same name,
// labels and options. It is refused while a claim is not past. New claims are admitted, and
// wait until it is done.
//
// The new disk is made as the volume KeepAs, and the two then swap their disks in one step. So
// the disk from before ends up as that volume. Deleting KeepAs before then calls the rollback off.
type RollBackVolume struct {
	Volume   VolumeKey   `json:"volume" cbor:"1,keyasint,omitempty"`
	Snapshot SnapshotKey `json:"snapshot" cbor:"2,keyasint,omitempty"`

	// KeepAs defaults to the volume's name with ".before-" and the decision's AsOf. [Result] has it.
	KeepAs   VolumeKey `json:"keep_as,omitzero" cbor:"3,keyasint,omitempty"`
	Decision Decision  `json:"decision" cbor:"4,keyasint,omitempty"`
}

func (c RenameVolume) String() string {
	if c.Swap {
		return fmt.Sprintf("swap the names of %q and %q", c.Volume, c.To) + c.Decision.describe()
	}
	return fmt.Sprintf("rename %q to %q", c.Volume, c.To) + c.Decision.describe()
}

// Validate implements [Command].
func (c RenameVolume) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.volumeKey(c.To)
	if c.Volume.Canonical() == c.To.Canonical() {
		f.malformed("To", "is the name that it has")
	}
	f.decision(c.Decision)
	return f.err("rename")
}

func (c RollBackVolume) String() string {
	return fmt.Sprintf("roll %q back to snapshot %q", c.Volume, c.Snapshot) + c.Decision.describe()
}

// Validate implements [Command].
func (c RollBackVolume) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.snapshotKey(c.Snapshot)
	if c.KeepAs != (VolumeKey{}) {
		f.volumeKey(c.KeepAs)
	}
	f.decision(c.Decision)
	return f.err("rollback")
}
