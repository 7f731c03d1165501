package volclaim_test

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// restorePlainly gives raft a backup as it is, as a host does that knows nothing of ForRestore.
func (h *raftHost) restorePlainly(backup *state.Snapshot) {
	var stream bytes.Buffer
	require.NoError(h.t, fsm.WriteSnapshot(&stream, backup))
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: backup.Index(), Size: int64(stream.Len())}
	require.NoError(h.t, h.raft.Restore(meta, &stream, 0))
}

func (e shorthands) awaitMaintenance() (maintenance structs.Maintenance) {
	e.t.Helper()
	require.NoError(e.t, errorOf(e.engine.Wait(bounded(e.t), func(snap *state.Snapshot) (on bool) {
		maintenance, on = snap.Maintenance()
		return on
	})))
	return maintenance
}

// The backup has a release under way, on a node where a successor has mounted the volume since.
func TestAPlainRaftRestoreEntersMaintenance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := newSite(t)
		hosts := site.raftHosts(3)
		h := hosts[0]
		h.apply(append(world(), place("a1", "n1"))...)
		h.mounted("a1")
		site.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallUnmount}})
		h.apply(structs.DeleteAllocation{ID: "a1"})
		backup := h.read()
		site.storage.Heal()
		h.awaitFree()
		site.storage.StartAllocation("a2", "n1")
		h.apply(structs.UpsertNode{ID: "n3"}, place("a2", "n1"))
		path := h.mounted("a2")[0].Path

		site.storage.ResetCalls()
		h.restorePlainly(backup)
		maintenance := h.awaitMaintenance()
		require.Equal(t, []string{"n1", "n2", "n3"}, maintenance.AwaitedNodes)
		time.Sleep(time.Hour)
		require.Zero(t, site.storage.Calls(storagesim.Tally{}))

		h.apply(structs.UpsertAllocation{ID: "a2", Node: "n1"}, structs.Adopt{
			Allocation: "a2", Volume: structs.VolumeRequest{ID: "db"}, TargetPath: path, StagingPath: site.storage.Staged(disk)[0],
		})
		h.resume()

		// A follower saw the restore too, and must not take it for news when it leads.
		require.NoError(t, h.raft.LeadershipTransferToServer("1", "1").Error())
		hosts[1].leading()
		_, on := hosts[1].read().Maintenance()
		require.False(t, on)
		time.Sleep(time.Hour)
		require.Equal(t, []string{path}, site.storage.Mounts(disk))
	})
}

func TestWhichInstalledStatesHaveGoneBackInTime(t *testing.T) {
	ranAt := func(t *testing.T, level int) *host {
		h := newHost(newSite(t), true)
		h.commitElsewhere(structs.RaiseFormat{Level: level})
		h.commitElsewhere(work.Lead{Epoch: 1})
		h.apply(world()...)
		return h
	}
	newest := structs.FormatLevel
	for name, c := range map[string]struct {
		backupLevel, level int
		install            func(t *testing.T, backup, present *state.Snapshot) *state.Snapshot
		by                 string // who has started the maintenance, if anyone
	}{
		"the same":         {newest, newest, func(_ *testing.T, _, present *state.Snapshot) *state.Snapshot { return present }, ""},
		"an older one":     {newest, newest, nil, "volclaim"},
		"of a lower level": {2, newest, nil, "volclaim"},
		"at level 2":       {2, 2, nil, "volclaim"},
		"the empty one": {newest, newest, func(t *testing.T, _, _ *state.Snapshot) *state.Snapshot {
			return newHost(newSite(t), true).read()
		}, "volclaim"},
		"another cluster's, although later": {newest, newest, func(t *testing.T, _, present *state.Snapshot) *state.Snapshot {
			other := newHost(newSite(t), true)
			other.index = present.Index() - hostGap
			other.apply(raiseToNewest)
			return other.read()
		}, "volclaim"},
		"one from ForRestore": {newest, newest, func(t *testing.T, backup, _ *state.Snapshot) *state.Snapshot {
			restored, err := backup.ForRestore(nil, time.Now(), &onCall)
			require.NoError(t, err)
			return restored
		}, onCall.By},
	} {
		t.Run(name, func(t *testing.T) {
			h := ranAt(t, c.backupLevel)
			installed := h.read()
			h.apply(structs.RaiseFormat{Level: c.level}, volume("later"))
			if c.install != nil {
				installed = c.install(t, installed, h.read())
			}
			h.machine.Install(installed)
			h.index = max(h.index, installed.Index())
			end, done := h.lead()
			maintenance, on := h.read().Maintenance()
			require.Equal(t, c.by, maintenance.By)
			require.Equal(t, c.level, h.read().FormatLevel())

			if on {
				h.resume()
			}
			end()
			require.NoError(t, receive(t, done))
			h.lead()
			_, on = h.read().Maintenance()
			require.False(t, on, "it is noticed once")
		})
	}
}
