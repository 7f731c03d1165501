package volclaim_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

func TestRefusalsAndNoOpsCostNoEntry(t *testing.T) {
	leader, follower, _ := newSite(t).trio(steady)
	leader.apply(place("a1", "n1"))
	leader.mounted("a1")
	before := leader.apply(volume("before"))

	for _, s := range []*server{leader, follower} {
		for reason, commands := range map[structs.Reason][]structs.Command{
			structs.ReasonInUse:               {volume("logs"), place("a2", "n2")},
			structs.ReasonVolumeNotFound:      {structs.Pause{ID: "logs"}},
			structs.ReasonDuplicateExternalID: {structs.Register{ID: "twin", Plugin: "ebs", ExternalID: disk.ExternalID}},
			structs.ReasonInvalid:             {volume("")},
		} {
			result, err := s.Apply(bounded(t), commands...)
			require.ErrorIs(t, err, reason)
			require.ErrorAs(t, err, new(*structs.Refusal))
			require.Zero(t, result)
		}
		for _, commands := range [][]structs.Command{nil, {structs.CollectPlugins{}}, {structs.Resume(db)}} {
			require.Equal(t, before, s.apply(commands...), "%v", commands)
		}
		require.False(t, has(s.read(), "logs"), "a refusal takes the whole batch with it")
	}
	require.Equal(t, before+1, follower.apply(volume("after")), "nor did the reads cost one")
}

func TestBadInputIsRefusedWithoutALeader(t *testing.T) {
	site := newSite(t)
	s := site.open(site.listening) // nobody joins it
	_, err := s.Apply(bounded(t),
		structs.UpsertNode{ID: "a\x00b"},
		structs.DeleteAllocation{ID: strings.Repeat("x", structs.MaxIDBytes+1)},
		structs.FenceNode{ID: "\xff", Decision: structs.Decision{By: "ops", Why: "it is off"}})
	refusal, ok := errors.AsType[*structs.Refusal](err)
	require.True(t, ok, "%v", err)
	require.Equal(t, structs.ReasonInvalid, refusal.Reason)
	require.Len(t, refusal.Faults, 3)

	for _, command := range []structs.Command{nil, &structs.Pause{ID: "db"}} {
		require.ErrorIs(t, errorOf(s.Apply(bounded(t), command)), structs.ReasonInvalid)
	}
	require.ErrorIs(t, s.WaitFree(bounded(t), volclaim.FreeQuery{}), structs.ReasonInvalid)
}

func TestOneOfManyRivalsWins(t *testing.T) {
	a, b, c := newSite(t).trio(steady)
	var answers []<-chan error
	for i := range 30 {
		s := []*server{a, b, c}[i%3]
		answers = append(answers, background(func() error { return errorOf(s.Apply(t.Context(), place(fmt.Sprint("a", i), "n1"))) }))
	}
	var winners []string
	for i, answer := range answers {
		if err := receive(t, answer); err == nil {
			winners = append(winners, fmt.Sprint("a", i))
		} else {
			require.ErrorIs(t, err, structs.ReasonInUse)
		}
	}
	require.Len(t, winners, 1)
	require.Len(t, c.mounted(winners[0]), 1)
}

func TestForwardedResultIsWhole(t *testing.T) {
	_, follower, _ := newSite(t).trio(steady)
	follower.apply(place("a1", "n1"))
	follower.mounted("a1")
	asOf := follower.read().Index()
	result, err := follower.Apply(bounded(t), structs.Sync{AsOf: asOf, Nodes: []structs.Node{{ID: "n2"}}})
	require.NoError(t, err)
	require.Equal(t, structs.Result{Index: asOf + 1, KeptNodes: []string{"n1"}}, result)
}

func TestWriteWaitsOutAnElection(t *testing.T) {
	site := newSite(t)
	old, b, c := site.trio()
	b.apply(place("a1", "n1"))
	b.mounted("a1")
	site.kill(old)

	b.apply(structs.DeleteAllocation{ID: "a1"})
	c.awaitFree() // so the watcher has moved too
	require.Empty(t, site.storage.Attached(disk))
	requireAgreement(t, b, c)
}

// A deposed leader's state would refuse the one write and find nothing to do in
// the other. Both answers would be wrong.
func TestDeposedLeaderDecidesNothing(t *testing.T) {
	site := newSite(t)
	old, b, _ := site.trio()
	old.apply(structs.Pause(db))
	site.isolate(old)
	for _, command := range []structs.Command{place("a1", "n1"), structs.Pause(db)} {
		require.ErrorIs(t, errorOf(old.Apply(briefly(t), command)), context.DeadlineExceeded)
	}
	require.ErrorIs(t, errorOf(old.Read(briefly(t), volclaim.ReadOptions{})), context.DeadlineExceeded)

	b.apply(structs.Resume(db))
	write := background(func() error { return errorOf(old.try(place("a1", "n1"))) })
	site.heal()
	require.NoError(t, receive(t, write))
	require.Len(t, old.mounted("a1"), 1)
}

func TestWriteThatOutlastsItsContextIsUnknown(t *testing.T) {
	for _, forwarded := range []bool{false, true} {
		hook, tamper := tampering()
		leader, s, _ := newSite(t).trio(hook, steady)
		if !forwarded {
			s = leader
		}
		ctx, cancel := context.WithCancel(t.Context())
		release := make(chan struct{})
		tamper(func(*raft.Log) error {
			cancel()
			<-release
			return nil
		})
		_, err := s.Apply(ctx, volume("logs"))
		close(release)
		require.ErrorIs(t, err, volclaim.ErrUnknownOutcome)
		require.ErrorIs(t, err, context.Canceled)

		s.apply(volume("logs"))
		require.True(t, has(s.read(), "logs"))

		_, err = s.Apply(ctx, volume("never"))
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, "it ended before the write began")
		require.False(t, has(s.read(), "never"))
	}
}

func TestDecisionsAreDated(t *testing.T) {
	site := newSite(t)
	s := site.open()
	s.apply(world()...)
	looked := s.apply(structs.UpsertNode{ID: "n1", Down: true})
	s.apply(structs.UpsertNode{ID: "n1"}, place("a1", "n1"))
	s.mounted("a1")
	s.apply(structs.UpsertNode{ID: "n1", Down: true})

	decision := structs.Decision{By: "ops", Why: "it is off", AsOf: looked}
	require.ErrorIs(t, errorOf(s.try(structs.FenceNode{ID: "n1", Decision: decision})), structs.ReasonStale)

	site.storage.NodeFenced("n1")
	decision.AsOf = 0
	commands := []structs.Command{
		structs.ForceRelease{Volume: db, Decision: decision},
		structs.FenceNode{ID: "n1", Decision: decision},
		structs.Deregister{Volume: db, Force: &decision},
	}
	s.apply(commands...)
	require.Zero(t, decision.AsOf, "the caller's commands are left alone")
	require.Zero(t, commands[1].(structs.FenceNode).Decision.AsOf)

	var actions []string
	for _, a := range s.read().ForcedActions() {
		actions = append(actions, string(a.Action)+" by "+a.By+": "+a.Why)
	}
	require.Equal(t, []string{
		"force-release by ops: it is off", "fence by ops: it is off", "force-deregister by ops: it is off",
	}, actions)
	s.awaitFree()
}
