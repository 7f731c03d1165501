package rig

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// provisioning is a volume or a snapshot that volclaim makes, grows or deletes.
type provisioning struct {
	structs.ProvisioningView
	subject string
	disk    storagesim.Disk

	// volume is nil for a snapshot.
	volume *structs.VolumeView
}

// provisionings returns them all. Only paging can make a query fail.
func (r *Rig) provisionings() []provisioning {
	if r.tables().Counts.Resources == 0 {
		return nil
	}
	var all []provisioning
	volumes, _ := r.Snapshot().Volumes(state.VolumeQuery{})
	for _, v := range volumes.Items {
		if v.Provisioning != nil {
			disk := storagesim.Disk{Plugin: v.Volume.Plugin, ExternalID: v.Volume.ExternalID}
			all = append(all, provisioning{*v.Provisioning, fmt.Sprintf("volume %q", v.Volume.Key()), disk, &v})
		}
	}
	snapshots, _ := r.Snapshot().VolumeSnapshots(state.VolumeSnapshotQuery{})
	for _, s := range snapshots.Items {
		disk := storagesim.Disk{Plugin: s.Plugin, ExternalID: s.ExternalID}
		all = append(all, provisioning{s.ProvisioningView, fmt.Sprintf("snapshot %q", s.Snapshot), disk, nil})
	}
	return all
}

// checkProvisioned demands that all that was asked for is done, unless a running
// allocation is in the way, and that storage has just what the records say.
func (r *Rig) checkProvisioned() error {
	made, records := r.Storage.Made(), r.provisionings()
	for _, p := range records {
		written := p.volume != nil && slices.ContainsFunc(p.volume.WriteClaims, func(c structs.ClaimView) bool {
			return c.State == structs.ClaimMounted && !c.Leaving
		})
		awaitsUse := p.AwaitsClaim || p.AwaitsWriter && !written
		if p.Step != "" && !awaitsUse && !r.waitsForRunning(p.Blocker) {
			return fmt.Errorf("stuck: %s still needs the call %s: %v", p.subject, p.Step, p.Blocker)
		}
		exists := slices.ContainsFunc(made, func(m storagesim.Made) bool { return m.Disk == p.disk })
		if p.Name != "" && p.disk.ExternalID != "" && !exists {
			return fmt.Errorf("%s is recorded as %q, which storage does not have", p.subject, p.disk.ExternalID)
		}
		if p.volume == nil || p.disk.ExternalID == "" {
			continue
		}
		bytes, grown := r.Storage.Size(p.disk)
		if bytes < p.Bytes || bytes < p.WantedBytes && p.Step == "" {
			return fmt.Errorf("%s is recorded with %d bytes of %d, and has %d", p.subject, p.Bytes, p.WantedBytes, bytes)
		}
		has := r.Storage.Parameters(p.disk)
		for key, value := range p.MutableParameters {
			if has[key] != value {
				return fmt.Errorf("%s is recorded with the parameters %q, and has %q", p.subject, p.MutableParameters, has)
			}
		}
		if written && !grown && bytes == p.Bytes {
			return fmt.Errorf("%s was expanded and is mounted, but no node has grown it", p.subject)
		}
	}

	for _, m := range made {
		recorded := r.tables().VolumeOfDisk(tables.Disk(m.Disk)) != nil ||
			slices.ContainsFunc(records, func(p provisioning) bool { return p.disk == m.Disk })
		if !recorded && !r.kept[m.Disk] && !m.Forgotten {
			return fmt.Errorf("leaked: storage has %q, made under the name %q, with no record of it", m.ExternalID, m.Name)
		}
	}
	return nil
}
