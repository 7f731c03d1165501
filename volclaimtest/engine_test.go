package volclaimtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

// move is code as a host would ship it.
func move(ctx context.Context, engine *volclaim.Engine) ([]structs.Mount, error) {
	ended := structs.UpsertAllocation{ID: "a1", Node: "n1", Status: structs.AllocationComplete}
	plan := structs.Plan{Place: []structs.Placement{volclaimtest.Placement("a2", "n2", "db")}}
	if _, err := engine.Apply(ctx, ended, plan); err != nil {
		return nil, err
	}
	return engine.WaitMounted(ctx, volclaim.MountQuery{Allocation: "a2"})
}

func withMounted(t *testing.T, statements string) *volclaimtest.Cluster {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play(mounted + statements)
	return c
}

func TestAWaitMovesTheClockAsFarAsItMust(t *testing.T) {
	c := withMounted(t, "fail detach how=slow:90s")
	began := c.Now()
	mounts, err := move(t.Context(), c.Engine())
	require.NoError(t, err)
	assert.Len(t, mounts, 1)
	assert.Equal(t, 90*time.Second, c.Now().Sub(began))
	c.ExpectAttached("db", "n2")

	snap, err := c.Engine().Read(t.Context(), volclaim.ReadOptions{})
	require.NoError(t, err)
	assert.Equal(t, c.Now(), snap.Time())
	_, err = c.Engine().Apply(t.Context(), structs.Deregister{Volume: structs.VolumeKey{ID: "db"}})
	assert.ErrorIs(t, err, structs.ReasonInUse)
}

func TestADeadlineCountsInFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // so that a loaded machine cannot use up real seconds
		c := withMounted(t, "fail detach")
		began := c.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		for range 2 { // the second call has no time left
			_, err := move(ctx, c.Engine())
			require.ErrorIs(t, err, context.DeadlineExceeded)
			var failure *structs.NotMountedError
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, structs.ObstacleCallFailing, failure.Claim.Blocker.Root().Obstacle)
			assert.Equal(t, time.Hour, c.Now().Sub(began))
		}

		err := c.Engine().WaitFree(t.Context(), volclaim.FreeQuery{Volume: structs.VolumeKey{ID: "db"}})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 25*time.Hour, c.Now().Sub(began))
	})
}

func TestEventsComeAtFakeTimes(t *testing.T) {
	c := withMounted(t, "fail detach how=slow:1m")
	began, after := c.Now(), c.Snapshot().Index()
	c.EndAllocation("a1")
	for _, want := range []time.Duration{0, time.Minute} {
		events, err := c.Engine().Events(t.Context(), volclaim.EventQuery{After: after})
		require.NoError(t, err)
		require.Len(t, events, 1)
		assert.Equal(t, want, events[0].At.Sub(began))
		after = events[0].Index
	}
}

func TestCodeInTheBackgroundLeavesTheClockToTheTest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := withMounted(t, "")
		began, ctx, engine := c.Now(), c.Background(), c.Engine()
		moved, followed := make(chan error, 1), make(chan error, 1)
		go func() {
			_, err := move(ctx, engine)
			moved <- err
			_, err = engine.Events(ctx, volclaim.EventQuery{After: 1 << 40}) // until the test ends
			followed <- err
		}()
		synctest.Wait()
		c.ExpectClaim("a2", "db", structs.ClaimWaiting)
		c.Run()
		require.NoError(t, <-moved)
		synctest.Wait()
		assert.Empty(t, followed)
		assert.Equal(t, began, c.Now())
	})
}

func TestTheEngineOutlastsItsLeaders(t *testing.T) {
	c := withMounted(t, "")
	for _, replace := range []func(){c.Failover, c.Restart} {
		leadership, err := c.Engine().WaitLeading(t.Context())
		require.NoError(t, err)
		require.NoError(t, leadership.Verify(t.Context()))
		replace()
		require.Error(t, leadership.Context().Err())
	}
	_, err := move(t.Context(), c.Engine())
	require.NoError(t, err)
}

func TestAPromiseBrokenWithinAWaitFailsTheTest(t *testing.T) {
	cfg := volclaimtest.Config{Wrap: func(d volclaimtest.Drivers) volclaimtest.Drivers {
		d.NodeDriver = forgetful{d.NodeDriver}
		return d
	}}
	failure := failureOf(cfg, func(c cluster) { _, _ = move(t.Context(), c.Engine()) })
	assert.Contains(t, failure, "a promise was broken")
}
