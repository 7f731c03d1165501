package state_test

import (
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func claimOf(t *testing.T, c *volclaimtest.Cluster, allocation string) structs.ClaimView {
	t.Helper()
	page, err := c.Snapshot().Claims(state.ClaimQuery{Allocation: allocation})
	require.NoError(t, err)
	require.Len(t, page.Items, 1)
	return page.Items[0]
}

func owned(allocation, node string, owner *structs.Owner) structs.Plan {
	p := volclaimtest.Placement(allocation, node, "db")
	p.Volumes[0].Owner = owner
	return structs.Plan{Place: []structs.Placement{p}}
}

// withOwners returns a cluster where db is free, and only n2 knows of owners.
func withOwners(t *testing.T) *volclaimtest.Cluster {
	c := mounted(t, "node n3\nexit a1\nrun")
	n2, _ := c.Snapshot().Node("n2")
	n2.Plugins[0].Owners = true
	apply(t, c, structs.UpsertNodePlugin(n2.Plugins[0]))
	return c
}

func TestAClaimWithAnOwnerGoesOnlyWhereItIsKeptToThem(t *testing.T) {
	c, root := withOwners(t), &structs.Owner{}
	_, err := c.Apply(owned("a2", "n1", root))
	require.ErrorIs(t, err, structs.ReasonCapabilityUnsupported)
	verdicts, err := scheduler.NewPlanner(c.Snapshot()).Rank(owned("a2", "", root).Place[0])
	require.NoError(t, err)
	assert.Equal(t, "n2", verdicts[0].Node)
	assert.Equal(t, []scheduler.Fit{scheduler.Ready, scheduler.Infeasible}, []scheduler.Fit{verdicts[0].Fit, verdicts[1].Fit})

	apply(t, c, owned("a2", "n2", root))
	c.Run()
	claim := claimOf(t, c, "a2")
	assert.Equal(t, root, claim.Owner)
	assert.Equal(t, structs.DefaultMountRoot+"/mount", path.Dir(path.Dir(claim.TargetPath)), "its parent directory is its own")
	apply(t, c, owned("a2", "n2", &structs.Owner{}))
	_, err = c.Apply(owned("a2", "n2", nil))
	assert.ErrorIs(t, err, structs.ReasonModeConflict)
}

func TestOnlyASuccessorWithTheSameOwnerTakesTheStageOver(t *testing.T) {
	first := structs.Owner{UID: 7, GID: 7}
	for next, stages := range map[structs.Owner]string{first: "0", {UID: 7, GID: 8}: "1"} {
		c := withOwners(t)
		apply(t, c, owned("a2", "n2", &first))
		c.Play("run\nmark\nstop a2")
		apply(t, c, owned("a3", "n2", &next))
		c.Play("exit a2\nrun\nexpect claim a3 db mounted\nexpect calls stage count=" + stages)
	}
}

func TestAMountsProblemIsShownAndNotInherited(t *testing.T) {
	c := mounted(t, "")
	claim := claimOf(t, c, "a1")
	report := structs.SetMountProblem{Claim: claim.ClaimKey, TargetPath: claim.TargetPath, Problem: "it has turned read-only"}
	assert.True(t, apply(t, c, structs.SetMountProblem{Claim: claim.ClaimKey, TargetPath: "/earlier", Problem: "late"}).Unchanged)
	apply(t, c, report)
	assert.True(t, apply(t, c, report).Unchanged)
	c.Wait(time.Minute)

	stuck, err := c.Snapshot().Claims(state.ClaimQuery{StuckFor: time.Minute})
	require.NoError(t, err)
	require.Len(t, stuck.Items, 1)
	assert.Equal(t, structs.ClaimMounted, stuck.Items[0].State)
	assert.Equal(t, structs.ObstacleMountProblem, stuck.Items[0].Blocker.Obstacle)
	assert.Equal(t, report.Problem, stuck.Items[0].Blocker.LastError)

	report.Problem = ""
	apply(t, c, report)
	assert.Nil(t, claimOf(t, c, "a1").Blocker)
	c.Play("mark\nplace a2 node=n1 volumes=db replaces=a1\nexit a1\nrun\nexpect claim a2 db mounted\nexpect calls stage count=1")
}

func TestAWriterIsAdoptedOverAReadersAttachment(t *testing.T) {
	c := mounted(t, "")
	plugin, _ := c.Snapshot().Plugin("ebs")
	plugin.Plugin.ReadOnlyAttach = true
	apply(t, c, structs.UpsertPlugin(plugin.Plugin))
	c.Play("volume docs modes=ROX,RWOP\nplace reader node=n2 volumes=docs\nrun\nmaintenance on\nexit reader")
	key := tables.Of(c.Snapshot()).ClaimsOfAllocation("reader").First().Site
	site := tables.Of(c.Snapshot()).Site(key)
	require.True(t, site.ReadOnly)

	writer := structs.Capability{Mode: structs.SingleNodeSingleWriter}
	after, err := c.Snapshot().Try(structs.UpsertAllocation{ID: "writer", Node: "n2"}, structs.Adopt{
		Allocation: "writer", Volume: structs.VolumeRequest{ID: "docs", Capability: writer}, TargetPath: "/mnt/docs", StagingPath: site.StagingPath,
	})
	require.NoError(t, err)
	require.NoError(t, after.Verify())
	site = tables.Of(after).Site(key)
	assert.Equal(t, writer, site.Capability)
	assert.False(t, site.ReadOnly, "or a repeated attach would make it so")
}
