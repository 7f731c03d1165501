package agenttest

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/test/namespace"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	referenceName = "hostpath.csi.k8s.io"
	gib           = 1 << 30
)

// referenceNode is an agent beside an instance of the reference driver, which has disks of its own.
type referenceNode struct {
	c                 *cluster
	id, dir, stateDir string
	program, capacity string
	agent             *agent.Agent
	driver            *exec.Cmd
}

func (c *cluster) addReferenceNode(program, id, capacity string) *referenceNode {
	n := &referenceNode{c: c, id: id, dir: filepath.Join(c.dir, id), stateDir: filepath.Join(c.dir, id+"-disks"), program: program, capacity: capacity}
	require.NoError(c.t, os.MkdirAll(filepath.Join(n.dir, "plugins"), 0o700))
	n.startDriver()
	c.t.Cleanup(n.stopDriver)

	var err error
	n.agent, err = agent.Start(agent.Config{
		Node: id, Dir: n.dir, Servers: []string{c.entrance(route{id, port{"s0", "hub"}})}, TLS: tlsFor(c.ca, nodeRole(id)),
		Stop: func(context.Context, agent.StopRequest) error { return nil }, Logger: c.logger(id),
	})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, n.agent.Close()) })
	return n
}

func (n *referenceNode) startDriver() {
	n.driver = exec.Command(n.program, "--nodeid="+n.id, "--endpoint=unix://"+filepath.Join(n.dir, "plugins", "hostpath.sock"), "--statedir="+n.stateDir,
		"--capacity=fast="+n.capacity, "--enable-attach", "--check-volume-lifecycle",
		"--enable-controller-modify-volume", "--accepted-mutable-parameter-names=iops")
	n.driver.Stderr = &n.c.logs
	require.NoError(n.c.t, n.driver.Start())
}

func (n *referenceNode) stopDriver() {
	assert.NoError(n.c.t, n.driver.Process.Kill())
	_ = n.driver.Wait() // It says that it was killed.
}

// holdings returns the sizes of the disks that the driver has on its books, and how many snapshots.
func (n *referenceNode) holdings() (sizes []int64, snapshots int) {
	text, err := os.ReadFile(filepath.Join(n.stateDir, "state.json"))
	require.NoError(n.c.t, err)
	var books struct {
		Volumes   []struct{ VolSize int64 }
		Snapshots []struct{}
	}
	require.NoError(n.c.t, json.Unmarshal(text, &books))
	for _, v := range books.Volumes {
		sizes = append(sizes, v.VolSize)
	}
	return sizes, len(books.Snapshots)
}

// file returns the path of a file on an allocation's volume, once that is mounted.
func (n *referenceNode) file(allocation string) string {
	mounts, err := n.agent.WaitMounted(n.c.ctx(), allocation)
	require.NoError(n.c.t, err)
	return filepath.Join(mounts[0].Path, "data")
}

func (n *referenceNode) requireData(allocation, want string) {
	data, err := os.ReadFile(n.file(allocation))
	require.NoError(n.c.t, err)
	require.Equal(n.c.t, want, string(data))
}

func (c *cluster) requireRefused(reason structs.Reason, command structs.Command) {
	c.t.Helper()
	_, err := c.leader().Apply(c.ctx(), command)
	require.ErrorIs(c.t, err, reason)
}

func (c *cluster) awaitOperationBlocked(volume string, obstacle structs.Obstacle) {
	c.t.Helper()
	c.await(volume+" waits for "+string(obstacle), func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(key(volume))
		return view.Provisioning.Blocker != nil && view.Provisioning.Blocker.Obstacle == obstacle
	})
}

func fromClass(allocation, node, volume string) structs.Plan {
	plan := placement(allocation, node, volume)
	plan.Place[0].Volumes[0].Class = "fast"
	return plan
}

// The variable that this test reads is described in docs/csi.md.
func TestRealPluginOnTwoNodes(t *testing.T) {
	program := os.Getenv("VOLCLAIM_CSI_HOSTPATH")
	if program == "" {
		t.Skip("set VOLCLAIM_CSI_HOSTPATH to the program of the reference driver")
	}
	if !namespace.Enter(t) {
		return
	}
	c := newCluster(t, 0, calm)
	c.auditInterval = 200 * time.Millisecond
	c.addServer()
	fast := map[string]string{"kind": "fast"}
	c.apply(structs.UpsertClass{Name: "fast", Plugin: referenceName, Bytes: 2 * gib, Parameters: fast})
	small, large := c.addReferenceNode(program, "n1", "3Gi"), c.addReferenceNode(program, "n2", "20Gi")
	c.await("the room on both nodes is known", func(snap *state.Snapshot) bool {
		plugin, _ := snap.Plugin(referenceName)
		return plugin.Local && plugin.HealthyNodes == 2 && len(tables.Of(snap).CapacitiesOfPool(referenceName, tables.PoolOf(fast)).List()) == 2
	})

	t.Log("each disk is made where it is first claimed, if it fits")
	c.apply(fromClass("a1", "n1", "one"))
	c.requireRefused(structs.ReasonNoCapacity, fromClass("b1", "n1", "two"))
	c.apply(fromClass("b1", "n2", "two"))
	require.NoError(t, os.WriteFile(small.file("a1"), []byte("on n1"), 0o600))
	require.NoError(t, os.WriteFile(large.file("b1"), []byte("on n2"), 0o600))

	t.Log("a volume whose node turns out to be full moves on")
	c.apply(structs.CreateVolume{Volume: structs.Volume{ID: "late"}, Class: "fast", Bytes: gib, OnFirstClaim: true})
	c.apply(structs.ExpandVolume{Volume: key("one"), Bytes: 3 * gib})
	c.awaitProvisioned("one")
	c.apply(placement("c1", "n1", "late"))
	c.awaitOperationBlocked("late", structs.ObstacleCallFailing)
	move := placement("c2", "n2", "late")
	move.Stop = []string{"c1"}
	c.apply(move, lost("c1"))
	large.file("c2")

	t.Log("modifications, snapshots and copies go to the node that has the disk")
	c.apply(structs.ModifyVolume{Volume: key("two"), Set: map[string]string{"iosp": "500"}})
	c.awaitOperationBlocked("two", structs.ObstacleCallFailing)
	iops := map[string]string{"iops": "500"}
	c.apply(structs.ModifyVolume{Volume: key("two"), Set: iops})
	require.Equal(t, iops, c.awaitProvisioned("two").Provisioning.MutableParameters)
	snapshot := structs.SnapshotKey{ID: "nightly"}
	c.apply(
		structs.CreateSnapshot{Snapshot: snapshot, Volume: key("two")},
		structs.CreateVolume{Volume: structs.Volume{ID: "restored"}, Class: "fast", FromSnapshot: snapshot, MutableParameters: iops},
		structs.CreateVolume{Volume: structs.Volume{ID: "clone"}, Class: "fast", FromVolume: key("two")},
	)
	for _, volume := range []string{"restored", "clone"} {
		c.awaitProvisioned(volume)
		c.requireRefused(structs.ReasonTopologyMismatch, placement(volume, "n1", volume))
		c.apply(placement(volume, "n2", volume))
		large.requireData(volume, "on n2")
	}
	c.apply(lost("a1"), placement("a2", "n1", "one"))
	small.requireData("a2", "on n1")
	sizes, _ := small.holdings()
	require.Equal(t, []int64{3 * gib}, sizes)
	sizes, _ = large.holdings()
	require.ElementsMatch(t, []int64{2 * gib, gib, 2 * gib, 2 * gib}, sizes)

	t.Log("each node is audited for its own disks")
	for range 3 { // two have to agree on a finding
		since := time.Now()
		c.eventually("an audit of both nodes", func() bool {
			audits, err := c.leader().Audits(c.ctx())
			return err == nil && audits[0].At.After(since) && audits[0].Outcome == structs.AuditComplete && audits[0].Disks == 5
		})
	}
	findings, err := c.read().Findings(state.FindingQuery{Plugin: referenceName})
	require.NoError(t, err)
	require.Empty(t, findings.Items)

	t.Log("a deletion waits for its own node")
	c.apply(lost("a2"), lost("b1"), lost("c2"), lost("restored"), lost("clone"))
	c.await("all is released", func(snap *state.Snapshot) bool {
		claims, _ := snap.Claims(state.ClaimQuery{})
		return len(claims.Items) == 0
	})
	small.stopDriver()
	c.await("one controller is left", func(snap *state.Snapshot) bool {
		plugin, _ := snap.Plugin(referenceName)
		return plugin.HealthyControllers == 1
	})
	c.apply(structs.DeleteSnapshot{Snapshot: snapshot, Decision: operator})
	for _, volume := range []string{"one", "two", "late", "restored", "clone"} {
		c.apply(structs.DeleteVolume{Volume: key(volume), Decision: operator})
	}
	c.awaitOperationBlocked("one", structs.ObstacleControllerUnhealthy)
	small.startDriver()
	c.await("all is deleted", func(snap *state.Snapshot) bool {
		volumes, _ := snap.Volumes(state.VolumeQuery{})
		_, kept := snap.VolumeSnapshot(snapshot)
		return len(volumes.Items) == 0 && !kept
	})

	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	for _, n := range []*referenceNode{small, large} {
		sizes, snapshots := n.holdings()
		assert.Empty(t, sizes, n.id)
		assert.Zero(t, snapshots, n.id)
		files, _ := filepath.Glob(filepath.Join(n.stateDir, "*"))
		assert.Equal(t, []string{filepath.Join(n.stateDir, "state.json")}, files)
		assert.NotContains(t, string(mounts), n.dir+"/")
	}
}
