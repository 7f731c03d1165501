package raftnode

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func leading(lead func(context.Context)) option { return func(c *Config) { c.Lead = lead } }

func TestNothingIsServedBeforeTheBarrier(t *testing.T) {
	first := ready(t)
	first.write(t, "old")
	require.NoError(t, first.Close())

	g, seen := newGate(), make(chan []string, 1)
	fsm := g.fsm()
	r := start(t, in(first.dir), on(fsm), leading(func(context.Context) { seen <- fsm.list() }))
	receive(t, g.reached)
	require.Equal(t, raft.Leader, r.raft.State())
	require.False(t, r.Leading())
	require.ErrorIs(t, r.VerifyLeader(testContext(t)), ErrNotLeader)
	_, err := r.OnLeader(shortly(t), []byte("early"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, ErrUnknownOutcome)
	g.open()
	require.Equal(t, []string{"old"}, receive(t, seen))
	require.True(t, r.Leading())
}

func TestASlowLeadDropsNoTermAndBlocksNothing(t *testing.T) {
	var runs, running atomic.Int32
	g, ctx := newGate(), testContext(t)
	a := ready(t, as("a"), founding, leading(func(ctx context.Context) {
		assert.EqualValues(t, 1, running.Add(1))
		defer running.Add(-1)
		runs.Add(1)
		<-ctx.Done()
		g.pass()
	}))
	b := ready(t, as("b"), joining(a))
	for range 3 {
		require.NoError(t, a.TransferLeadership(ctx, "b"))
		require.NoError(t, a.TransferLeadership(ctx, "a"))
		b.write(t, "x")
	}
	receive(t, g.reached)
	require.EqualValues(t, 1, runs.Load())
	g.open()
	eventually(t, "a run for each term", func() bool { return runs.Load() >= 4 })
	require.NoError(t, a.Close())
	require.Zero(t, running.Load())
}

func TestVerifyLeaderWritesNoEntry(t *testing.T) {
	a, b, c := trio(t)
	require.NoError(t, c.Close())
	last := a.raft.LastIndex()
	for range 20 {
		require.NoError(t, a.VerifyLeader(testContext(t)))
	}
	require.Equal(t, last, a.raft.LastIndex())
	require.ErrorIs(t, b.VerifyLeader(testContext(t)), ErrNotLeader)
}

func TestVerifyLeaderDoesNotCountNonVoters(t *testing.T) {
	var links switchboard
	a, _, _ := trio(t, links.option)
	learner := start(t, as("learner"), listening, links.option)
	require.NoError(t, a.addMember(testContext(t), learner.self()))
	require.NoError(t, learner.awaitCurrent(testContext(t)))

	links.isolate(a, learner)
	require.ErrorIs(t, a.VerifyLeader(testContext(t)), ErrNotLeader)
}

func TestACutOffLeaderCannotKnowItsOutcome(t *testing.T) {
	var links switchboard
	a, b, _ := trio(t, links.option)
	links.isolate(a)
	_, err := a.Propose(testContext(t), []byte("lost"))
	require.ErrorIs(t, err, ErrUnknownOutcome)
	b.write(t, "kept")
	b.requireState(t, "kept")
}

func TestAHaltedNodeVotesButNeverLeads(t *testing.T) {
	ended := make(chan struct{}, 16)
	a, b, c := trio(t, leading(func(ctx context.Context) { <-ctx.Done(); ended <- struct{}{} }))
	cause := errors.New("unknown format")
	a.Halt(cause)
	receive(t, a.Failed())
	receive(t, ended)
	require.ErrorIs(t, a.Err(), cause)
	_, err := a.Propose(testContext(t), nil)
	require.ErrorIs(t, err, ErrClosed)
	require.ErrorIs(t, err, ErrFailed)
	require.ErrorContains(t, a.raft.Snapshot().Error(), "halted")

	b.write(t, "one")
	require.ErrorContains(t, b.TransferLeadership(testContext(t), "a"), "has halted")
	require.NoError(t, b.TransferLeadership(testContext(t), "b"))
	require.NoError(t, c.Close())
	b.write(t, "two") // The quorum needs a.
	require.NotEqual(t, raft.Leader, a.raft.State())
}

func TestPanicsOfTheLayerAboveFailTheNode(t *testing.T) {
	lead := start(t, leading(func(context.Context) { panic("in lead") }))
	receive(t, lead.Failed())
	require.ErrorContains(t, lead.Err(), "in lead")

	r := ready(t, on(&listFSM{beforeApply: func(string) { panic("in apply") }}))
	_, err := r.Propose(testContext(t), nil)
	require.ErrorIs(t, err, ErrUnknownOutcome)
	require.ErrorContains(t, r.Err(), "in apply")
}
