package state_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

// records is a store with no watcher of its own, so that a test sees every state between two calls.
type records struct {
	t *testing.T
	*state.Snapshot
}

// idleVolume has the nodes n1 and n2, and the volume db with no claim.
func idleVolume(t *testing.T, more string) *records {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\nnode n2\nvolume db\n" + more)
	return &records{t, c.Snapshot()}
}

func (r *records) apply(commands ...structs.Command) {
	r.t.Helper()
	next, err := r.Try(commands...)
	require.NoError(r.t, err)
	require.NoError(r.t, next.Verify())
	r.Snapshot = next
}

func (r *records) refuses(reason structs.Reason, c structs.Command) {
	r.t.Helper()
	_, err := r.Try(c)
	require.ErrorIs(r.t, err, reason)
}

func (r *records) decision() structs.Decision {
	return structs.Decision{By: "operator", Why: "a test", AsOf: r.Index()}
}

// step lets one site go on, and returns the call that succeeded there, if it made one.
func (r *records) step() (call string, moved bool) {
	t := tables.Of(r.Snapshot)
	if t.RestoreSettleTime != 0 {
		r.apply(work.RestoreSettled{Index: t.RestoredIndex})
		return "", true
	}
	for site := range t.Unfinished().All {
		checkpoint := work.Checkpoint{Site: site.Key(), SiteID: site.ID, Epoch: t.Epoch, Turn: site.Turn, Boots: site.Boots}
		deadline, _ := work.NewSurvey(t, site).ExpiresAt()
		if deadline <= t.Now {
			checkpoint.Settled = work.Settled{Controller: deadline, Node: deadline}
		}
		s := work.NewSurvey(t, site)
		task, found := s.Next(t.Now)
		if found && task.Intended() {
			checkpoint.Result = &work.Result{Call: task.Call, Claim: task.Claim, Outcome: work.Succeeded, Began: t.Now}
			call = string(task.Call) + " " + site.Node.ID
		}
		if wait, needed := s.Review(); found || needed && wait.Until <= t.Now {
			r.apply(checkpoint)
			return call, true
		}
	}
	return "", false
}

// run makes every call that can be made, and lists them.
func (r *records) run() (calls []string) {
	for {
		call, moved := r.step()
		if !moved {
			return calls
		}
		if call != "" {
			calls = append(calls, call)
		}
	}
}

func (r *records) placeOnN1(allocation string) {
	r.t.Helper()
	r.apply(structs.Plan{Place: []structs.Placement{volclaimtest.Placement(allocation, "n1", "db")}})
}

func (r *records) claim(allocation string) structs.ClaimView {
	r.t.Helper()
	page, err := r.Claims(state.ClaimQuery{Allocation: allocation})
	require.NoError(r.t, err)
	require.Len(r.t, page.Items, 1)
	return page.Items[0]
}

func (r *records) findings() []structs.Finding {
	page, err := r.Findings(state.FindingQuery{})
	require.NoError(r.t, err)
	return page.Items
}

func (r *records) follow(remedy structs.Remedy) {
	r.t.Helper()
	command, err := remedy.Command(r.decision())
	require.NoError(r.t, err)
	r.apply(command)
}

// ghost is a mount of db by an allocation that the records lack.
func (r *records) ghost(node string) structs.ReportedMount {
	v, _ := r.Volume(structs.VolumeKey{ID: "db"})
	n, _ := r.Node(node)
	return structs.ReportedMount{
		Allocation: "ghost", Volume: v.Volume, ExternalNodeID: n.Plugins[0].ExternalNodeID, Capability: v.Volume.Capabilities[0],
		TargetPath: "/mount/ghost", StagingPath: "/stage/db",
	}
}

func (r *records) report(node string, mounts ...structs.ReportedMount) {
	r.t.Helper()
	r.apply(structs.ReportMounts{Node: node, AsOf: r.Index(), Mounts: mounts})
}

func (r *records) restore(backup, present *state.Snapshot) {
	restored, err := backup.ForRestore(present, r.Time().Add(time.Hour), new(r.decision()))
	require.NoError(r.t, err)
	r.Snapshot = restored
}

func (r *records) maintenance() structs.Maintenance {
	m, _ := r.Maintenance()
	return m
}

func (r *records) bootN1(boot string, identity structs.Identity) {
	r.t.Helper()
	r.apply(structs.SetNodeStatus{ID: "n1", BootID: boot, Identity: identity, AsOf: r.Index()})
}

var (
	cleanUpOfN2 = []string{"unmount n2", "unstage n2", "detach n2"}
	setUpOnN1   = []string{"attach n1", "stage n1", "mount n1"}
)

func TestAReportedMountIsCleanedUpBeforeAnotherNodeGetsItsDisk(t *testing.T) {
	for name, events := range map[string]func(*records){
		"a claim that comes later": func(r *records) { r.report("n2", r.ghost("n2")); r.placeOnN1("a1") },
		"a claim that has started": func(r *records) { r.placeOnN1("a1"); r.report("n2", r.ghost("n2")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := idleVolume(t, "")
			events(r)
			assert.Equal(t, structs.ObstacleReportedMount, r.claim("a1").Blocker.Obstacle)
			assert.Equal(t, []string{"ghost"}, r.MustStop("n2"))
			assert.Equal(t, append(cleanUpOfN2, setUpOnN1...), r.run())
			assert.Empty(t, r.findings())
		})
	}
}

func TestAStageWithNoMountIsCleanedUpWithNoDecision(t *testing.T) {
	r := idleVolume(t, "maintenance on\n")
	stage := r.ghost("n2")
	stage.Allocation, stage.TargetPath = "", ""
	r.report("n2", stage)
	r.placeOnN1("a1")
	r.apply(structs.EndMaintenance{Decision: r.decision()})
	assert.Empty(t, r.MustStop("n2"))
	assert.Equal(t, append([]string{"unstage n2", "detach n2"}, setUpOnN1...), r.run())
}

func TestAReportedMountOnASilentNodeHoldsUntilSomeoneDecides(t *testing.T) {
	for name, decide := range map[string]func(*records) structs.Command{
		"fence": func(r *records) structs.Command { return structs.FenceNode{ID: "n2", Decision: r.decision()} },
		"force-release": func(r *records) structs.Command {
			return structs.ForceRelease{Volume: db, Node: "n2", Decision: r.decision()}
		},
		"termination": func(*records) structs.Command { return structs.DeleteNode{ID: "n2", Terminated: true} },
	} {
		t.Run(name, func(t *testing.T) {
			r := idleVolume(t, "")
			r.report("n2", r.ghost("n2"))
			r.apply(structs.SetNodeStatus{ID: "n2", Down: true})
			r.placeOnN1("a1")
			assert.Empty(t, r.run())
			assert.Equal(t, structs.ActionFence, r.claim("a1").Blocker.Root().Remedies[0].Action)
			r.refuses(structs.ReasonInUse, structs.DeleteNode{ID: "n2"})

			r.apply(decide(r))
			assert.Equal(t, append([]string{"detach n2"}, setUpOnN1...), r.run())
		})
	}
}

func TestThePolicyFencesASilentNodeWithAReportedMount(t *testing.T) {
	r := idleVolume(t, "")
	r.report("n2", r.ghost("n2"))
	r.apply(structs.SetPolicy{FenceAfter: time.Minute}, structs.SetNodeStatus{ID: "n2", Down: true})
	rows := tables.Of(r.Snapshot)
	assert.Equal(t, r.Time().Add(time.Minute), work.NextFence(rows, rows.Node("n2")).Until.Std())
}

func TestADiskIsNeitherDetachedNorDeletedBeneathAReportedMount(t *testing.T) {
	r := idleVolume(t, "place a1 node=n2 volumes=db\nrun\n")
	r.apply(structs.SetAllocationStatus{ID: "a1", Status: structs.AllocationComplete})
	r.step()
	r.step() // the detach is now intended
	r.report("n2", r.ghost("n2"))
	assert.Equal(t, cleanUpOfN2, r.run())

	r.report("n2", r.ghost("n2"))
	r.apply(structs.UpsertPlugin{ID: "ebs", Attach: true, Stage: true, Features: structs.PluginFeatures{Create: true}})
	r.apply(structs.DeleteVolume{Volume: db, Registered: true, Decision: r.decision()})
	v, _ := r.Volume(db)
	assert.Equal(t, structs.ObstacleLeftover, v.Provisioning.Blocker.Obstacle)
}

func TestADiskIsNotDetachedBeneathAMachineThatHasItsPredecessorsName(t *testing.T) {
	r := idleVolume(t, "")
	r.bootN1("first", structs.Identity{Hardware: "old"})
	r.placeOnN1("a1")
	r.run()
	r.apply(structs.SetAllocationStatus{ID: "a1", Status: structs.AllocationComplete})
	r.step()
	call, _ := r.step()
	require.Equal(t, "unstage n1", call)

	r.bootN1("second", structs.Identity{Hardware: "new"})
	r.report("n1", r.ghost("n1"))
	assert.Equal(t, []string{"unmount n1", "unstage n1", "detach n1"}, r.run())
	assert.Empty(t, r.findings())
}

func TestAReportedReaderKeepsOnlyItsOwnMachineWaiting(t *testing.T) {
	r := idleVolume(t, "volume db modes=multi-node-single-writer\n")
	reader := r.ghost("n2")
	reader.ReadOnly = true
	r.report("n2", reader)
	r.placeOnN1("a1")
	assert.Equal(t, structs.ClaimStarting, r.claim("a1").State)
}

func TestAMountOfAnUnknownDiskAndPluginIsCleanedUp(t *testing.T) {
	r := idleVolume(t, "")
	mount := r.ghost("n2")
	mount.Volume = structs.Volume{ID: "other", Plugin: "nfs", ExternalID: "x"}
	r.report("n2", mount)
	r.apply(structs.UpsertNodePlugin{Plugin: "nfs", Node: "n2", Healthy: true, ExternalNodeID: mount.ExternalNodeID})
	assert.Equal(t, []string{"unmount n2", "unstage n2"}, r.run())
	assert.Empty(t, r.findings())
}

func TestANodeCannotHaveADiskDetachedFromAnother(t *testing.T) {
	r := idleVolume(t, "place a1 node=n1 volumes=db\nrun\n")
	r.report("n2", r.ghost("n1"))
	assert.Equal(t, cleanUpOfN2, r.run())
	assert.Equal(t, structs.ClaimMounted, r.claim("a1").State)
}

func TestARestoreEndsOnlyWhenAllIsAccountedFor(t *testing.T) {
	r := idleVolume(t, "")
	backup, end := r.Snapshot, func() structs.Command { return structs.EndMaintenance{Decision: r.decision()} }
	r.apply(structs.UpsertNode{ID: "n3"})
	late := structs.ReportMounts{Node: "n1", AsOf: r.Index()}
	r.restore(backup, r.Snapshot)
	assert.Equal(t, []string{"n1", "n2", "n3"}, r.maintenance().AwaitedNodes)
	assert.Equal(t, backup.Cluster(), r.Cluster())
	r.refuses(structs.ReasonStale, late)
	r.refuses(structs.ReasonInUse, structs.DeleteNode{ID: "n3"})

	r.report("n1")
	r.report("n2", r.ghost("n2"))
	r.refuses(structs.ReasonUnaccounted, end())
	r.apply(structs.FenceNode{ID: "n3", Decision: r.decision()})
	assert.Empty(t, r.maintenance().AwaitedNodes)
	r.refuses(structs.ReasonUnaccounted, end())

	r.follow(r.maintenance().OpenMounts[0].Remedies[0])
	r.placeOnN1("a1")
	r.apply(end())
	assert.Equal(t, structs.ObstacleReportedMount, r.claim("a1").Blocker.Obstacle)
}

func TestAnOpenMountEndsWhenItIsAdoptedOrGone(t *testing.T) {
	r := idleVolume(t, "maintenance on\n")
	mount, earlier := r.ghost("n2"), r.Index()
	r.report("n2", mount)
	r.apply(structs.ReportMounts{Node: "n2", AsOf: earlier})
	require.Len(t, r.maintenance().OpenMounts, 1, "a report that was made before the mount's says nothing of it")
	r.refuses(structs.ReasonInUse, structs.DetachStray{Volume: db, Node: "n2", Decision: r.decision()})
	r.report("n2")
	assert.Empty(t, r.findings())

	r.report("n2", mount)
	r.apply(structs.UpsertAllocation{ID: "ghost", Node: "n2"},
		structs.Adopt{Allocation: "ghost", Volume: structs.VolumeRequest{ID: "db"}, TargetPath: mount.TargetPath, StagingPath: mount.StagingPath})
	r.report("n2", mount)
	assert.Empty(t, r.findings())
	r.apply(structs.EndMaintenance{Decision: r.decision()})
}

func TestWhereTheLaterStateIsLostSomeoneVouchesForTheNodes(t *testing.T) {
	for name, goBack := range map[string]func(*records){
		"a restore with no state":  func(r *records) { r.restore(r.Snapshot, nil) },
		"a state that was rewound": func(r *records) { r.apply(work.Rewound{Decision: r.decision()}) },
		"another machine reports": func(r *records) {
			r.bootN1("b1", structs.Identity{Directory: "d1"})
			r.restore(r.Snapshot, r.Snapshot)
			r.bootN1("b2", structs.Identity{Directory: "d2"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := idleVolume(t, "")
			goBack(r)
			r.report("n1")
			r.report("n2")
			r.refuses(structs.ReasonUnaccounted, structs.EndMaintenance{Decision: r.decision()})
			r.apply(structs.EndMaintenance{NoOtherNodes: true, Decision: r.decision()})
			assert.Equal(t, structs.Maintenance{}, r.maintenance())
		})
	}
}

func TestARebootIsToldFromAnotherMachine(t *testing.T) {
	first := structs.Identity{Hardware: "h1", Directory: "d1"}
	for name, tc := range map[string]struct {
		boot     string
		identity structs.Identity
		replaced bool
	}{
		"a reboot":                      {"b2", first, false},
		"a reboot with a new root disk": {"b2", structs.Identity{Hardware: "h1", Directory: "d2"}, false},
		"a reboot with no hardware ID":  {"b2", structs.Identity{Directory: "d1"}, false},
		"a reboot with no identity":     {"b2", structs.Identity{}, false},
		"a new directory in one boot":   {"b1", structs.Identity{Directory: "d2"}, false},
		"a copy of the root disk":       {"b2", structs.Identity{Hardware: "h2", Directory: "d1"}, true},
		"a copy of the running machine": {"b1", structs.Identity{Hardware: "h2", Directory: "d1"}, true},
		"another directory":             {"b2", structs.Identity{Directory: "d2"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := idleVolume(t, "")
			r.bootN1("b1", first)
			r.placeOnN1("a1")
			r.run()
			r.bootN1(tc.boot, tc.identity)
			n, _ := r.Node("n1")
			assert.Equal(t, tc.replaced, len(n.ReplacedMachines) > 0)
		})
	}
}

func TestAMountOnAReplacedMachineIsNotAdopted(t *testing.T) {
	for boot, replaced := range map[string]bool{"b1": false, "b2": true} {
		r := idleVolume(t, "volume logs\n")
		r.bootN1("b1", structs.Identity{})
		r.placeOnN1("a1")
		r.run()
		before := r.ghost("n1")
		r.bootN1(boot, structs.Identity{})
		r.apply(structs.UpsertNodePlugin{Plugin: before.Volume.Plugin, Node: "n1", Healthy: true, ExternalNodeID: "another"})

		_, err := r.Check(structs.UpsertAllocation{ID: "a2", Node: "n1"}, structs.Adopt{
			Allocation: "a2", Volume: structs.VolumeRequest{ID: "logs"}, ExternalNodeID: before.ExternalNodeID, TargetPath: "/logs", StagingPath: "/stage",
		})
		if replaced {
			assert.ErrorIs(t, err, structs.ReasonInvalid)
		} else {
			assert.NoError(t, err, "the first ID is an earlier name of the same machine")
		}
	}
}

// cloned has db mounted on a machine whose name and external ID another has taken.
func cloned(t *testing.T) *records {
	r := idleVolume(t, "")
	r.bootN1("b1", structs.Identity{Directory: "d1"})
	r.placeOnN1("a1")
	r.run()
	r.bootN1("b2", structs.Identity{Directory: "d2"})
	return r
}

func TestACloneGetsAVolumeOnlyOnceTheFirstMachineIsFenced(t *testing.T) {
	r := cloned(t)
	r.apply(structs.SetPolicy{FenceAfter: time.Second}, structs.SetAllocationStatus{ID: "a1", Status: structs.AllocationLost})
	r.placeOnN1("a2")
	assert.Empty(t, r.run())

	down, err := r.Try(structs.SetNodeStatus{ID: "n1", Down: true})
	require.NoError(t, err)
	assert.Zero(t, work.NextFence(tables.Of(down), tables.Of(down).Node("n1")), "a fencer cannot tell the two apart")

	blocker := r.claim("a2").Blocker.Root()
	require.Equal(t, structs.ObstacleMachineReplaced, blocker.Obstacle)
	r.follow(blocker.Remedies[0])
	r.run()
	assert.Equal(t, structs.ClaimMounted, r.claim("a2").State)
}

func TestAMachineThatReturnsHasItsVolumesAgain(t *testing.T) {
	r := cloned(t)
	r.apply(structs.FenceNode{ID: "n1", Decision: r.decision()})
	r.apply(structs.SetNodeStatus{ID: "n1", Down: true, BootID: "b1", Identity: structs.Identity{Directory: "d1"}})
	assert.Empty(t, r.run(), "the fence was of the clone")
	r.bootN1("b1", structs.Identity{Directory: "d1"})
	assert.Equal(t, []string{"unmount n1", "unstage n1", "detach n1"}, r.run())
}

func TestANodeIsNotArmedOverAMountThatItDoesNotKnowOf(t *testing.T) {
	r := idleVolume(t, "")
	r.bootN1("b1", structs.Identity{})
	arm := structs.ArmNode{ID: "n1", BootID: "b1", SelfFenceTime: time.Minute, AsOf: r.Index()}
	r.apply(arm)
	r.apply(structs.UpsertAllocation{ID: "a1", Node: "n1"},
		structs.Adopt{Allocation: "a1", Volume: structs.VolumeRequest{ID: "db"}, TargetPath: "/mount/a1", StagingPath: "/stage/db"})
	n, _ := r.Node("n1")
	assert.Zero(t, n.SelfFenceTime)
	r.refuses(structs.ReasonStale, arm)
}

func TestAFirstClaimThatComesBeforeARewindIsNoticedMakesNoDisk(t *testing.T) {
	r := idleVolume(t, "create logs on-first-claim\n")
	logs := structs.VolumeKey{ID: "logs"}
	r.apply(structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: "a1", Node: "n1"}, Volumes: []structs.VolumeRequest{{ID: logs.ID}},
	}}})
	r.apply(work.Rewound{Decision: r.decision()})
	assert.True(t, tables.Of(r.Snapshot).Resource(tables.VolumeResource(logs.Canonical())).MayHaveDisk)
}

func TestADecisionThatMayBeFromALostHistoryIsStale(t *testing.T) {
	r := idleVolume(t, "")
	lost := r.Index() + 5
	deregister := func(asOf uint64) structs.Command {
		return structs.Deregister{Volume: structs.VolumeKey{ID: "db"}, Decision: &structs.Decision{By: "operator", Why: "a test", AsOf: asOf}}
	}
	r.apply(work.SkipIndexes{Through: lost})
	r.refuses(structs.ReasonStale, deregister(r.Index()))

	restored, err := r.ForRestore(r.Snapshot, time.Now(), new(r.decision()))
	require.NoError(t, err)
	assert.Greater(t, restored.Index(), lost, "a restore skips them at once")

	for r.Index() < lost {
		changes, err := r.Check(work.SkipIndexes{Through: lost})
		require.NoError(t, err)
		require.True(t, changes, "or it would cost no entry")
		r.apply(work.SkipIndexes{Through: lost})
	}
	r.refuses(structs.ReasonStale, deregister(lost-1))
	r.apply(deregister(lost))
}

func TestALogThatIsFarBehindALostHistoryNeedsARestore(t *testing.T) {
	r := idleVolume(t, "")
	lost := r.Index() + 1_000_000
	r.apply(structs.StartMaintenance{Decision: r.decision()})
	r.apply(work.SkipIndexes{Through: lost})
	r.refuses(structs.ReasonUnaccounted, structs.EndMaintenance{Decision: r.decision()})

	restored, err := r.ForRestore(r.Snapshot, time.Now(), new(r.decision()))
	require.NoError(t, err)
	assert.Greater(t, restored.Index(), lost)
	assert.False(t, tables.Of(restored).TooFarBehind())
}
