package volclaim_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func backup(t *testing.T, s *server) []byte {
	t.Helper()
	var stream bytes.Buffer
	require.NoError(t, s.Backup(bounded(t), &stream))
	return stream.Bytes()
}

func TestRestoreTakesTheClusterBack(t *testing.T) {
	site := newSite(t)
	leader, b, c := site.trio(steady)
	leader.apply(place("a1", "n1"))
	mounts := leader.mounted("a1")
	saved := backup(t, b)
	later := leader.apply(volume("later"))

	require.ErrorIs(t, b.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall), volclaim.ErrNotLeader)
	require.True(t, has(c.read(), "later"))
	woken := background(func() error {
		return errorOf(c.Wait(t.Context(), func(snap *state.Snapshot) bool { return !has(snap, "later") }))
	})

	require.NoError(t, leader.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
	for _, s := range []*server{c, b, leader} {
		snap := s.read()
		require.False(t, has(snap, "later"))
		require.Greater(t, snap.Index(), later, "indexes go on rising")
		require.Equal(t, mounts, s.mounted("a1"))
	}
	require.NoError(t, receive(t, woken))

	c.resume()
	c.apply(structs.DeleteAllocation{ID: "a1"})
	c.awaitFree() // so a watcher runs on the restored state
	require.Len(t, roles(t, c), 3)
	requireAgreement(t, leader, b, c)
}

var onCall = structs.Decision{By: "on-call", Why: "the records were lost"}

// resume ends the maintenance after a restore, when no node has a mount that the records lack.
func (e shorthands) resume() {
	e.t.Helper()
	snap := e.read()
	maintenance, _ := snap.Maintenance()
	for _, node := range maintenance.AwaitedNodes {
		e.apply(structs.ReportMounts{Node: node, AsOf: snap.Index()})
	}
	e.apply(structs.EndMaintenance{Decision: onCall, NoOtherNodes: maintenance.MayBeOtherNodes})
}

func requireMaintenance(t *testing.T, s *server) {
	t.Helper()
	snap := s.read()
	require.NoError(t, snap.Verify())
	maintenance, ok := snap.Maintenance()
	require.True(t, ok)
	require.Equal(t, [2]string{onCall.By, onCall.Why}, [2]string{maintenance.By, maintenance.Why})
}

// The backup has a release under way, on a node where a successor has mounted the volume since.
func TestRestoreInMaintenanceSparesASuccessor(t *testing.T) {
	site := newSite(t)
	leader, b, c := site.trio(steady)
	leader.apply(place("a1", "n1"))
	leader.mounted("a1")
	failed := site.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallUnmount}})
	leader.apply(structs.DeleteAllocation{ID: "a1"})
	eventually(t, "the release is under way", failed)
	saved := backup(t, b)
	site.storage.Heal()
	leader.awaitFree()
	site.storage.StartAllocation("a2", "n1")
	leader.apply(place("a2", "n1"))
	path := leader.mounted("a2")[0].Path

	require.ErrorIs(t, leader.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), structs.Decision{}), structs.ReasonInvalid)
	require.ErrorIs(t, b.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall), volclaim.ErrNotLeader)
	site.storage.ResetCalls()
	require.NoError(t, leader.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
	requireMaintenance(t, c)
	awaitBlocker(c.shorthands, structs.ObstacleMaintenance)
	require.Zero(t, site.storage.Calls(storagesim.Tally{}))

	c.apply(structs.UpsertAllocation{ID: "a2", Node: "n1"}, structs.Adopt{
		Allocation: "a2", Volume: structs.VolumeRequest{ID: "db"}, TargetPath: path, StagingPath: site.storage.Staged(disk)[0],
	})
	c.resume()
	_, err := c.Wait(bounded(t), func(snap *state.Snapshot) bool {
		page, err := snap.Claims(state.ClaimQuery{Allocation: "a1"})
		return err == nil && len(page.Items) == 0
	})
	require.NoError(t, err)
	require.Equal(t, path, c.mounted("a2")[0].Path)
	require.Equal(t, []string{path}, site.storage.Mounts(disk))
	require.Zero(t, site.storage.Calls(storagesim.Tally{Call: structs.CallDetach}))
	requireAgreement(t, leader, b, c)
}

func TestARestoreAwaitsTheNodesOfTheStateThatItReplaces(t *testing.T) {
	site := newSite(t)
	s := site.open()
	s.apply(world()...)
	saved := backup(t, s)
	s.apply(structs.UpsertNode{ID: "n3"})

	for target, want := range map[*server]structs.Maintenance{
		s:           {AwaitedNodes: []string{"n1", "n2", "n3"}},
		site.open(): {AwaitedNodes: []string{"n1", "n2"}, MayBeOtherNodes: true},
	} {
		cluster := s.read().Cluster()
		require.NoError(t, target.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
		maintenance, _ := target.read().Maintenance()
		require.Equal(t, want, structs.Maintenance{AwaitedNodes: maintenance.AwaitedNodes, MayBeOtherNodes: maintenance.MayBeOtherNodes})
		require.Equal(t, cluster, target.read().Cluster(), "the cluster's identity comes with the backup")
		require.ErrorIs(t, errorOf(target.try(structs.EndMaintenance{Decision: onCall})), structs.ReasonUnaccounted)
		target.resume()
	}
}

func TestADecisionCountsOnlyFromAfterTheRestore(t *testing.T) {
	leader, _, _ := newSite(t).trio(steady)
	saved := backup(t, leader)
	before := onCall
	before.AsOf = leader.apply(structs.UpsertNode{ID: "n1"})

	require.NoError(t, leader.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
	leader.apply(structs.FenceNode{ID: "n2", Decision: onCall})
	_, err := leader.Apply(bounded(t), structs.FenceNode{ID: "n1", Decision: before})
	require.ErrorIs(t, err, structs.ReasonStale)
}

func TestNoGenerationIsUsedAgainAfterARestoreOrARecovery(t *testing.T) {
	for name, goBack := range map[string]func(site *site, s *server, saved []byte, copied string) *server{
		"into the same cluster": func(_ *site, s *server, saved []byte, _ string) *server {
			require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
			return s
		},
		"into a new cluster": func(site *site, _ *server, saved []byte, _ string) *server {
			s := site.open()
			s.apply(structs.SetPolicy{SettleTime: time.Second}) // A restore waits for the longer of the two states' times.
			require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
			return s
		},
		"from a survivor that was behind": func(site *site, _ *server, _ []byte, copied string) *server {
			require.NoError(t, volclaim.RecoverQuorumInMaintenance(volclaim.ServerConfig{Dir: copied}, onCall))
			return site.open(func(cfg *volclaim.ServerConfig) { cfg.Dir = copied })
		},
	} {
		site := newSite(t)
		first := site.open()
		first.apply(world()...)
		saved, copied := backup(t, first), t.TempDir()
		require.NoError(t, first.Close())
		require.NoError(t, os.CopyFS(copied, os.DirFS(first.cfg.Dir)))
		use := func(s *server) structs.Mount {
			s.apply(place("a1", "n1"))
			mount := s.mounted("a1")[0]
			s.apply(structs.DeleteAllocation{ID: "a1"})
			s.awaitFree()
			return mount
		}
		s := site.open(like(first))
		before := use(s)
		s = goBack(site, s, saved, copied)
		s.resume()
		after := use(s)
		require.Greater(t, after.Claim.Generation, before.Claim.Generation, name)
		require.NotEqual(t, before.Path, after.Path, name)
	}
}

func TestRestoreIntoAShorterLog(t *testing.T) {
	site := newSite(t)
	old := site.open()
	old.apply(append(world(), place("a1", "n1"))...)
	mounts := old.mounted("a1")
	for i := range 50 {
		old.apply(volume(fmt.Sprint("v", i)))
	}
	saved, index := backup(t, old), old.read().Index()
	require.NoError(t, old.Close())

	a, b, c := site.trio(steady)
	require.Less(t, a.read().Index(), index)
	require.NoError(t, a.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
	require.Equal(t, mounts, b.mounted("a1"))
	require.Greater(t, c.apply(volume("logs")), index)
	requireAgreement(t, a, b, c)

	for _, s := range []*server{a, b, c} {
		require.NoError(t, s.Close())
	}
	require.NoError(t, volclaim.RecoverQuorumInMaintenance(volclaim.ServerConfig{Dir: b.cfg.Dir}, onCall))
	snap := site.open(like(b)).read()
	require.True(t, has(snap, "v49") && has(snap, "logs"), "the restore reached a follower's disk")
}

func TestBadBackupChangesNothing(t *testing.T) {
	s := newSite(t).open()
	s.apply(world()...)
	good := backup(t, s)
	s.apply(volume("later"))
	digest := fsm.Digest(s.read())

	flipped := slices.Clone(good)
	flipped[len(flipped)/2] ^= 1
	for name, stream := range map[string]io.Reader{
		"empty":      strings.NewReader(""),
		"text":       strings.NewReader("not a backup, but long enough to be the start of one"),
		"truncated":  bytes.NewReader(good[:len(good)-1]),
		"flipped":    bytes.NewReader(flipped),
		"doubled":    bytes.NewReader(slices.Concat(good, good)),
		"unreadable": io.MultiReader(bytes.NewReader(good), iotest.ErrReader(errors.New("a bad sector"))),
	} {
		err := s.RestoreInMaintenance(bounded(t), stream, onCall)
		require.ErrorIs(t, err, structs.ReasonInvalid, name)
		require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, name)
		require.Equal(t, digest, fsm.Digest(s.read()), name)
	}
	require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(good), onCall))
	require.False(t, has(s.read(), "later"))
}

func TestBackupReportsItsWritersError(t *testing.T) {
	s := newSite(t).open()
	r, w := io.Pipe()
	errFull := errors.New("the disk is full")
	require.NoError(t, r.CloseWithError(errFull))
	require.ErrorIs(t, s.Backup(bounded(t), w), errFull)
}

func TestCloseDoesNotWaitForAStalledBackup(t *testing.T) {
	s := newSite(t).open()
	r, w := io.Pipe()
	restore := background(func() error { return s.RestoreInMaintenance(t.Context(), r, onCall) })
	require.NoError(t, errorOf(w.Write([]byte("x"))))
	require.NoError(t, receive(t, background(s.Close)))
	require.NoError(t, w.Close())
	require.Error(t, receive(t, restore))
}

// Whoever followed the events up to a restore has a wrong picture after it,
// whether the backup is older than the last event seen or newer.
func TestRestoreIsAGapInTheEvents(t *testing.T) {
	site := newSite(t)
	s := site.open()
	early := s.apply(world()...)
	s.apply(place("a1", "n1"))
	s.mounted("a1")
	saved := backup(t, s)
	s.apply(structs.Plan{Stop: []string{"a1"}})
	late := s.read().Index()
	blocked := background(func() error { return errorOf(s.Events(t.Context(), volclaim.EventQuery{After: late})) })

	require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(saved), onCall))
	resume := s.read().Index()
	s.apply(structs.DeleteAllocation{ID: "a1"})
	require.ErrorIs(t, receive(t, blocked), state.ErrGap)
	for _, after := range []uint64{early, late} {
		require.ErrorIs(t, errorOf(s.Events(bounded(t), volclaim.EventQuery{After: after})), state.ErrGap)
	}
	events, err := s.Events(bounded(t), volclaim.EventQuery{After: resume})
	require.NoError(t, err)
	require.Equal(t, structs.ClaimPast, events[0].Claim.State)
}
