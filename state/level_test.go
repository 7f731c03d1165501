package state_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestRules(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.scenario")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { volclaimtest.RunFile(t, path) })
	}
}

const oneMounted = "plugin ebs\nnode n1\nnode n2\nvolume db\nplace a1 node=n1 volumes=db job=pg\nrun\n"

var dbKey = structs.VolumeKey{Namespace: "default", ID: "db"}

func played(t *testing.T, statements string) *volclaimtest.Cluster {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play(statements)
	return c
}

func applied(t *testing.T, c *volclaimtest.Cluster, commands ...structs.Command) structs.Result {
	t.Helper()
	result, err := c.Apply(commands...)
	require.NoError(t, err)
	return result
}

// atLevel1 returns a function that applies commands to a state of level 1, where no
// watcher runs. The state has a claim of a1 on db.
func atLevel1(t *testing.T) func(...structs.Command) *state.Snapshot {
	machine, index := fsm.New(), uint64(0)
	apply := func(commands ...structs.Command) *state.Snapshot {
		entry, err := fsm.Encode(time.Unix(1e9, 0), commands...)
		require.NoError(t, err)
		index++
		outcomes, err := machine.ApplyAt(index, entry)
		require.NoError(t, err)
		require.NoError(t, outcomes[0].Err())
		snap, err := machine.Store().Snapshot()
		require.NoError(t, err)
		return snap
	}
	apply(structs.UpsertPlugin{ID: "ebs"}, structs.UpsertNode{ID: "n1"},
		structs.UpsertNodePlugin{Plugin: "ebs", Node: "n1", ExternalNodeID: "n1", Healthy: true},
		structs.Register{ID: "db", Plugin: "ebs", ExternalID: "db"},
		structs.Plan{Place: []structs.Placement{volclaimtest.Placement("a1", "n1", "db")}})
	return apply
}

func TestACommandAboveTheLevelSaysHowToRaiseIt(t *testing.T) {
	snap := atLevel1(t)(structs.DeleteAllocation{ID: "a1"})
	drain := structs.DrainNode{ID: "n1", Draining: true}
	_, err := snap.Try(drain)
	assert.ErrorIs(t, err, structs.ReasonFormatLevel)
	assert.ErrorContains(t, err, "apply RaiseFormat{Level: 2}")
	_, err = snap.Try(structs.RaiseFormat{Level: 2}, drain)
	assert.NoError(t, err)
}

func TestLevel2StoresNoSentenceAndFoldsOnlyASCII(t *testing.T) {
	apply := atLevel1(t)
	register := structs.Register{ID: "v", Plugin: "ebs", ExternalID: "v", Topologies: []structs.Topology{{"ZÖNE": "a"}}}
	check := func(snap *state.Snapshot, cause tables.Cause, key string) {
		assert.Equal(t, cause, tables.Of(snap).Claims().First().Cause)
		db, _ := snap.Volume(dbKey)
		assert.Equal(t, "its allocation was deleted", db.PastClaims[0].Cause)
		v, _ := snap.Volume(structs.VolumeKey{ID: "v"})
		assert.Equal(t, []structs.Topology{{key: "a"}}, v.Volume.Topologies)
	}
	check(apply(structs.DeleteAllocation{ID: "a1"}, register), "its allocation was deleted", "zöne")
	check(apply(structs.RaiseFormat{Level: 2}, register), tables.AllocationDeleted, "zÖne")
}

func TestDrainingANodeKeepsItsFence(t *testing.T) {
	c := played(t, oneMounted)
	before := c.Snapshot().Index()
	applied(t, c, structs.FenceNode{ID: "n1"}, structs.DrainNode{ID: "n1", Draining: true})
	n, _ := c.Snapshot().Node("n1")
	assert.Equal(t, structs.NodeFenced, n.Status)

	_, err := c.Apply(structs.SetNodeStatus{ID: "n1", AsOf: before})
	require.ErrorIs(t, err, structs.ReasonStale)
	applied(t, c, structs.SetNodeStatus{ID: "n1", AsOf: c.Snapshot().Index()})
	n, _ = c.Snapshot().Node("n1")
	assert.Equal(t, structs.NodeReady, n.Status)
	assert.True(t, n.Draining)
}

func TestANodeIsArmedForOneBoot(t *testing.T) {
	c := played(t, oneMounted)
	applied(t, c, structs.SetNodeStatus{ID: "n2", BootID: "b1"}, structs.ArmNode{ID: "n2", BootID: "b1", SelfFenceTime: time.Minute})
	n, _ := c.Snapshot().Node("n2")
	assert.Equal(t, time.Minute, n.SelfFenceTime)

	applied(t, c, structs.SetNodeStatus{ID: "n2", BootID: "b2"})
	n, _ = c.Snapshot().Node("n2")
	assert.Zero(t, n.SelfFenceTime)
	_, err := c.Apply(structs.ArmNode{ID: "n2", BootID: "b1", SelfFenceTime: time.Minute})
	assert.ErrorIs(t, err, structs.ReasonStale)
}

func TestANodeOnlyReportKeepsWhatTheControllerSaid(t *testing.T) {
	c := played(t, "plugin ebs stage=no")
	applied(t, c, structs.UpsertPlugin{ID: "ebs", Stage: true, NodeOnly: true})
	p, _ := c.Snapshot().Plugin("ebs")
	assert.True(t, p.Plugin.Attach && p.Plugin.Stage && p.Plugin.Features.Create)
	assert.False(t, p.Plugin.NodeOnly || p.Plugin.Features.NodeExpand)
}

func TestWhatANodeMustStop(t *testing.T) {
	for statements, want := range map[string][]string{
		"node-down n1":                   nil,
		"exit a1":                        nil,
		"unpublish a1 db":                nil,
		"node-down n1\nlose a1":          {"a1"},
		"node-down n1\ngc a1":            {"a1"},
		"node-fence n1\nrun":             {"a1"},
		"node-fence n1\nrun\ngc a1":      {"a1"},
		"node-down n1\nforce-release db": {"a1"},
		"node-fence n1\nrun\nexit a1":    nil,
		"node-fence n1\nnode-gc n1 unconfirmed\nrun\nnode n3 external-id=n1": {"a1"},
	} {
		snap := played(t, oneMounted+statements).Snapshot()
		node := "n1"
		if _, rejoined := snap.Node("n3"); rejoined {
			node = "n3"
		}
		assert.Equal(t, want, snap.MustStop(node), statements)
		assert.Empty(t, snap.MustStop("n2"), statements)
	}
}

func TestAllocationsAreListedByNodeAndJob(t *testing.T) {
	c := played(t, oneMounted)
	applied(t, c, structs.UpsertAllocation{ID: "a2", Node: "n2", Job: "pg"}, structs.UpsertAllocation{ID: "a3", Node: "n1"},
		structs.SetAllocationStatus{ID: "a2", Status: structs.AllocationFailed})
	list := func(q state.AllocationQuery) (ids []string) {
		page, err := c.Snapshot().Allocations(q)
		require.NoError(t, err)
		for _, a := range page.Items {
			ids = append(ids, a.ID+" "+string(a.Status))
		}
		return ids
	}
	assert.Equal(t, []string{"a1 running", "a3 pending"}, list(state.AllocationQuery{Node: "n1"}))
	assert.Equal(t, []string{"a1 running", "a2 failed"}, list(state.AllocationQuery{Job: "pg"}))
	assert.Equal(t, []string{"a2 failed"}, list(state.AllocationQuery{Job: "pg", Node: "n2"}))
}

func TestASyncSkipsOnlyWhatItMustAndSaysSo(t *testing.T) {
	c := played(t, oneMounted)
	sync := structs.Sync{
		AsOf: c.Snapshot().Index(), Nodes: []structs.Node{{ID: "n2"}, {ID: "n3"}},
		Allocations: []structs.Allocation{{ID: "deleted", Node: "n2"}, {ID: "missed", Node: "n2"}},
	}
	applied(t, c, structs.UpsertAllocation{ID: "deleted", Node: "n2"}, structs.DeleteAllocation{ID: "deleted"}, structs.DeleteNode{ID: "n2"})
	for _, repeat := range []bool{false, true} {
		result := applied(t, c, sync)
		assert.Equal(t, structs.Result{
			Index: result.Index, KeptNodes: []string{"n1"}, SkippedNodes: []string{"n2"}, SkippedAllocations: []string{"deleted"}, Unchanged: repeat,
		}, result)
	}
	_, created := c.Snapshot().Allocation("missed")
	assert.True(t, created)
	_, created = c.Snapshot().Node("n3")
	assert.True(t, created)
}

func TestASyncAfterTooManyDeletionsCreatesNothing(t *testing.T) {
	c := played(t, oneMounted)
	sync := structs.Sync{AsOf: c.Snapshot().Index(), Allocations: []structs.Allocation{{ID: "x0", Node: "n2"}}}
	var deletions []structs.Command
	for i := range 5000 {
		deletions = append(deletions, structs.DeleteAllocation{ID: fmt.Sprint("x", i)})
	}
	snap, err := c.Snapshot().Try(append(deletions, sync)...)
	require.NoError(t, err)
	_, created := snap.Allocation("x0")
	assert.False(t, created)
}

func TestAClaimIsOnExactlyOnePageWhileItChanges(t *testing.T) {
	c := played(t, "plugin ebs\nnode n1\nvolume db modes=multi-node-multi-writer")
	for i := range 4 {
		c.Place(fmt.Sprint("a", i), "n1", "db")
	}
	c.Run()
	var seen []string
	query := state.ClaimQuery{Node: "n1", Paging: state.Paging{Limit: 1}}
	for _, change := range []string{"exit a3", "stop a2", "repair db node=n1", "mark"} {
		page, err := c.Snapshot().Claims(query)
		require.NoError(t, err)
		seen, query.Token = append(seen, page.Items[0].Allocation), page.Next
		c.Play(change)
	}
	assert.Equal(t, []string{"a0", "a1", "a2", "a3"}, seen)
	assert.Empty(t, query.Token)
}

func TestADelayedDeletionSparesALaterVolume(t *testing.T) {
	for _, again := range []string{"create db", "volume db"} {
		c := played(t, "plugin ebs\ncreate db\nrun")
		deletion := structs.DeleteVolume{Volume: dbKey, Registered: true, Decision: structs.Decision{By: "ana", Why: "unused", AsOf: c.Snapshot().Index()}}
		applied(t, c, deletion)
		assert.Equal(t, structs.ActionDeleteVolume, c.Snapshot().ForcedActions()[0].Action)
		c.Play("run\nexpect volume db gone\n" + again)
		_, err := c.Apply(deletion)
		assert.ErrorIs(t, err, structs.ReasonStale, again)
	}
}

func TestAPluginThatLacksAVerbIsRefusedAtAdmission(t *testing.T) {
	c := played(t, "plugin ebs\nvolume db")
	applied(t, c, structs.UpsertPlugin{ID: "ebs", Attach: true})
	for _, command := range []structs.Command{
		structs.CreateVolume{Volume: structs.Volume{ID: "new", Plugin: "ebs"}},
		structs.ExpandVolume{Volume: dbKey, Bytes: 1},
		structs.CreateSnapshot{Snapshot: structs.SnapshotKey{ID: "s"}, Volume: dbKey},
		structs.DeleteVolume{Volume: dbKey, Registered: true},
	} {
		_, err := c.Apply(command)
		assert.ErrorIs(t, err, structs.ReasonCapabilityUnsupported, "%v", command)
	}
}

func TestARestoredStateReusesNoGenerationAndNoName(t *testing.T) {
	c := played(t, oneMounted)
	backup := c.Snapshot()
	later := []structs.Command{
		structs.CreateVolume{Volume: structs.Volume{ID: "new", Plugin: "ebs"}},
		structs.Plan{Place: []structs.Placement{volclaimtest.Placement("a2", "n2", "new")}},
	}
	made := func(snap *state.Snapshot) structs.VolumeView {
		after, err := snap.Try(later...)
		require.NoError(t, err)
		view, _ := after.Volume(structs.VolumeKey{ID: "new"})
		return view
	}
	first := made(backup)

	decision := &structs.Decision{By: "ana", Why: "a disk failed"}
	restored, err := backup.ForRestore(nil, time.Time{}, decision)
	require.NoError(t, err)
	require.NoError(t, restored.Verify())
	_, inMaintenance := restored.Maintenance()
	assert.True(t, inMaintenance)

	second := made(restored)
	assert.Greater(t, second.WriteClaims[0].Generation, first.WriteClaims[0].Generation)
	assert.NotEqual(t, first.Provisioning.Name, second.Provisioning.Name)
	assert.Regexp(t, `^[a-z0-9-]{1,128}$`, second.Provisioning.Name)

	same, err := backup.ForRestore(nil, time.Time{}, decision)
	require.NoError(t, err)
	assert.Equal(t, fsm.Digest(restored), fsm.Digest(same))

	for _, missing := range []*structs.Decision{nil, {}} {
		_, err = backup.ForRestore(nil, time.Time{}, missing)
		assert.ErrorIs(t, err, structs.ReasonInvalid)
	}
}

func TestADecisionOnARestoredStateIsNotStale(t *testing.T) {
	c := played(t, oneMounted)
	backup := c.Snapshot()
	_, err := c.Apply(structs.UpsertNode{ID: "later"})
	require.NoError(t, err)
	present := c.Snapshot()
	endAsOf := func(seen *state.Snapshot) structs.Command {
		return structs.EndMaintenance{Decision: structs.Decision{By: "ana", Why: "all is adopted", AsOf: seen.Index()}}
	}

	restored, err := backup.ForRestore(present, time.Time{}, &structs.Decision{By: "ana", Why: "a disk failed"})
	require.NoError(t, err)
	reports := []structs.Command{}
	for _, node := range []string{"n1", "n2", "later"} {
		reports = append(reports, structs.ReportMounts{Node: node, AsOf: restored.Index()})
	}
	_, err = restored.Check(append(reports, endAsOf(restored))...)
	require.NoError(t, err)
	_, err = restored.Check(endAsOf(present))
	assert.ErrorIs(t, err, structs.ReasonStale)
}

func TestADecisionFromALostHistoryIsStale(t *testing.T) {
	c := played(t, oneMounted)
	backup := c.Snapshot()
	empty, _ := state.NewStore()
	anew, err := empty.Snapshot()
	require.NoError(t, err)

	for name, lost := range map[string]struct {
		present *state.Snapshot
		now     time.Time
		entries uint64
	}{
		"a recovery":           {entries: 1_000_000},
		"no servers left":      {now: backup.Time().Add(24 * time.Hour), entries: 5_000_000_000},
		"servers that are new": {present: anew, now: backup.Time().Add(time.Minute), entries: 5_000_000},
	} {
		restored, err := backup.ForRestore(lost.present, lost.now, &structs.Decision{By: "ana", Why: "all was lost"})
		require.NoError(t, err, name)
		late := structs.Decision{By: "bo", Why: "it looked unused", AsOf: backup.Index() + lost.entries}
		_, err = restored.Check(structs.FenceNode{ID: "n1", Decision: late})
		assert.ErrorIs(t, err, structs.ReasonStale, name)
	}
}
