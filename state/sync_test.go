package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func nodes(t *testing.T, snap *state.Snapshot) []string {
	return pages(t, func(n structs.NodeView) string { return n.ID + " " + string(n.Status) }, snap.Nodes)
}

func TestSyncRepairsDrift(t *testing.T) {
	c := mounted(t, "")
	result := apply(t, c, structs.Sync{
		AsOf: c.Snapshot().Index(), Nodes: []structs.Node{{ID: "n3"}}, Allocations: []structs.Allocation{{ID: "a3", Node: "n3"}},
	})
	assert.Equal(t, []string{"n1"}, result.KeptNodes)
	assert.Equal(t, []string{"n1 down", "n3 ready"}, nodes(t, c.Snapshot()))
	_, ok := c.Snapshot().Allocation("a3")
	assert.True(t, ok)
	c.Run()
	c.ExpectBlocked("a1", "db", structs.ObstacleNodeDown)
}

func TestStaleSyncTouchesNothingNewer(t *testing.T) {
	c := mounted(t, "node gone\nvolume log\nplace old node=n1 volumes=log")
	a1, _ := c.Snapshot().Allocation("a1")
	old, _ := c.Snapshot().Allocation("old")
	stale := structs.Sync{
		AsOf: c.Snapshot().Index(), Nodes: []structs.Node{{ID: "n1"}, {ID: "n2"}, {ID: "gone"}}, Allocations: []structs.Allocation{a1.Allocation, old.Allocation},
	}
	c.Play("node n3\nnode-fence n2\nnode-gc gone\ngc old\nplace a2 node=n3 volumes=db replaces=a1\nexit a1")
	apply(t, c, stale)
	assert.Equal(t, []string{"n1 ready", "n2 fenced", "n3 ready"}, nodes(t, c.Snapshot()))
	_, revived := c.Snapshot().Allocation("old")
	assert.False(t, revived)
	c.Play("run\nexpect claim a2 db mounted")

	stale.AsOf--
	_, err := c.Apply(stale)
	require.ErrorIs(t, err, structs.ReasonStale)
	_, err = c.Apply(structs.Sync{AsOf: 1 << 40})
	assert.ErrorIs(t, err, structs.ReasonInvalid)
}

func TestSyncTellsAReusedIDFromAForgottenStop(t *testing.T) {
	c := mounted(t, "stop a1")
	sync := structs.Sync{
		AsOf: c.Snapshot().Index(), Nodes: []structs.Node{{ID: "n1"}, {ID: "n2"}},
		Allocations: []structs.Allocation{{ID: "a1", Node: "n1", Status: structs.AllocationRunning}},
	}
	apply(t, c, sync)
	a, _ := c.Snapshot().Allocation("a1")
	assert.True(t, a.Stop)
	c.ExpectClaim("a1", "db", structs.ClaimMounted)

	sync.AsOf, sync.Allocations[0].Node = c.Snapshot().Index(), "n2"
	apply(t, c, sync)
	c.ExpectClaim("a1", "db", structs.ClaimPast)
}

func TestAdopt(t *testing.T) {
	c := mounted(t, "node bare plugins=none\nvolume share modes=multi-node-multi-writer")
	adopt := func(allocation, target, staging, machine string) error {
		_, err := c.Apply(structs.UpsertAllocation{ID: allocation, Node: "bare"}, structs.Adopt{
			Allocation: allocation, Volume: structs.VolumeRequest{ID: "share"}, TargetPath: target, StagingPath: staging, ExternalNodeID: machine,
		})
		return err
	}
	require.ErrorIs(t, adopt("x", "/x", "/stage", ""), structs.ReasonPluginMissing)
	require.ErrorIs(t, adopt("x", "/x", "", "i-1"), structs.ReasonInvalid)
	require.NoError(t, adopt("x", "/x", "/stage", "i-1"))
	require.NoError(t, adopt("x", "/x", "/stage", "i-1"), "it is safe to repeat")
	require.ErrorIs(t, adopt("x", "/other", "/stage", ""), structs.ReasonInUse)
	require.ErrorIs(t, adopt("y", "/x", "/stage", ""), structs.ReasonInUse)
	require.ErrorIs(t, adopt("y", "/y", "/elsewhere", ""), structs.ReasonInUse)
	require.NoError(t, adopt("y", "/y", "/stage", ""))

	mounts, err := c.Snapshot().Mounts("y")
	require.NoError(t, err)
	assert.Equal(t, "/y", mounts[0].Path)
	c.Play("exit x\nexit y\nplugin-up ebs node=bare\nrun\nexpect attached share none\nexpect settled")
}
