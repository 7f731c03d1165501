package volclaim_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/structs"
)

// ofLevelOne has a server found, join and answer as one that knows only format level 1.
func ofLevelOne(cfg *volclaim.ServerConfig) { raftnode.HooksOf(cfg).Level = 1 }

var raiseToNewest = structs.RaiseFormat{Level: structs.FormatLevel}

func TestANewClusterIsFoundedAtTheNewestLevel(t *testing.T) {
	site := newSite(t)
	first := site.open()
	require.NoError(t, first.Close()) // whether or not it has led yet
	s := site.open(like(first), site.listening)
	require.Equal(t, structs.FormatLevel, s.read().FormatLevel())

	old := site.open(site.listening, ofLevelOne)
	require.ErrorContains(t, s.Join(bounded(t), old.Self()), "it understands format level 1, and the cluster is at level 2")
	require.Len(t, roles(t, s), 1)
}

func TestAnOldDirectoryRisesOnlyWhenAsked(t *testing.T) {
	site := newSite(t)
	old := site.open(ofLevelOne)
	require.NoError(t, old.Close())
	s := site.open(like(old))
	s.apply(world()...)
	require.Equal(t, 1, s.read().FormatLevel())
	s.apply(raiseToNewest)
	require.Equal(t, structs.FormatLevel, s.read().FormatLevel())
}

func TestTheLevelRisesOnlyOnceEveryMemberUnderstandsIt(t *testing.T) {
	site := newSite(t)
	newer := site.open()
	newerBackup := backup(t, newer)

	founder := site.open(ofLevelOne)
	founder.apply(world()...)
	require.NoError(t, founder.Close())
	leader := site.open(like(founder), site.listening, steady)
	follower := site.open(site.listening, joining(leader), steady)
	old := site.open(site.listening, joining(leader), steady, ofLevelOne, func(cfg *volclaim.ServerConfig) { cfg.ID = "old" })
	require.NoError(t, follower.WaitReady(bounded(t)))
	require.NoError(t, old.WaitReady(bounded(t)))

	requireRefused := func(why string) {
		t.Helper()
		for name, err := range map[string]error{
			"on the leader":     errorOf(leader.try(raiseToNewest)),
			"on a follower":     errorOf(follower.try(raiseToNewest)),
			"among others":      errorOf(follower.try(volume("logs"), raiseToNewest)),
			"by maintenance":    leader.RestoreInMaintenance(bounded(t), bytes.NewReader(backup(t, leader)), onCall),
			"by a newer backup": leader.Restore(bounded(t), bytes.NewReader(newerBackup)),
		} {
			require.ErrorIs(t, err, structs.ReasonFormatLevel, name)
			require.ErrorContains(t, err, why, name)
			require.NotContains(t, err.Error(), follower.Self().ID, name)
		}
		snap := follower.read()
		require.Equal(t, 1, snap.FormatLevel())
		require.True(t, has(snap, "db") && !has(snap, "logs"))
	}
	requireRefused(`server "old" understands level 1`)
	site.kill(old)
	requireRefused(`server "old" does not answer`)
	follower.apply(structs.RaiseFormat{Level: 1})

	require.NoError(t, leader.Remove(bounded(t), "old"))
	follower.apply(raiseToNewest)
	require.Equal(t, structs.FormatLevel, follower.read().FormatLevel())
}

func TestTheLevelAfterARestore(t *testing.T) {
	site := newSite(t)
	old := site.open(ofLevelOne)
	old.apply(world()...)
	older, newer := backup(t, old), backup(t, site.open())
	for name, c := range map[string]struct {
		cluster     int
		backup      []byte
		maintenance bool
		want        int
	}{
		"stays at 1":            {cluster: 1, backup: older, want: 1},
		"never falls":           {cluster: 2, backup: older, want: 2},
		"rises to the backup's": {cluster: 1, backup: newer, want: 2},
		"rises for maintenance": {cluster: 1, backup: older, maintenance: true, want: 2},
	} {
		founder := site.open(func(cfg *volclaim.ServerConfig) { raftnode.HooksOf(cfg).Level = c.cluster })
		require.NoError(t, founder.Close())
		s := site.open(like(founder))
		if c.maintenance {
			require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(c.backup), onCall), name)
		} else {
			require.NoError(t, s.Restore(bounded(t), bytes.NewReader(c.backup)), name)
		}
		require.Equal(t, c.want, s.read().FormatLevel(), name)
	}
}
