package watcher

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var (
	db     = structs.VolumeKey{Namespace: "default", ID: "db"}
	backup = structs.SnapshotKey{Namespace: "default", ID: "backup"}
)

func provisioningPlugin(id string) structs.Plugin {
	return structs.Plugin{ID: id, Attach: true, Stage: true, Features: structs.PluginFeatures{Create: true, Snapshot: true, Expand: true, NodeExpand: true}}
}

// provision gives the cluster the node n, the plugin p with all verbs, and simulated storage.
func (h *host) provision() *storagesim.Storage {
	storage := h.simulate()
	storage.SetPlugin(provisioningPlugin("p"))
	storage.NodeReady("n", "n")
	h.commit(structs.UpsertPlugin(provisioningPlugin("p")), structs.UpsertController{Plugin: "p", ID: "c", Healthy: true},
		structs.UpsertNode{ID: "n"}, structs.UpsertNodePlugin{Plugin: "p", Node: "n", ExternalNodeID: "n", Healthy: true})
	h.t.Cleanup(func() { assert.NoError(h.t, storage.Err()) })
	return storage
}

func create(plugin, id string) structs.CreateVolume {
	return structs.CreateVolume{Volume: structs.Volume{ID: id, Plugin: plugin}, Bytes: storagesim.GiB}
}

func (h *host) resource(k tables.ResourceKey) *tables.Resource {
	synctest.Wait()
	return tables.Of(h.snapshot()).Resource(k)
}

func TestAVolumesWholeLife(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		storage := h.provision()
		h.lead(nil)
		h.commit(create("p", "db"), claimOn("db", "n"))
		h.expect("db@n", structs.ClaimMounted)

		h.commit(structs.ExpandVolume{Volume: db, Bytes: 2 * storagesim.GiB}, structs.CreateSnapshot{Snapshot: backup, Volume: db})
		synctest.Wait()
		bytes, grown := storage.Size(storage.DiskOf(db))
		assert.EqualValues(t, 2*storagesim.GiB, bytes)
		assert.True(t, grown)
		assert.Len(t, storage.Made(), 2)

		h.end("db@n")
		h.commit(structs.DeleteVolume{Volume: db, Decision: h.decision()}, structs.DeleteSnapshot{Snapshot: backup, Decision: h.decision()})
		synctest.Wait()
		assert.Empty(t, storage.Made())
		assert.Empty(t, tables.Of(h.snapshot()).Resources().List())
		assert.Empty(t, h.log.String())
	})
}

func TestASnapshotIsPolledWithNoEntries(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		storage := h.provision()
		storage.SetBehavior("p", storagesim.Behavior{SnapshotTime: time.Hour})
		h.lead(nil)
		h.commit(create("p", "db"), structs.CreateSnapshot{Snapshot: backup, Volume: db})
		pass(time.Second)
		assert.Zero(t, h.entries(func() { pass(59 * time.Minute) }))
		assert.InDelta(t, 120, storage.Calls(storagesim.Tally{Call: structs.CallSnapshot}), 6)
		assert.Equal(t, 1, h.entries(func() { pass(time.Minute + lastPollDelay) }))
		assert.True(t, h.resource(tables.SnapshotResource(backup)).Ready)
	})
}

func TestALateCreateLeavesNoDiskWhateverTheClockDoes(t *testing.T) {
	for _, step := range []time.Duration{0, -24 * time.Hour, 24 * time.Hour} {
		bubble(t, func(t *testing.T, h *host) {
			storage := h.provision()
			storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallCreate}, How: storagesim.Late, Delay: 170 * time.Second, Times: 1})
			h.lead(nil)
			h.commit(create("p", "db"))
			synctest.Wait()
			h.stepClock(step)
			h.commit(structs.DeleteVolume{Volume: db, Decision: h.decision()})
			pass(settle - time.Second)
			assert.Zero(t, storage.Calls(storagesim.Tally{Call: structs.CallDelete}))
			pass(3 * time.Second)
			assert.Nil(t, h.resource(tables.VolumeResource(db)), step)
			assert.Empty(t, storage.Made())
		})
	}
}

// provisioner is simulated storage with another create.
type provisioner struct {
	*storagesim.Storage
	create func(context.Context, structs.CreateVolumeRequest) (structs.CreateVolumeResult, error)
}

func (p provisioner) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	return p.create(ctx, r)
}

func (h *host) leadWith(p provisioner) {
	h.configure = func(cfg *Config) { cfg.ControllerDriver, cfg.NodeDriver = p, p }
	h.lead(nil)
}

func TestHungCreatesAreBoundedAndStarveNeitherClaimsNorOtherPlugins(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		storage := h.provision()
		storage.SetPlugin(provisioningPlugin("other"))
		var o overlaps
		h.leadWith(provisioner{storage, func(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
			defer o.enter(r.Plugin, "")()
			if r.Plugin == "p" {
				return structs.CreateVolumeResult{}, hang(ctx)
			}
			return storage.CreateVolume(ctx, r)
		}})
		for i := range 2 * operationsPerPlugin {
			h.commit(create("p", fmt.Sprint("v", i)))
		}
		h.commit(structs.UpsertPlugin(provisioningPlugin("other")), structs.UpsertController{Plugin: "other", ID: "c", Healthy: true},
			create("other", "db"), structs.Register{ID: "old", Plugin: "p", ExternalID: "old"}, claimOn("old", "n"))
		h.expect("old@n", structs.ClaimMounted)
		assert.True(t, h.resource(tables.VolumeResource(db)).Ready)
		assert.Equal(t, operationsPerPlugin, o.most("p"))
	})
}

func TestACreateThatCannotBeRecordedIsAFailure(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.leadWith(provisioner{h.provision(), func(_ context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
			if len(r.MountFlags) > 0 {
				return structs.CreateVolumeResult{}, errors.New("bad option pass=hunter2")
			}
			return structs.CreateVolumeResult{}, nil
		}})
		secret := create("p", "secret")
		secret.Volume.MountFlags = structs.MountFlags{"pass=hunter2"}
		h.commit(create("p", "db"), secret)
		failure := h.resource(tables.VolumeResource(db)).Step.Failure
		require.NotNil(t, failure)
		assert.Contains(t, failure.Error, "ExternalID")
		assert.Contains(t, h.log.String(), "bad option")
		assert.NotContains(t, h.log.String(), "hunter2")
	})
}

func TestADriverWithoutTheVerbSaysSo(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.provision()
		h.configure = nil
		h.lead(healthy)
		h.commit(create("p", "db"))
		assert.Contains(t, h.resource(tables.VolumeResource(db)).Step.Failure.Error, structs.ErrPermanent.Error())
	})
}

func TestTheAuditReportsWhatBearsOurNamesAndHasNoRecord(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, healthy) // whose driver never gets to create the volume
		h.commit(structs.UpsertPlugin(provisioningPlugin("p")), create("p", "db"))
		pending, prefix := h.resource(tables.VolumeResource(db)).Name, tables.Of(h.snapshot()).NamePrefix
		a.answer(structs.Inventory{
			Disks: []structs.InventoryItem{
				{ExternalID: "v", Labels: []string{prefix + "recorded"}},
				{ExternalID: "being-made", Labels: []string{pending}},
				{ExternalID: "labelled", Labels: []string{"x", "name=" + prefix + "zz"}},
				{ExternalID: "foreign", Labels: []string{"pvc-7"}},
			},
			Snapshots: []structs.InventoryItem{{ExternalID: "pool/" + prefix + "zz"}, {ExternalID: "foreign"}},
		}, nil)
		pass(2 * auditInterval)
		assert.Equal(t, []string{"unrecorded-disk labelled", "unrecorded-snapshot pool/" + prefix + "zz"}, h.findings())
	})
}
