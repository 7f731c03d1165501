package csi_test

import (
	"crypto/rand"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// deaths are the two moments of a call at which a leader can die.
var deaths = map[string]bool{"before the call": false, "before the answer is recorded": true}

func TestStrictPluginProvisionsThroughFailovers(t *testing.T) {
	t.Parallel()
	for name, callFirst := range deaths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			features := csitest.Everything()
			features.SlowSnapshots = true
			tr, _ := strictTrial(t, features)
			tr.wholeLife(t, callFirst)
		})
	}
}

func TestRealPluginProvisionsThroughFailovers(t *testing.T) {
	tr := realTrial(t)
	for name, callFirst := range deaths {
		t.Run(name, func(t *testing.T) { tr.wholeLife(t, callFirst) })
	}
}

// wholeLife takes a volume through create, write, snapshot, clone, read back,
// expand and delete, with the leader killed at each step.
func (tr trial) wholeLife(t *testing.T, callFirst bool) {
	plugin := tr.dial(t, tr.mountRoot(t), "")
	record := plugin.controller.Info().Plugin
	if !record.Features.Create || !record.Features.Snapshot || !record.Features.Clone || !record.Features.Expand {
		t.Skipf("the plugin must create, snapshot, clone and expand, but has %+v", record.Features)
	}
	inventory := func() structs.Inventory {
		inventory, err := plugin.controller.Inventory(patiently(t), structs.PluginRequest{Plugin: record.ID})
		if !errors.Is(err, errors.ErrUnsupported) {
			require.NoError(t, err)
		}
		return inventory
	}
	before := inventory()
	c := newFailingCluster(t, callFirst)
	c.connect("", plugin.all()...)
	c.apply(structs.SetPolicy{SettleTime: tr.settleTime})
	create := func(id string) structs.CreateVolume {
		return structs.CreateVolume{Volume: tr.volume(id, plugin), Bytes: scratchBytes, Parameters: tr.parameters}
	}

	c.apply(create(db.ID), structs.Plan{Place: placement(db.ID, "n1", db.ID)})
	written := rand.Text()
	write(t, tr.proof(c.mounted(db.ID)), written)

	backup := structs.SnapshotKey{ID: "backup"}
	c.apply(structs.CreateSnapshot{Snapshot: backup, Volume: db})
	c.await("a ready snapshot", func(s *state.Snapshot) bool {
		snapshot, _ := s.VolumeSnapshot(backup)
		return snapshot.Status == structs.SnapshotReady
	})

	clone, restored := create("clone"), create("restored")
	clone.FromVolume, restored.FromSnapshot = db, backup
	for _, command := range []structs.CreateVolume{clone, restored} {
		id := command.Volume.ID
		c.apply(command, structs.Plan{Place: placement(id, "n1", id)})
		require.Equal(t, written, read(t, tr.proof(c.mounted(id)), len(written)), id)
	}

	if record.Features.ExpandOffline {
		c.end(db.ID, db)
	}
	c.apply(structs.ExpandVolume{Volume: db, Bytes: 2 * scratchBytes})
	c.await("a larger volume", func(s *state.Snapshot) bool {
		volume, _ := s.Volume(db)
		return volume.Provisioning.Bytes >= 2*scratchBytes && volume.Provisioning.Step == ""
	})

	// Some backends keep a source until its copies are gone.
	deleteVolume := func(id string) {
		key := structs.VolumeKey{ID: id}
		c.apply(structs.DeleteAllocation{ID: id}, structs.DeleteVolume{Volume: key, Decision: c.decision()})
		c.await("the deletion of "+id, func(s *state.Snapshot) bool {
			_, exists := s.Volume(key)
			return !exists
		})
	}
	deleteVolume("clone")
	deleteVolume("restored")
	c.apply(structs.DeleteSnapshot{Snapshot: backup, Decision: c.decision()})
	c.await("the deletion of the snapshot", func(s *state.Snapshot) bool {
		_, exists := s.VolumeSnapshot(backup)
		return !exists
	})
	deleteVolume(db.ID)

	assert.Equal(t, before, inventory())
	steps := []string{
		"create db", "mount", "snapshot", "create clone", "create restored", "expand",
		"unmount", "delete clone", "delete restored", "delete-snapshot", "delete db",
	}
	if record.Attach {
		steps = append(steps, "attach", "detach")
	}
	if plugin.node.Info().Plugin.Stage {
		steps = append(steps, "stage", "unstage")
	}
	if plugin.node.Info().Plugin.Features.NodeExpand && !record.Features.ExpandOffline {
		steps = append(steps, "node-expand")
	}
	assert.Subset(t, c.kills(), steps)
	t.Logf("the leader was killed %d times, at %q", len(c.kills()), c.kills())
}

func (c *cluster) decision() structs.Decision {
	return structs.Decision{By: "the test", Why: "it is over", AsOf: c.state().Index()}
}
