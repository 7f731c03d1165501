package raftnode

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func (r *rig) requireVoters(t *testing.T, want ...*rig) {
	t.Helper()
	members, err := r.Members(testContext(t))
	require.NoError(t, err)
	var wanted, got []Server
	leaders := 0
	for _, w := range want {
		wanted = append(wanted, w.self())
	}
	for _, m := range members {
		require.True(t, m.Voter, m.ID)
		got = append(got, m.Server)
		if m.Leader {
			leaders++
		}
	}
	require.ElementsMatch(t, wanted, got)
	require.Equal(t, 1, leaders)
}

func TestASingleNodeGrowsIntoACluster(t *testing.T) {
	alone := ready(t, snapshotEvery(4))
	alone.write(t, numbered(20)...)
	require.NoError(t, alone.awaitCurrent(testContext(t)))
	b := start(t, listening)
	require.ErrorContains(t, alone.Join(testContext(t), b.self()), "has no address")
	eventually(t, "compaction", func() bool { first, _ := alone.store.logs.FirstIndex(); return first > 1 })
	require.NoError(t, alone.Close())
	require.NoError(t, ready(t, in(alone.dir), listening).Close())

	a := ready(t, in(alone.dir), listening) // at yet another address
	require.NoError(t, a.Join(testContext(t), b.self()))
	require.NoError(t, b.Join(testContext(t), b.self()))
	c := ready(t, joining(b))
	require.Equal(t, numbered(20), c.fsm.list())
	c.requireVoters(t, a, b, c)

	require.NoError(t, a.Close())
	_, err := tryStart(t, in(a.dir))
	require.ErrorContains(t, err, "cluster of 3 servers, so it needs Listen")
	moved := ready(t, in(a.dir), listening)
	moved.requireVoters(t, moved, b, c)
}

func TestNoVoteUntilTheFSMHasCaughtUp(t *testing.T) {
	a, g := ready(t, founding), newGate()
	a.write(t, "one")
	b := start(t, listening, on(g.fsm()))
	ctx, cancel := context.WithCancel(t.Context())
	joined := background(func() error { return a.Join(ctx, b.self()) })
	receive(t, g.reached)
	eventually(t, "raft calls it applied", func() bool { return b.raft.AppliedIndex() == a.raft.LastIndex() })
	require.ErrorIs(t, a.Join(shortly(t), b.self()), context.DeadlineExceeded)
	cancel()
	require.ErrorIs(t, receive(t, joined), context.Canceled)

	members, err := a.Members(testContext(t))
	require.NoError(t, err)
	require.Len(t, members, 2)
	require.Equal(t, b.self(), members[1].Server)
	require.False(t, members[1].Voter)
	require.ErrorContains(t, a.TransferLeadership(testContext(t), b.ID()), "not a voter")

	g.open()
	require.NoError(t, a.Join(testContext(t), b.self()))
	a.requireVoters(t, a, b)
}

func TestJoinRefusals(t *testing.T) {
	a := ready(t, as("a"), founding)
	foreign, empty, twin := ready(t, founding), start(t, as("empty"), listening), start(t, as("a"), listening)
	foreign.write(t, "theirs")
	for want, server := range map[string]Server{
		"different clusters":    foreign.self(),
		`is "empty", not "x"`:   {ID: "x", Address: empty.Address()},
		"that ID is running at": twin.self(),
		"server ID is empty":    {Address: empty.Address()},
		"not host:port":         {ID: "x", Address: "x"},
	} {
		require.ErrorContains(t, a.Join(testContext(t), server), want)
	}
	a.requireVoters(t, a)
	foreign.requireState(t, "theirs")
}

func TestRemove(t *testing.T) {
	a, b, c := trio(t)
	ctx := testContext(t)
	require.NoError(t, b.Remove(ctx, "a"))
	require.NoError(t, b.Remove(ctx, "a"))
	b.requireVoters(t, b, c)
	require.False(t, a.Leading())

	require.NoError(t, c.Join(ctx, a.self()))
	require.NoError(t, a.TransferLeadership(ctx, "a"))
	require.NoError(t, c.Close())
	require.ErrorContains(t, a.Remove(ctx, "b"), "too few of the other voters answer")
	require.NoError(t, b.Remove(ctx, "c"))
	require.NoError(t, a.Remove(ctx, "b"))
	require.ErrorContains(t, a.Remove(ctx, "a"), "last voter")
	require.ErrorContains(t, a.TransferLeadership(ctx, ""), "no other voter")
	a.write(t, "alone")
}

func TestTransferLeadership(t *testing.T) {
	a, b, c := trio(t)
	ctx := testContext(t)
	require.NoError(t, b.TransferLeadership(ctx, "c"))
	require.True(t, c.Leading())
	require.ErrorContains(t, b.TransferLeadership(ctx, "nobody"), "not a voter")

	require.NoError(t, a.Close())
	require.ErrorContains(t, b.TransferLeadership(ctx, "a"), "does not answer")
	require.NoError(t, c.TransferLeadership(ctx, ""))
	require.True(t, b.Leading())
}

func TestRecoverFromALostQuorum(t *testing.T) {
	a, b, c := trio(t)
	a.write(t, "one", "two")
	b.requireState(t, "one", "two")
	for _, r := range []*rig{a, b, c} {
		require.NoError(t, r.Close())
	}
	recoverTo := func(dir string, voters ...Server) error {
		return Recover(Config{Dir: dir, FSM: new(listFSM)}, voters)
	}
	require.ErrorContains(t, recoverTo(t.TempDir(), Server{}), "raft.db")
	require.ErrorContains(t, recoverTo(b.dir), "do not include")
	require.ErrorContains(t, recoverTo(b.dir, a.self()), "do not include")
	require.ErrorContains(t, recoverTo(b.dir, b.self(), b.self()), "duplicate")

	require.NoError(t, recoverTo(b.dir, Server{}))
	survivor := ready(t, in(b.dir), listening)
	survivor.write(t, "three")
	d := ready(t, joining(survivor))
	d.requireState(t, "one", "two", "three")
	d.requireVoters(t, survivor, d)
}

func TestRecoverSeveralSurvivors(t *testing.T) {
	a, b, c := trio(t)
	require.NoError(t, c.Close())
	a.write(t, "c lacks this")
	require.NoError(t, a.Close())
	require.NoError(t, b.Close())

	var voters []Server
	var reopen [][]option
	for _, r := range []*rig{b, c} {
		listener := loopback(t)
		voters = append(voters, Server{ID: r.ID(), Address: listener.Addr().String()})
		reopen = append(reopen, []option{in(r.dir), func(c *Config) { c.Listener = listener }})
	}
	for _, r := range []*rig{b, c} {
		require.NoError(t, Recover(Config{Dir: r.dir, FSM: new(listFSM)}, voters))
	}
	b, c = start(t, reopen[0]...), start(t, reopen[1]...)
	c.requireState(t, "c lacks this")
	c.requireVoters(t, b, c)
}
