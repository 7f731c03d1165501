package explain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

const mounted = "place a1 node=n1 volumes=db\nrun\n"

func cluster(t *testing.T, statements string) *volclaimtest.Cluster {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\nnode n2\nvolume db\n" + statements)
	return c
}

func blockerOf(c *volclaimtest.Cluster, allocation string, later time.Duration) *structs.Blocker {
	t := tables.Of(c.Snapshot())
	return explain.Viewer{T: t, Now: tables.At(c.Now().Add(later))}.Claim(t.ClaimsOfAllocation(allocation).First()).Blocker
}

func TestTheChainOfObstaclesAndItsRemedies(t *testing.T) {
	const successor = "\nplace a2 node=n2 volumes=db\nwait 10s"
	for _, tc := range []struct {
		statements string
		root       structs.Obstacle
		says       string
		remedies   []structs.Action
	}{
		{mounted + "stop a1", structs.ObstacleClaim, "told to stop 10s ago", nil},
		{mounted + "node-down n1\nlose a1", structs.ObstacleNodeDown, "down for 10s", []structs.Action{structs.ActionFence, structs.ActionForceRelease}},
		{
			mounted + "node-replace n1 external-id=x\nlose a1", structs.ObstacleMachineReplaced, `is now machine "x"`,
			[]structs.Action{structs.ActionFenceMachine, structs.ActionForceRelease, structs.ActionTerminateMachine},
		},
		{
			mounted + "plugin-down ebs node=n1\nexit a1", structs.ObstaclePluginUnhealthy, "The unmount needs",
			[]structs.Action{structs.ActionForceRelease, structs.ActionForceReleaseDetached},
		},
		{mounted + "fail detach\nexit a1", structs.ObstacleCallFailing, "has failed 4 times", []structs.Action{structs.ActionForceReleaseDetached}},
		{mounted + "fail unstage how=hang\nexit a1", structs.ObstacleCallPending, "The unstage for node \"n1\" has been under way for 10s", nil},
		{"fail attach times=1 how=late:1m\n" + mounted + "gc a1", structs.ObstacleSettling, "for 2m50s more", nil},
		{"maintenance on", structs.ObstacleMaintenance, "in maintenance for 10s", []structs.Action{structs.ActionEndMaintenance}},
		{"storage-attach db node=n1\nwait 25m", structs.ObstacleStrayAttachment, `machine "n1"`, []structs.Action{structs.ActionDetachStray}},
		{"deregister db\nfail create how=denied\ncreate db", structs.ObstacleCallFailing, "correct the request", nil},
	} {
		t.Run(string(tc.root), func(t *testing.T) {
			root := blockerOf(cluster(t, tc.statements+successor), "a2", 0).Root()
			require.NotNil(t, root)
			assert.Equal(t, tc.root, root.Obstacle)
			assert.Contains(t, root.String(), tc.says)
			var actions []structs.Action
			for _, r := range root.Remedies {
				actions = append(actions, r.Action)
			}
			require.Equal(t, tc.remedies, actions)

			for _, remedy := range root.Remedies {
				c := cluster(t, tc.statements+successor)
				command, err := remedy.Command(structs.Decision{})
				require.NoError(t, err)
				_, err = c.Apply(command)
				require.NoError(t, err)
				c.Play("wait 1s\nexpect claim a2 db mounted")
			}
		})
	}
}

func TestAClaimOnItsWayHasABlockerAfterAFewSeconds(t *testing.T) {
	c := cluster(t, "place a1 node=n1 volumes=db")
	assert.Nil(t, blockerOf(c, "a1", time.Second))
	b := blockerOf(c, "a1", 3*time.Second)
	require.NotNil(t, b)
	assert.Equal(t, structs.ObstacleCallPending, b.Obstacle)
	assert.Equal(t, structs.CallAttach, b.Call)
	assert.Equal(t, c.Now(), b.Since)
}

func TestAPluginsOwnProblemIsShown(t *testing.T) {
	c := cluster(t, "place a1 node=n1 volumes=db")
	_, err := c.Apply(structs.UpsertController{Plugin: "ebs", ID: "controller", Problem: "token\nexpired"})
	require.NoError(t, err)
	assert.Contains(t, blockerOf(c, "a1", 0).Message, `"token\nexpired"`)

	c = cluster(t, mounted+"exit a1")
	_, err = c.Apply(structs.UpsertNodePlugin{Plugin: "ebs", Node: "n1", ExternalNodeID: "n1", Problem: "no socket"})
	require.NoError(t, err)
	assert.Contains(t, blockerOf(c, "a1", 0).Message, `"no socket"`)
}

func TestAStateWithNoPresentTimeSaysWhichItCountsTo(t *testing.T) {
	c := cluster(t, mounted+"node-down n1\nlose a1")
	view, _ := c.Snapshot().At(time.Time{}).Volume(structs.VolumeKey{ID: "db"})
	assert.Contains(t, view.String(), "down for 0s as of the last entry, at 2030-01-01T00:00:00Z")
}

func TestAFullNodeBlamesOnlyWhatWouldFreeASlot(t *testing.T) {
	const full = "volume log\nvolume new\nnode n1 max-volumes=2\n" + mounted + "place b1 node=n1 volumes=log\nrun\nplace a2 node=n1 volumes=new replaces=a1\n"
	assert.Equal(t, "a1", blockerOf(cluster(t, full), "a2", 0).Claim.Allocation)

	lowered := blockerOf(cluster(t, full+"node n1 max-volumes=1"), "a2", 0)
	assert.Zero(t, lowered.Claim)
	assert.Contains(t, lowered.String(), "go on using 1. End an allocation that uses one, or raise the limit.")
}
