package volclaim_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// lastLevel is the format level before the newest.
const lastLevel = structs.FormatLevel - 1

// ofLastRelease has a server found, join and answer as one that knows only lastLevel.
func ofLastRelease(cfg *volclaim.ServerConfig) { raftnode.HooksOf(cfg).Level = lastLevel }

func holding(cfg *volclaim.ServerConfig) { cfg.HoldFormatLevel = true }

var raiseToNewest = structs.RaiseFormat{Level: structs.FormatLevel}

func (e shorthands) awaitNewestLevel() {
	e.t.Helper()
	require.NoError(e.t, errorOf(e.engine.Wait(bounded(e.t), func(snap *state.Snapshot) bool { return snap.FormatLevel() == structs.FormatLevel })))
}

func TestANewClusterIsFoundedAtTheNewestLevel(t *testing.T) {
	site := newSite(t)
	first := site.open()
	require.NoError(t, first.Close()) // whether or not it has led yet
	s := site.open(like(first), site.listening)
	require.Equal(t, structs.FormatLevel, s.read().FormatLevel())

	old := site.open(site.listening, ofLastRelease)
	require.ErrorContains(t, s.Join(bounded(t), old.Self()), fmt.Sprint("it understands format level ", lastLevel))
	require.Len(t, roles(t, s), 1)
}

func TestTheLevelRisesByItselfUnlessItIsHeld(t *testing.T) {
	site := newSite(t)
	old := site.open(ofLastRelease)
	require.NoError(t, old.Close())

	held := site.open(like(old), holding)
	held.apply(append(world(), place("a1", "n1"))...)
	mounts := held.mounted("a1")
	require.Equal(t, lastLevel, held.read().FormatLevel())
	require.NoError(t, held.Close())

	s := site.open(like(old))
	s.awaitNewestLevel()
	require.Equal(t, mounts, s.mounted("a1"))
}

func TestServersKeepNewerCommandsOutOfTheLog(t *testing.T) {
	leader, follower, _ := newSite(t).trio(steady, ofLastRelease)
	before := leader.apply(volume("before"))
	for _, s := range []*server{leader, follower} {
		require.ErrorIs(t, errorOf(s.try(structs.ReportMounts{Node: "n1", AsOf: before})), structs.ReasonFormatLevel)
	}
	require.Equal(t, before+1, follower.apply(volume("after")))
}

func TestEachClusterIsFoundedWithAnIdentityOfItsOwn(t *testing.T) {
	site := newSite(t)
	guest := newHost(site, true)
	guest.lead()
	identities := map[string]bool{"": true}
	for _, e := range []shorthands{site.open().shorthands, site.open().shorthands, guest.shorthands} {
		identities[e.read().Cluster()] = true
	}
	require.Len(t, identities, 4)
}

func TestAHeldLevelRisesWhenAsked(t *testing.T) {
	site := newSite(t)
	old := site.open(ofLastRelease)
	require.NoError(t, old.Close())
	s := site.open(like(old), holding)
	s.apply(raiseToNewest)
	require.Equal(t, structs.FormatLevel, s.read().FormatLevel())
}

func TestTheLevelRisesOnlyOnceEveryMemberUnderstandsIt(t *testing.T) {
	site := newSite(t)
	newer := site.open()
	newerBackup := backup(t, newer)

	founder := site.open(ofLastRelease)
	founder.apply(world()...)
	require.NoError(t, founder.Close())
	leader := site.open(like(founder), site.listening, steady, holding)
	follower := site.open(site.listening, joining(leader), steady)
	old := site.open(site.listening, joining(leader), steady, ofLastRelease, func(cfg *volclaim.ServerConfig) { cfg.ID = "old" })
	require.NoError(t, follower.WaitReady(bounded(t)))
	require.NoError(t, old.WaitReady(bounded(t)))

	require.NoError(t, leader.TransferLeadership(bounded(t), follower.Self().ID))
	leader, follower = follower, leader // This one does not hold the level.

	requireRefused := func(why string) {
		t.Helper()
		for name, err := range map[string]error{
			"on the leader":     errorOf(leader.try(raiseToNewest)),
			"on a follower":     errorOf(follower.try(raiseToNewest)),
			"among others":      errorOf(follower.try(volume("logs"), raiseToNewest)),
			"by a newer backup": leader.RestoreInMaintenance(bounded(t), bytes.NewReader(newerBackup), onCall),
		} {
			require.ErrorIs(t, err, structs.ReasonFormatLevel, name)
			require.ErrorContains(t, err, why, name)
			require.NotContains(t, err.Error(), follower.Self().ID, name)
		}
		snap := follower.read()
		require.Equal(t, lastLevel, snap.FormatLevel())
		require.True(t, has(snap, "db") && !has(snap, "logs"))
	}
	requireRefused(`server "old" understands level`)
	site.kill(old)
	requireRefused(`server "old" does not answer`)
	follower.apply(structs.RaiseFormat{Level: lastLevel})

	require.NoError(t, leader.Remove(bounded(t), "old"))
	follower.awaitNewestLevel()
}

func TestTheLevelAfterARestore(t *testing.T) {
	site := newSite(t)
	old := site.open(ofLastRelease)
	old.apply(world()...)
	older, newer := backup(t, old), backup(t, site.open())
	for name, c := range map[string]struct {
		cluster int
		backup  []byte
		want    int
	}{
		"stays":                 {cluster: lastLevel, backup: older, want: lastLevel},
		"never falls":           {cluster: structs.FormatLevel, backup: older, want: structs.FormatLevel},
		"rises to the backup's": {cluster: lastLevel, backup: newer, want: structs.FormatLevel},
	} {
		founder := site.open(func(cfg *volclaim.ServerConfig) { raftnode.HooksOf(cfg).Level = c.cluster })
		require.NoError(t, founder.Close())
		s := site.open(like(founder), holding)
		require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(c.backup), onCall), name)
		require.Equal(t, c.want, s.read().FormatLevel(), name)
	}
}

func TestAGuestFoundsAStateThatHasNeverHadALeader(t *testing.T) {
	for name, first := range map[string]func(h *host){
		"when it leads":           func(h *host) { h.lead() },
		"when a command needs it": func(h *host) { h.apply(structs.UpsertNode{ID: "n1"}, drain) },
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
				first(h)
				require.Equal(t, structs.FormatLevel, h.read().FormatLevel())
			})
		})
	}
}

// The guest's own state is still empty, as it is after a restart.
func TestAGuestThatHasRunBeforeLeavesTheRaiseToItsHost(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		h.commitElsewhere(toLevel2)
		h.commitElsewhere(work.Lead{Epoch: 1})
		h.lead()
		require.Equal(t, 2, h.read().FormatLevel())
		h.apply(raiseToNewest)
		require.Equal(t, structs.FormatLevel, h.read().FormatLevel())
	})
}
