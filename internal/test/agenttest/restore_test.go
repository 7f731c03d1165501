package agenttest

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// backUp returns a function that restores the cluster's present state.
func (c *cluster) backUp() (restore func()) {
	var backup bytes.Buffer
	require.NoError(c.t, c.leader().Backup(c.ctx(), &backup))
	return func() { require.NoError(c.t, c.leader().RestoreInMaintenance(c.ctx(), &backup, operator)) }
}

func (c *cluster) awaitAdoption(allocation string) {
	c.t.Helper()
	c.await(allocation+" is adopted", func(snap *state.Snapshot) bool {
		mounts, _ := snap.Mounts(allocation)
		return len(mounts) == 1
	})
}

// awaitConflicts waits until these are the disks with an unadopted mount.
func (c *cluster) awaitConflicts(want ...string) {
	c.t.Helper()
	c.await("the conflicts", func(snap *state.Snapshot) bool {
		findings, _ := snap.Findings(state.FindingQuery{})
		var disks []string
		for _, f := range findings.Items {
			if f.Kind == structs.FindingUnadoptedMount {
				disks = append(disks, f.ExternalID)
			}
		}
		return slices.Equal(disks, want)
	})
}

// giveWay is the manual's remedy for a claim in the backup that has since been released.
func giveWay(allocation, node, volume string) []structs.Command {
	return []structs.Command{lost(allocation), structs.ForceRelease{Volume: key(volume), Node: node, Detached: true, Decision: operator}}
}

func TestARestoreAdoptsWhatTheAgentsHave(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, _ := c.withWriter(machineKind{})
	n2 := c.addMachine("n2", machineKind{})
	c.addVolume(structs.Volume{ID: "idle"})
	restore := c.backUp()

	volumeContext, zones := map[string]string{"pool": "fast"}, []structs.Topology{{"zone": "a"}, {"zone": "b"}}
	c.addVolume(structs.Volume{ID: "new", Context: volumeContext, MountFlags: structs.MountFlags{"noatime"}, Topologies: zones})
	onNew := placement("on-new", "n1", "new")
	onNew.Place[0].Allocation.Job, onNew.Place[0].Allocation.Index = "shop", 3
	c.apply(placement("on-idle", "n1", "idle"), onNew, lost("a1"), placement("a2", "n2", "db"))
	writers := []*task{n1.write("on-idle"), n1.write("on-new"), n2.write("a2")}
	inUse := c.storage.InUse()
	restore()
	c.awaitAdoption("on-idle")
	c.awaitConflicts("db", "new")

	c.apply(structs.Register{ID: "new", Plugin: csitest.Name, ExternalID: "new"})
	c.awaitAdoption("on-new")
	volume, _ := c.read().Volume(key("new"))
	assert.Equal(t, volumeContext, volume.Volume.Context)
	assert.Equal(t, structs.MountFlags{"noatime"}, volume.Volume.MountFlags)
	assert.Equal(t, zones, volume.Volume.Topologies)
	allocation, _ := c.read().Allocation("on-new")
	assert.Equal(t, structs.Allocation{
		ID: "on-new", Namespace: volume.Volume.Namespace, Job: "shop", Index: 3, Node: "n1", Status: structs.AllocationUnknown,
	}, allocation.Allocation)

	c.apply(giveWay("a1", "n1", "db")...)
	c.awaitAdoption("a2")
	c.awaitConflicts()

	_, inMaintenance := c.read().Maintenance()
	assert.True(t, inMaintenance, "only an operator ends it")
	c.apply(structs.EndMaintenance{Decision: operator})
	view, _ := c.read().Volume(key("db"))
	assert.Len(t, view.Claims(), 1)
	assert.Equal(t, inUse, c.storage.InUse())
	for _, writer := range writers {
		assert.True(t, writer.running())
	}

	// What was adopted is released like anything else.
	c.apply(lost("on-idle"), lost("on-new"), lost("a2"))
	c.awaitStorage()
}

func TestAMountIsNotAdoptedWithoutItsFlags(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.addVolume(structs.Volume{ID: "db"})
	restore := c.backUp()
	flagged := structs.Register{ID: "db", Plugin: csitest.Name, ExternalID: "db", MountFlags: structs.MountFlags{"password=secret"}}
	c.apply(flagged, placement("a1", "n1", "db"))
	n1.mounted("a1")
	n1.stopAgent()
	restore()
	n1.startAgent()
	c.awaitConflicts("db")
	c.apply(flagged)
	c.awaitAdoption("a1")
}

// awaitReports waits until every node has reported since the restore.
func (c *cluster) awaitReports() {
	c.t.Helper()
	c.await("all nodes have reported", func(snap *state.Snapshot) bool {
		maintenance, _ := snap.Maintenance()
		return maintenance.Restore && len(maintenance.AwaitedNodes) == 0
	})
}

func TestAMountThatIsGivenUpIsStoppedAndCleanedUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, _ := c.withWriter(machineKind{})
	n2 := c.addMachine("n2", machineKind{})
	restore := c.backUp()
	c.apply(lost("a1"), placement("a2", "n2", "db"))
	writer := n2.write("a2")
	restore()
	c.awaitReports()
	_, err := c.read().Try(structs.EndMaintenance{Decision: structs.Decision{By: "test", Why: "too soon", AsOf: c.read().Index()}})
	assert.ErrorIs(t, err, structs.ReasonUnaccounted)

	// The records have a1 on n1, where its mount is missing and is repaired.
	c.apply(structs.GiveUpMounts{Node: "n2", Plugin: csitest.Name, ExternalID: "db", Decision: operator})
	assert.True(t, writer.running())
	c.apply(structs.EndMaintenance{Decision: operator})
	c.eventually("the writer is stopped", func() bool { return !writer.running() })
	c.awaitStorage("db attached on m-n1", "db mounted on m-n1", "db staged on m-n1")
	n1.mounted("a1")
	c.awaitConflicts()
}

func TestANodeThatWasDeclaredDestroyedIsCleanedUpWhenItReturns(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, writer := c.withWriter(machineKind{})
	n1.stopAgent()
	// That is a lie, so the detach that it allows must not reach the strict plugin.
	n1.plugin.On("ControllerUnpublishVolume", csitest.Fail(errors.New("not now")))
	c.apply(structs.DeleteNode{ID: "n1", Terminated: true})
	n1.startAgent()
	c.awaitStorage("db attached on m-n1")
	assert.False(t, writer.running())
}

func TestAStageThatTheRecordsLackIsCleanedUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.addVolume(structs.Volume{ID: "db"})
	restore := c.backUp()
	n1.plugin.On("NodeUnstageVolume", csitest.Fail(status.Error(codes.NotFound, "not now"))) // a refusal, which leaves nothing in flight
	c.apply(placement("a1", "n1", "db"))
	n1.mounted("a1")
	c.apply(lost("a1"))
	c.awaitFailure("not now")
	restore()
	n1.plugin.On("NodeUnstageVolume", nil)
	c.awaitReports()
	c.apply(structs.EndMaintenance{Decision: operator})
	c.awaitStorage() // with no wait for the settle time, as the agent knows that no call is in flight
}

func TestAnAgentNoticesThatTheStateHasGoneBackInTime(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.addVolume(structs.Volume{ID: "db"})
	dir, old := filepath.Join(c.dir, "s0"), filepath.Join(c.dir, "old")
	c.stop("s0")
	require.NoError(t, os.CopyFS(old, os.DirFS(dir)))
	c.revive("s0")
	c.apply(placement("a1", "n1", "db"))
	writer := n1.write("a1")

	c.stop("s0")
	require.NoError(t, errors.Join(os.RemoveAll(dir), os.Rename(old, dir)))
	c.revive("s0")
	c.awaitReports()
	c.awaitAdoption("a1")
	c.apply(structs.EndMaintenance{Decision: operator, NoOtherNodes: true})
	assert.True(t, writer.running())

	// The evidence has ended with that.
	n1.stopAgent()
	n1.startAgent()
	n1.mounted("a1")
	_, inMaintenance := c.read().Maintenance()
	assert.False(t, inMaintenance)
}

func TestSelfFencingCoversAMountThatTheHostHasAdopted(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, longLease)
	n1 := c.addMachine("n1", machineKind{fencing: true})
	c.addVolume(structs.Volume{ID: "db"})
	plugin, err := csi.Dial(c.ctx(), csi.Config{Endpoint: n1.plugin.Socket(), Node: "n1", Controller: "n1", MountRoot: n1.dir})
	require.NoError(t, err)
	r := structs.NodeRequest{
		Attachment: structs.Attachment{
			Volume: key("db"), Plugin: csitest.Name, ExternalID: "db", ExternalNodeID: n1.externalID(), Capability: structs.Capability{Mode: structs.SingleNodeWriter},
		},
		Node: "n1", Allocation: "a1", StagingPath: filepath.Join(n1.dir, "own", "stage"), TargetPath: filepath.Join(n1.dir, "own", "db"),
	}
	attached, err := plugin.Attach(c.ctx(), structs.ControllerRequest{Attachment: r.Attachment})
	r.PublishContext = attached.PublishContext
	require.NoError(t, errors.Join(err, plugin.Stage(c.ctx(), r), plugin.Mount(c.ctx(), r)))

	c.apply(structs.UpsertAllocation{ID: "a1", Node: "n1"}, structs.Adopt{
		Allocation: "a1", Volume: structs.VolumeRequest{ID: "db", Capability: r.Capability},
		TargetPath: r.TargetPath, StagingPath: r.StagingPath, PublishContext: r.PublishContext,
	})
	n1.awaitReady() // and armed again
	assert.True(t, n1.armed())
	assert.Len(t, csitest.Requests[spec.NodePublishVolumeRequest](n1.plugin), 1)

	c.isolate("n1", true)
	c.awaitStorage("db attached on m-n1")
	assert.Contains(t, n1.stopRequests(), agent.StopRequest{Allocation: "a1", Cause: agent.StopLeaseExpired})
}

func TestAtLevelTwoTheHubHoldsADiskForAnUnadoptedMount(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0, calm)
	c.level = 2
	c.addServer()
	c.stop("s0")
	c.revive("s0") // as a server that understands level 3
	c.withWriter(machineKind{})
	n2 := c.addMachine("n2", machineKind{})
	restore := c.backUp()
	c.apply(lost("a1"), placement("a2", "n2", "db"))
	writer, inUse := n2.write("a2"), c.storage.InUse()
	restore()
	c.awaitConflicts("db")
	require.Equal(t, 2, c.read().FormatLevel())

	c.apply(structs.EndMaintenance{Decision: operator})
	c.awaitFailure("has the disk mounted with no record")
	assert.Equal(t, inUse, c.storage.InUse())

	// With the raise, the store takes over.
	c.apply(structs.StartMaintenance{Decision: operator}, structs.RaiseFormat{Level: 3})
	c.awaitNode("n2", "identified", func(node structs.NodeView) bool { return node.Identity.Directory != "" && node.Plugins[0].Owners })
	c.apply(giveWay("a1", "n1", "db")...)
	c.awaitAdoption("a2")
	c.awaitConflicts()
	assert.True(t, writer.running())
}
