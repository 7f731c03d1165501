package scheduler_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func cluster(t *testing.T, more string) *volclaimtest.Cluster {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\nnode n2 max-volumes=1\nnode n3\nvolume db\nvolume log\n" + more)
	return c
}

func rank(t *testing.T, p *scheduler.Planner, volumes ...string) (order []string) {
	verdicts, err := p.Rank(volclaimtest.Placement("", "", volumes...))
	require.NoError(t, err)
	for _, v := range verdicts {
		order = append(order, v.Node+" "+string(v.Fit))
	}
	return order
}

func TestRankPrefersTheNodeThatHasTheAttachment(t *testing.T) {
	c := cluster(t, "place a1 node=n3 volumes=db\nrun\nnode-drain n1")
	p := scheduler.NewPlanner(c.Snapshot())
	assert.Equal(t, []string{"n1 infeasible", "n2 infeasible", "n3 infeasible"}, rank(t, p, "db"))
	require.NoError(t, p.Stop("a1"))
	assert.Equal(t, []string{"n3 waiting", "n2 waiting", "n1 infeasible"}, rank(t, p, "db"))

	c.Play("node n1\nplace a2 node=n2 volumes=log\nrun\nexit a2\nvolume free")
	assert.Equal(t, []string{"n1 ready", "n3 ready", "n2 waiting"}, rank(t, scheduler.NewPlanner(c.Snapshot()), "free"))
}

func TestRankOfAVolumeOnManyNodes(t *testing.T) {
	c := cluster(t, "volume share modes=multi-node-multi-writer")
	for i := range 40 {
		c.Play(fmt.Sprintf("node x%d\nplace a%[1]d node=x%[1]d volumes=share", i))
	}
	order := rank(t, scheduler.NewPlanner(c.Snapshot()), "share")
	assert.Equal(t, []string{"x9 ready", "n1 ready", "n2 ready", "n3 ready"}, order[39:])
}

func TestEarlierPlacementsCount(t *testing.T) {
	c := cluster(t, "")
	p := scheduler.NewPlanner(c.Snapshot())
	require.NoError(t, p.Place(volclaimtest.Placement("a1", "n2", "db")))
	require.ErrorIs(t, p.Place(volclaimtest.Placement("a2", "n1", "db")), structs.ReasonInUse)
	require.ErrorIs(t, p.Place(volclaimtest.Placement("a2", "n2", "log")), structs.ReasonVolumeLimit)
	require.ErrorIs(t, p.Place(volclaimtest.Placement("a1", "n2")), structs.ReasonInvalid, "the plan would name it twice")
	require.ErrorIs(t, p.Stop("a1"), structs.ReasonInvalid)
	require.NoError(t, p.Place(volclaimtest.Placement("a2", "n1", "log")))
	_, committed := c.Snapshot().Allocation("a1")
	require.False(t, committed)

	_, err := c.Apply(p.Plan())
	require.NoError(t, err)
	c.Play("run\nexpect attached db n2\nexpect attached log n1")
}

func TestWaitingVerdictGivesTheRootObstacle(t *testing.T) {
	c := cluster(t, "place a1 node=n1 volumes=db\nrun\nexit a1")
	check := func() scheduler.Verdict {
		v, err := scheduler.NewPlanner(c.Snapshot()).Check(volclaimtest.Placement("", "n3", "log", "db"))
		require.NoError(t, err)
		require.Nil(t, v.Refusal())
		return v
	}
	assert.Equal(t, structs.ObstacleClaim, check().Blocker().Root().Obstacle)
	c.Play("node-down n1\nwait 48h")
	assert.Equal(t, structs.ObstacleNodeDown, check().Blocker().Root().Obstacle)
	assert.Regexp(t, `Volume "default/db" is not free yet.*down for 48h`, check().String())
}

func TestChangedFiresWhenAVerdictMayDiffer(t *testing.T) {
	for change, want := range map[string]bool{
		"volume new[3]": true, "exit a1": true, "node n4": true, "plugin-down ebs": true, "pause db": true,
		"pause log": false, "touch a1": false,
	} {
		c := cluster(t, "place a1 node=n1 volumes=db\nrun")
		placement := volclaimtest.Placement("", "", "db", "new")
		placement.Allocation.Index, placement.Volumes[1].PerAllocation = 3, true
		changed := scheduler.NewPlanner(c.Snapshot()).Changed(t.Context(), placement)
		c.Play(change)
		select {
		case <-changed:
			assert.True(t, want, change)
		default:
			assert.False(t, want, change)
		}
	}
}

func TestRankPassesOverAnAttachmentThatFails(t *testing.T) {
	for _, call := range []string{"attach", "stage", "mount"} {
		c := cluster(t, "fail "+call+" node=n3\nplace a1 node=n3 volumes=db\nrun")
		p := scheduler.NewPlanner(c.Snapshot())
		require.NoError(t, p.Stop("a1"))
		assert.Equal(t, []string{"n1 waiting", "n2 waiting", "n3 waiting"}, rank(t, p, "db"), call)
	}
}

func TestARequestWithNoVolumesNeedsANodeThatIsThere(t *testing.T) {
	p := scheduler.NewPlanner(cluster(t, "node-down n1\nnode-drain n2").Snapshot())
	assert.Equal(t, []string{"n3 ready", "n1 infeasible", "n2 infeasible"}, rank(t, p))
	verdict, err := p.Check(volclaimtest.Placement("", "n1"))
	require.NoError(t, err)
	assert.Equal(t, `infeasible on node "n1" (node-unavailable): node "n1" is down`, verdict.String())
}

func TestARollingUpdateIsAcceptedAsItWasPlanned(t *testing.T) {
	c := cluster(t, "place a1 node=n1 volumes=db\nplace b1 node=n2 volumes=log\nrun")
	p := scheduler.NewPlanner(c.Snapshot())
	require.NoError(t, p.Stop("a1"))
	require.NoError(t, p.Place(volclaimtest.Placement("a2", "n3", "db")))
	require.ErrorIs(t, p.Place(volclaimtest.Placement("b2", "n2", "log")), structs.ReasonInUse)
	require.NoError(t, p.Stop("b1"))
	require.NoError(t, p.Place(volclaimtest.Placement("b2", "n2", "log")))

	_, err := c.Apply(p.Plan())
	require.NoError(t, err)
	c.Play("exit a1\nexit b1\nrun\nexpect claim a2 db mounted\nexpect claim b2 log mounted")
}

func TestAVolumeMadeOnItsFirstClaimIsPinnedByTheFirstPlacement(t *testing.T) {
	c := cluster(t, "node a topology=zone:a\nnode b topology=zone:b\ncreate shared modes=multi-node-multi-writer topology=zone:a topology=zone:b on-first-claim")
	p := scheduler.NewPlanner(c.Snapshot())
	assert.Equal(t, []string{"a waiting", "b waiting", "n1 infeasible"}, rank(t, p, "shared")[:3])
	require.NoError(t, p.Place(volclaimtest.Placement("a1", "b", "shared")))
	require.ErrorIs(t, p.Place(volclaimtest.Placement("a2", "a", "shared")), structs.ReasonTopologyMismatch)
}
