package main

import (
	"context"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// This file has the shapes that provisioning and audits bring.

// provisioning is storage that also takes snapshots and lists its disks, at once.
type provisioning struct {
	instant
	inventory structs.Inventory
}

var (
	_ structs.Snapshotter = (*provisioning)(nil)
	_ structs.Auditor     = (*provisioning)(nil)
)

func (*provisioning) CreateSnapshot(_ context.Context, r structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	return structs.CreateSnapshotResult{ExternalID: r.Name, Ready: true}, nil
}

func (*provisioning) DeleteSnapshot(context.Context, structs.DeleteRequest) error { return nil }

func (p *provisioning) Inventory(context.Context, structs.PluginRequest) (structs.Inventory, error) {
	return p.inventory, nil
}

func newProvisioningStore() (*store, *provisioning) {
	s, storage := newStore(1), new(provisioning)
	s.storage = storage
	s.elect()
	s.run(structs.UpsertPlugin{ID: plugin, Attach: true, Stage: true, Features: structs.PluginFeatures{Create: true, Snapshot: true}})
	return s, storage
}

func (s *store) decision() structs.Decision {
	return structs.Decision{By: "bench", Why: "to be timed", AsOf: s.snapshot().Index()}
}

// snapshotsOfDeletedVolume deletes a volume and then its n snapshots. The volume's own
// deletion waits all the while, as it is still attached to a node that is down.
func snapshotsOfDeletedVolume(n int) func() {
	s, _ := newProvisioningStore()
	s.apply(addVolume(0, structs.SingleNodeWriter))
	snapshot := func(i int) structs.SnapshotKey { return structs.SnapshotKey{ID: uuid("snapshot", i)} }
	c := s.mountAll(1, ownVolume)[0]
	for i := range n {
		s.run(structs.CreateSnapshot{Snapshot: snapshot(i), Volume: c.volume})
	}
	s.run(structs.UpsertNode{ID: c.Node, Down: true}, c.end(structs.AllocationLost))
	return func() {
		s.run(structs.DeleteVolume{Volume: c.volume, Registered: true, Decision: s.decision()})
		for i := range n {
			s.run(structs.DeleteSnapshot{Snapshot: snapshot(i), Decision: s.decision()})
		}
		s.expect(tables.Counts{Past: 1, Resources: 1})
	}
}

// auditAfterRestore audits storage in maintenance, as after a restore from an old backup:
// n volumes wait to be created, and n other disks bear the cluster's names.
func auditAfterRestore(n int) func() {
	s, storage := newProvisioningStore()
	s.run(structs.StartMaintenance{Decision: s.decision()})
	for i := range n {
		key := volumeKey(i)
		s.run(structs.CreateVolume{Volume: structs.Volume{Namespace: key.Namespace, ID: key.ID, Plugin: plugin}})
		name := hash("name", i)
		storage.inventory.Disks = append(storage.inventory.Disks, structs.InventoryItem{
			ExternalID: uuid("disk", i), Labels: []string{fmt.Sprintf("%s%x", tables.Of(s.snapshot()).NamePrefix, name[:12])},
		})
	}
	return func() {
		for range 2 { // it takes two audits to make a finding
			s.ahead += 10 * time.Minute
			s.drain()
		}
		if tables.Of(s.snapshot()).Counts.Findings < min(n, 1000) {
			check(fmt.Errorf("the audits did not find the %d disks", n))
		}
	}
}
