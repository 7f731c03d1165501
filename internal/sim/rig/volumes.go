package rig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Disk returns the disk that a volume is, or last was. It has no external ID
// while it has yet to be made.
func (r *Rig) Disk(volume structs.VolumeKey) storagesim.Disk { return r.diskIn(r.tables(), volume) }

func (r *Rig) diskIn(t *tables.Tables, volume structs.VolumeKey) storagesim.Disk {
	if v := t.Volume(volume.Canonical()); v != nil && v.Spec.ExternalID != "" {
		return storagesim.Disk(v.Disk())
	}
	return r.Storage.DiskOf(volume.Canonical())
}

// AddVolume registers a volume. The plugin and the external ID default to those
// that it has, or else to the first plugin and an external ID of its own.
func (r *Rig) AddVolume(v structs.Volume) error {
	if old := r.tables().Volume(v.Key()); old != nil {
		v.ExternalID = cmp.Or(v.ExternalID, old.Spec.ExternalID)
	}
	if v.ExternalID == "" {
		v.ExternalID = "disk:" + v.Key().String()
		v.ExternalID = v.ExternalID[max(0, len(v.ExternalID)-structs.MaxIDBytes):]
	}
	v.Plugin = cmp.Or(v.Plugin, r.defaultPlugin(v.Key()))
	return r.Do(structs.Register(v))
}

// CreateVolume asks for a volume to be made. The plugin defaults as in [Rig.AddVolume].
// Where the store asks for the size of a copy, the host looks up that of its source.
func (r *Rig) CreateVolume(c structs.CreateVolume) error {
	if c.Class == "" {
		c.Volume.Plugin = cmp.Or(c.Volume.Plugin, r.defaultPlugin(c.Volume.Key()))
	}
	if _, err := r.Snapshot().Check(c); errors.Is(err, structs.ReasonSizeUnknown) {
		source := c.FromVolume
		if snapshot, ok := r.Snapshot().VolumeSnapshot(c.FromSnapshot); ok {
			source = snapshot.FromVolume
		}
		c.Bytes, _ = r.Storage.Size(r.Disk(source))
		c.Bytes = cmp.Or(c.Bytes, storagesim.GiB)
	}
	return r.Do(c)
}

// ExpandVolume asks for a size. Where the store does not know the present one, the operator
// looks it up, and vouches for it unless the disk is larger.
func (r *Rig) ExpandVolume(volume structs.VolumeKey, bytes int64) error {
	c := structs.ExpandVolume{Volume: volume, Bytes: bytes}
	if _, err := r.Snapshot().Check(c); errors.Is(err, structs.ReasonSizeUnknown) {
		if has, _ := r.Storage.Size(r.Disk(volume)); has <= bytes {
			c.Decision = new(structs.Decision)
		}
	}
	return r.Do(c)
}

func (r *Rig) defaultPlugin(volume structs.VolumeKey) string {
	if old := r.tables().Volume(volume); old != nil {
		return old.Spec.Plugin
	}
	if len(r.plugins) > 0 {
		return r.plugins[0].ID
	}
	return ""
}

// ForceRelease takes it as done if the store has forgotten a node that the host
// remembers deleting: the name was right, and nothing is left there.
func (r *Rig) ForceRelease(c structs.ForceRelease) error {
	err := r.Do(c)
	if errors.Is(err, structs.ReasonNodeUnavailable) && r.deleted[c.Node] != 0 {
		return nil
	}
	return err
}

// Unpublish gives up an allocation's newest claim on a volume, if it has one.
func (r *Rig) Unpublish(allocation string, volume structs.VolumeKey, unmounted bool) error {
	c, err := r.KnownClaim(allocation, volume)
	if err != nil || c.State == structs.ClaimGone {
		return err
	}
	return r.Do(structs.Unpublish{Claim: c.ClaimKey, Unmounted: unmounted})
}

// Reaches reports whether a node is within the topology that a volume's disk was made in.
func (r *Rig) Reaches(node string, volume structs.VolumeKey) bool {
	n, disk := r.tables().Node(node), r.Disk(volume)
	return n == nil || n.Instance(disk.Plugin) == nil || r.Storage.Reaches(disk, n.Instance(disk.Plugin).Spec.Topology)
}

// observeVolume follows a volume that the store has added or renamed by itself.
func (r *Rig) observeVolume(before *tables.Tables, e *structs.VolumeEvent) {
	v := r.tables().Volume(e.Volume)
	if e.Change == structs.ChangeRenamed {
		r.logf("volume %q has the disk that was %q", e.Volume, e.From)
	}
	if v != nil && (e.Change == structs.ChangeRenamed || before.Volume(e.Volume) == nil) {
		r.names.addKey(KindVolume, e.Volume)
		r.Storage.SetVolume(e.Volume, storagesim.Disk(v.Disk()))
	}
}

// AddClass adds or replaces a class. The plugin defaults to the first.
func (r *Rig) AddClass(c structs.Class) error {
	c.Plugin = cmp.Or(c.Plugin, r.defaultPlugin(structs.VolumeKey{}))
	return r.Do(structs.UpsertClass(c))
}

// RegisterSnapshot adds a snapshot that storage has. The plugin defaults to the first. If storage
// has none of that ID, one was taken elsewhere.
func (r *Rig) RegisterSnapshot(c structs.RegisterSnapshot) error {
	c.Plugin = cmp.Or(c.Plugin, r.defaultPlugin(c.Volume.Canonical()))
	c.ExternalID = cmp.Or(c.ExternalID, "snapshot:"+c.Snapshot.String())
	err := r.Do(c)
	if err == nil {
		r.Storage.SetSnapshot(storagesim.Disk{Plugin: c.Plugin, ExternalID: c.ExternalID}, c.Bytes)
	}
	return err
}

// ExpectLabeled checks which volumes a selector picks.
func (r *Rig) ExpectLabeled(selector structs.Selector, want []string) error {
	page, err := r.Snapshot().Volumes(state.VolumeQuery{Labels: selector})
	var found, wanted []string
	for _, v := range page.Items {
		found = append(found, shortName(v.Volume.Key()))
	}
	for _, name := range want {
		wanted = append(wanted, shortName(Key(name)))
	}
	if slices.Sort(found); err == nil && !slices.Equal(found, slices.Sorted(slices.Values(wanted))) {
		err = fmt.Errorf("wanted the volumes %q, found %q", wanted, found)
	}
	return err
}
