package volclaim_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestReadsSeeAcknowledgedWrites(t *testing.T) {
	a, b, c := newSite(t).trio()
	servers := []*server{a, b, c}
	for i := range 12 {
		id := fmt.Sprint("v", i)
		index := servers[i%3].apply(volume(id))
		require.True(t, has(servers[(i+1)%3].read(), id))
		require.True(t, has(servers[(i+2)%3].read(volclaim.ReadOptions{Local: true, MinIndex: index}), id))
	}
}

func TestOnlyLocalReadsWorkWithoutALeader(t *testing.T) {
	site := newSite(t)
	leader, follower, _ := site.trio()
	follower.read()
	site.isolate(follower)
	next := volclaim.ReadOptions{Local: true, MinIndex: leader.apply(volume("logs"))}

	require.True(t, has(follower.read(local), "db"))
	require.False(t, has(follower.read(local), "logs"))
	for _, options := range []volclaim.ReadOptions{{}, next} {
		require.ErrorIs(t, errorOf(follower.Read(briefly(t), options)), context.DeadlineExceeded)
	}
	site.heal()
	require.True(t, has(follower.read(next), "logs"))
}

// Once one reader has seen a write, every later one must, even if the leader's
// FSM is slower than a follower's.
func TestReadsNeverGoBack(t *testing.T) {
	leader, follower, _ := newSite(t).trio(steady)
	stalled, resume := make(chan struct{}), make(chan struct{})
	stall, release := sync.OnceFunc(func() { close(stalled) }), sync.OnceFunc(func() { close(resume) })
	defer tables.Of(leader.read()).Notifier.Listen(func(tables.Wake) { stall(); <-resume })()
	defer release()

	impatient, giveUp := context.WithCancel(t.Context())
	first := background(func() error { return errorOf(leader.Apply(impatient, volume("first"))) })
	receive(t, stalled)
	giveUp() // which lets the next entry leave
	require.ErrorIs(t, receive(t, first), volclaim.ErrUnknownOutcome)
	second := background(func() error { return errorOf(leader.Apply(t.Context(), volume("second"))) })
	eventually(t, "the follower has it", func() bool { return has(follower.read(local), "second") })
	require.False(t, has(leader.read(local), "second"))

	require.ErrorIs(t, errorOf(leader.Read(briefly(t), volclaim.ReadOptions{})), context.DeadlineExceeded)
	require.ErrorIs(t, errorOf(leader.Apply(briefly(t), structs.Pause{ID: "second"})), context.DeadlineExceeded)
	release()
	require.True(t, has(leader.read(), "second"))
	require.NoError(t, receive(t, second))
}

// awaitBlocker returns the blocker of an allocation's claim, once it has that obstacle.
func awaitBlocker(e shorthands, obstacle structs.Obstacle) (blocker *structs.Blocker) {
	e.t.Helper()
	_, err := e.engine.Wait(bounded(e.t), func(snap *state.Snapshot) bool {
		page, err := snap.Claims(state.ClaimQuery{Allocation: "a1"})
		require.NoError(e.t, err)
		blocker = page.Items[0].Blocker
		return blocker != nil && blocker.Obstacle == obstacle
	})
	require.NoError(e.t, err)
	return blocker
}

func notMounted(t *testing.T, err error) *structs.NotMountedError {
	t.Helper()
	var failure *structs.NotMountedError
	require.ErrorAs(t, err, &failure)
	return failure
}

// behindDeadNode leaves a2 waiting for the claim of a1, whose node is down.
func behindDeadNode(site *site) *server {
	s := site.open()
	s.apply(append(world(), place("a1", "n1"))...)
	s.mounted("a1")
	site.storage.NodeDown("n1")
	s.apply(structs.UpsertNode{ID: "n1", Down: true}, structs.DeleteAllocation{ID: "a1"}, place("a2", "n2"))
	return s
}

func TestWaitsCarryTheObstacle(t *testing.T) {
	site := newSite(t)
	s := behindDeadNode(site)
	query := volclaim.MountQuery{Allocation: "a2", ReadOptions: local}
	patient := background(func() error { return errorOf(s.WaitMounted(t.Context(), query)) })

	failure := notMounted(t, errorOf(s.WaitMounted(briefly(t), query)))
	require.ErrorIs(t, failure, context.DeadlineExceeded)
	require.Equal(t, structs.ClaimWaiting, failure.Claim.State)
	require.Equal(t, structs.ObstacleClaim, failure.Claim.Blocker.Obstacle)
	require.Equal(t, structs.ObstacleNodeDown, failure.Claim.Blocker.Root().Obstacle)

	err := s.WaitFree(briefly(t), volclaim.FreeQuery{Volume: structs.VolumeKey{ID: "db"}, ReadOptions: local})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "node-down")

	s.apply(structs.SetPolicy{FenceAfter: 10 * time.Millisecond}) // so the fencer is called
	require.NoError(t, receive(t, patient))
	require.Equal(t, []string{"i-n2"}, site.storage.Attached(disk))
}

func TestWaitMountedEndsWhenWaitingCannotHelp(t *testing.T) {
	for cause, command := range map[string]structs.Command{
		"unknown":         structs.DeleteAllocation{ID: "a2"},
		"ended as failed": structs.UpsertAllocation{ID: "a2", Node: "n2", Status: structs.AllocationFailed},
		"told to stop":    structs.Plan{Stop: []string{"a2"}},
		"lost volume":     structs.DeleteNode{ID: "n2"},
	} {
		s := behindDeadNode(newSite(t))
		done := background(func() error { return errorOf(s.WaitMounted(t.Context(), volclaim.MountQuery{Allocation: "a2"})) })
		s.apply(command)
		failure := notMounted(t, receive(t, done))
		require.Contains(t, failure.Cause, cause)
		require.Nil(t, failure.Claim)
		require.NoError(t, failure.Err)
	}
}

func TestWaitMountedWantsAllVolumes(t *testing.T) {
	site := newSite(t)
	s := site.open()
	logs := structs.VolumeKey{Namespace: "default", ID: "logs"}
	site.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallMount, Volume: logs}})
	plan := place("a1", "n1")
	plan.Place[0].Volumes = []structs.VolumeRequest{{ID: "logs", ReadOnly: true}, {ID: "db"}}
	s.apply(append(world(), volume("logs"), plan, structs.UpsertAllocation{ID: "bare", Node: "n1"})...)
	require.Empty(t, s.mounted("bare"))

	eventually(t, "the failing mount is named", func() bool {
		c := notMounted(t, errorOf(s.WaitMounted(briefly(t), volclaim.MountQuery{Allocation: "a1", ReadOptions: local}))).Claim
		return c.Volume == logs && c.Blocker != nil && c.Blocker.Obstacle == structs.ObstacleCallFailing
	})
	site.storage.Heal()
	mounts := s.mounted("a1")
	require.Len(t, mounts, 2)
	require.Equal(t, []string{mounts[0].Path}, site.storage.Mounts(disk))
	require.Equal(t, logs, mounts[1].Claim.Volume)
	require.True(t, mounts[1].ReadOnly)
}

func TestAgentReportsItsOwnUnmount(t *testing.T) {
	site := newSite(t)
	s := site.open()
	s.apply(append(world(), place("a1", "n1"))...)
	m := s.mounted("a1")[0]
	site.storage.GiveUp(disk, m.Path, true)
	s.apply(structs.Unpublish{Claim: m.Claim, Unmounted: true})
	s.awaitFree()
	require.Zero(t, site.storage.Calls(storagesim.Tally{Call: structs.CallUnmount}))
	require.Empty(t, site.storage.Attached(disk))
}

// A claim grows older while nothing is written, so a read must speak from now.
func TestStuckClaimsAgeWithoutEntries(t *testing.T) {
	s := behindDeadNode(newSite(t))
	eventually(t, "both claims are stuck", func() bool {
		page, err := s.read().Claims(state.ClaimQuery{StuckFor: 50 * time.Millisecond})
		return err == nil && len(page.Items) == 2
	})
	require.Equal(t, []string{"ebs"}, s.read().PluginsNeeded("n1"))
}

func TestBlockingQuery(t *testing.T) {
	s := newSite(t).open()
	s.apply(world()...)
	next := volclaim.ReadOptions{Local: true, MinIndex: s.read().Index() + 1}
	require.ErrorIs(t, errorOf(s.Read(briefly(t), next)), context.DeadlineExceeded)
	var snap *state.Snapshot
	done := background(func() (err error) {
		snap, err = s.Read(t.Context(), next)
		return err
	})
	s.apply(volume("logs"))
	require.NoError(t, receive(t, done))
	require.True(t, has(snap, "logs"))
}

func TestEventsResumeOnAnyServer(t *testing.T) {
	a, b, c := newSite(t).trio(steady)
	after := a.read().Index()
	life := background(func() error {
		_, placed := a.try(place("a1", "n1"))
		_, mounted := a.WaitMounted(t.Context(), volclaim.MountQuery{Allocation: "a1"})
		_, ended := a.try(structs.DeleteAllocation{ID: "a1"})
		return errors.Join(placed, mounted, ended)
	})

	var states []structs.ClaimState
	for turn := 0; len(states) == 0 || states[len(states)-1] != structs.ClaimGone; turn++ {
		events, err := []*server{a, b, c}[turn%3].Events(bounded(t), volclaim.EventQuery{After: after})
		require.NoError(t, err)
		require.Greater(t, events[0].Index, after)
		for _, event := range events {
			require.Equal(t, db, event.Claim.Claim.Volume)
			states, after = append(states, event.Claim.State), event.Index
		}
	}
	require.NoError(t, receive(t, life))
	require.Equal(t, []structs.ClaimState{
		structs.ClaimStarting, structs.ClaimMounted, structs.ClaimPast, structs.ClaimGone,
	}, states)
}

func TestCloseWakesThoseWhoWatchASnapshot(t *testing.T) {
	s, err := volclaim.Open(volclaim.ServerConfig{Dir: t.TempDir()})
	require.NoError(t, err)
	snap, err := s.Read(bounded(t), volclaim.ReadOptions{})
	require.NoError(t, err)
	before := snap.Changed(t.Context(), structs.VolumeKey{ID: "db"})
	require.NoError(t, s.Close())
	receive(t, before)
	receive(t, snap.Changed(t.Context(), structs.VolumeKey{ID: "logs"}))
}
