package agenttest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// awaitProvisioned returns a volume once it needs no more calls.
func (c *cluster) awaitProvisioned(volume string) (view structs.VolumeView) {
	c.t.Helper()
	c.await("storage has done its part for "+volume, func(snap *state.Snapshot) bool {
		view, _ = snap.Volume(key(volume))
		return view.Provisioning != nil && view.Provisioning.Step == ""
	})
	return view
}

func TestAgentsCarryAVolumesWholeLife(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	parameters := map[string]string{"iops": "100", "tier": "cold"}
	c.apply(structs.CreateVolume{Volume: structs.Volume{ID: "db", Plugin: csitest.Name}, MutableParameters: parameters}, placement("a1", "n1", "db"))
	n1.write("a1")
	db, _ := c.read().Volume(key("db"))

	assert.Equal(t, parameters, c.storage.Parameters(db.Volume.ExternalID))
	c.apply(structs.ModifyVolume{Volume: key("db"), Set: map[string]string{"iops": "200"}})
	c.awaitProvisioned("db")
	assert.Equal(t, map[string]string{"iops": "200", "tier": "cold"}, c.storage.Parameters(db.Volume.ExternalID))

	c.apply(structs.ExpandVolume{Volume: key("db"), Bytes: size})
	c.eventually("the disk and its mount have grown", func() bool {
		disk, onNode := c.storage.Size(db.Volume.ExternalID)
		return disk == size && onNode == size
	})

	snapshot := structs.SnapshotKey{ID: "nightly"}
	c.apply(structs.CreateSnapshot{Snapshot: snapshot, Volume: key("db")})
	c.apply(structs.CreateVolume{Volume: structs.Volume{ID: "copy", Plugin: csitest.Name}, FromSnapshot: snapshot}, placement("a2", "n1", "copy"))
	assert.Equal(t, []string{"a1"}, turns(t, n1.mounted("a2")))

	inventory, err := c.leader().hub.Inventory(c.ctx(), structs.PluginRequest{
		Plugin: csitest.Name, Controller: "n1", Epoch: tables.Of(c.read()).EpochIndex,
	})
	require.NoError(t, err)
	assert.Len(t, inventory.Snapshots, 1)
	require.Len(t, inventory.Disks, 2)
	assert.Equal(t, []string{n1.externalID()}, inventory.Disks[0].AttachedTo)

	c.apply(lost("a1"), lost("a2"))
	c.apply(structs.DeleteSnapshot{Snapshot: snapshot, Decision: operator},
		structs.DeleteVolume{Volume: key("db"), Decision: operator}, structs.DeleteVolume{Volume: key("copy"), Decision: operator})
	c.await("all is deleted", func(snap *state.Snapshot) bool {
		volumes, _ := snap.Volumes(state.VolumeQuery{})
		_, kept := snap.VolumeSnapshot(snapshot)
		return len(volumes.Items) == 0 && !kept
	})
	assert.Empty(t, c.storage.Contents())
}

func TestThePluginIsGivenEachCallsOwnTimeout(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	deadlines := make(chan time.Time, 1)
	c.addMachine("n1", machineKind{}).plugin.On("CreateVolume", func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
		deadline, _ := ctx.Deadline()
		deadlines <- deadline
		return serve(ctx, request)
	})
	requireTimeout := func(want time.Duration, volume string, source structs.VolumeKey) {
		began := time.Now()
		c.apply(structs.CreateVolume{Volume: structs.Volume{ID: volume, Plugin: csitest.Name}, FromVolume: source})
		c.awaitProvisioned(volume)
		require.WithinRange(t, <-deadlines, began.Add(want-calm.DownAfter), time.Now().Add(want), volume)
	}
	requireTimeout(2*time.Minute, "db", structs.VolumeKey{})
	requireTimeout(20*time.Minute, "clone", key("db"))
	c.apply(structs.SetCallTimeout{Plugin: csitest.Name, Timeout: time.Hour})
	requireTimeout(time.Hour, "slow", structs.VolumeKey{})
}
