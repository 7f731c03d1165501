package volclaimtest

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// CreateVolume commits a [structs.CreateVolume]. By default the volume is of the
// first plugin.
func (c *Cluster) CreateVolume(request structs.CreateVolume) {
	c.t.Helper()
	c.do("create "+request.Volume.Key().String(), func() error { return c.rig.CreateVolume(request) })
}

// DeleteVolume deletes a volume that was created, and its disk.
func (c *Cluster) DeleteVolume(volume string) {
	c.t.Helper()
	c.onKnown(rig.KindVolume, volume, structs.DeleteVolume{Volume: rig.Key(volume)})
}

// ExpandVolume asks for a volume to have at least a size.
func (c *Cluster) ExpandVolume(volume string, bytes int64) {
	c.t.Helper()
	c.do(fmt.Sprintf("expand %q to %d bytes", volume, bytes), func() error {
		if err := c.rig.Known(rig.KindVolume, volume); err != nil {
			return err
		}
		return c.rig.ExpandVolume(rig.Key(volume), bytes)
	})
}

// ModifyVolume asks for a volume to have some mutable parameters.
func (c *Cluster) ModifyVolume(volume string, set map[string]string) {
	c.t.Helper()
	c.onKnown(rig.KindVolume, volume, structs.ModifyVolume{Volume: rig.Key(volume), Set: set})
}

// CreateSnapshot takes a snapshot of a volume.
func (c *Cluster) CreateSnapshot(snapshot, volume string) {
	c.t.Helper()
	c.onKnown(rig.KindVolume, volume, structs.CreateSnapshot{Snapshot: structs.SnapshotKey(rig.Key(snapshot)), Volume: rig.Key(volume)})
}

// DeleteSnapshot deletes a volume's snapshot.
func (c *Cluster) DeleteSnapshot(snapshot string) {
	c.t.Helper()
	c.onKnown(rig.KindSnapshot, snapshot, structs.DeleteSnapshot{Snapshot: structs.SnapshotKey(rig.Key(snapshot))})
}

// AddClass commits a [structs.UpsertClass]. By default the class is of the first plugin.
func (c *Cluster) AddClass(class structs.Class) {
	c.t.Helper()
	c.do("class "+class.Name, func() error { return c.rig.AddClass(class) })
}

// RegisterSnapshot commits a [structs.RegisterSnapshot], and gives the simulated storage that
// snapshot if it lacks it. The plugin and the external ID have defaults.
func (c *Cluster) RegisterSnapshot(snapshot structs.RegisterSnapshot) {
	c.t.Helper()
	c.do("register-snapshot "+snapshot.Snapshot.String(), func() error { return c.rig.RegisterSnapshot(snapshot) })
}

// LabelVolume sets labels of a volume.
func (c *Cluster) LabelVolume(volume string, labels structs.Labels) {
	c.t.Helper()
	c.onKnown(rig.KindVolume, volume, structs.SetLabels{Volume: rig.Key(volume), Set: labels})
}

// RenameVolume gives an idle volume another name.
func (c *Cluster) RenameVolume(volume, to string) {
	c.t.Helper()
	c.onKnown(rig.KindVolume, volume, structs.RenameVolume{Volume: rig.Key(volume), To: rig.Key(to)})
}

// RollBack gives a volume a new disk from a snapshot, and keeps its present one as the volume keepAs.
func (c *Cluster) RollBack(volume, snapshot, keepAs string) {
	c.t.Helper()
	c.onKnown(rig.KindVolume, volume, structs.RollBackVolume{Volume: rig.Key(volume), Snapshot: structs.SnapshotKey(rig.Key(snapshot)), KeepAs: rig.Key(keepAs)})
}

// onKnown commits a command about something that the test has brought in.
func (c *Cluster) onKnown(kind rig.Kind, name string, command structs.Command) {
	c.t.Helper()
	c.do(fmt.Sprint(command), func() error {
		if err := c.rig.Known(kind, name); err != nil {
			return err
		}
		return c.rig.Do(command)
	})
}

// ExpectDisks checks how many disks the simulated storage has that calls have
// made. Volumes that were only registered do not count.
func (c *Cluster) ExpectDisks(want int) {
	c.t.Helper()
	c.check("the disks", func() error { return c.rig.ExpectDisks(want) })
}

// ExpectSnapshots checks how many snapshots the simulated storage has.
func (c *Cluster) ExpectSnapshots(want int) {
	c.t.Helper()
	c.check("the snapshots", func() error { return c.rig.ExpectSnapshots(want) })
}

// ExpectSize checks the size of a volume's disk in the simulated storage.
func (c *Cluster) ExpectSize(volume string, bytes int64) {
	c.t.Helper()
	c.check("volume "+volume, func() error { return c.rig.ExpectSize(rig.Key(volume), bytes) })
}

// ExpectParameters checks all mutable parameters of a volume's disk in the simulated storage.
func (c *Cluster) ExpectParameters(volume string, want map[string]string) {
	c.t.Helper()
	c.check("volume "+volume, func() error { return c.rig.ExpectParameters(rig.Key(volume), want) })
}
