package raftnode

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

func understanding(level int) option { return func(c *Config) { c.Level = level } }

func TestNoServerJoinsBetweenTheCheckAndTheRaise(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		var level atomic.Int64
		level.Store(1)
		a := ready(t, as("a"), founding, m.option, understanding(2), func(c *Config) {
			c.CurrentLevel = func() int { return int(level.Load()) }
		})
		old, g := start(t, as("old"), m.option), newGate()
		err := a.RaiseLevel(shortly(t), 2, func(context.Context) error {
			g.pass()
			level.Store(2)
			return nil
		})
		require.ErrorIs(t, err, ErrUnknownOutcome)
		joined := background(func() error { return a.Join(testContext(t), old.self()) })
		synctest.Wait()
		g.open()
		require.ErrorContains(t, receive(t, joined), "it understands format level 1, and the cluster is at level 2")
		a.requireVoters(t, a)
	})
}

func TestASilentOrNonVotingMemberKeepsTheLevelDown(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		a, _, _ := trio(t, m.option, understanding(2))
		require.NoError(t, a.addMember(testContext(t), start(t, as("learner"), m.option).self()))
		m.isolate("c")
		err := a.RaiseLevel(testContext(t), 2, nil)
		require.ErrorContains(t, err, `server "c" does not answer`)
		require.ErrorContains(t, err, `server "learner" understands level 1`)
		require.NotContains(t, err.Error(), `"b"`)
	})
}

func TestTheFirstEntryOutlivesAnyCrashOfTheFounder(t *testing.T) {
	first := func(c *Config) { c.FirstEntry = []byte("first") }
	for _, write := range []string{"SetUint64", "StoreLogs"} {
		var disk faultyDisk
		dir := t.TempDir()
		disk.fail(write)
		_, err := tryStart(t, in(dir), first, disk.option)
		require.ErrorIs(t, err, errDiskFull, write)
		ready(t, in(dir), first).requireState(t, "first")
	}

	t.Run("before it has led", func(t *testing.T) {
		cfg := Config{Dir: t.TempDir(), FSM: new(listFSM)}.withDefaults()
		store, err := openStorage(cfg, newLogger(cfg))
		require.NoError(t, err)
		require.NoError(t, store.bootstrap(raft.Server{ID: raft.ServerID(store.identity.server), Address: noAddress}, []byte("first")))
		require.NoError(t, store.close())
		ready(t, in(cfg.Dir)).requireState(t, "first")
	})
	t.Run("a founded directory gets none", func(t *testing.T) {
		r := start(t)
		require.NoError(t, r.Close())
		ready(t, in(r.dir), first).requireState(t)
	})
}

func TestMembersSaysWhoIsSilentAndHowFarBehind(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		a, b, c := trio(t, m.option, understanding(2))
		c.requireState(t)
		m.isolate("c")
		a.write(t, numbered(7)...)
		time.Sleep(time.Minute)
		members, err := b.Members(shortly(t))
		require.NoError(t, err)
		require.Equal(t, Member{Server: a.self(), Voter: true, Leader: true, Level: 2}, members[0])
		require.Less(t, members[1].LastContact, time.Second)
		require.Equal(t, Member{Server: b.self(), Voter: true, Level: 2, LastContact: members[1].LastContact}, members[1])
		require.InDelta(t, time.Minute, members[2].LastContact, float64(time.Second))
		require.EqualValues(t, 7, members[2].Lag)
		require.Zero(t, members[2].Level)
		require.Contains(t, members[2].Problem, "does not answer")

		m.isolate("")
		c.requireState(t, numbered(7)...)
		c.Halt(errDiskFull)
		members, err = b.Members(testContext(t))
		require.NoError(t, err)
		require.Zero(t, members[2].Lag)
		require.Contains(t, members[2].Problem, errDiskFull.Error())
	})
}
