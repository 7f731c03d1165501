package agenttest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// withWriter returns a machine n1, on which allocation a1 writes to the volume db.
func (c *cluster) withWriter(kind machineKind) (*machine, *task) {
	n1 := c.addMachine("n1", kind)
	c.addVolume(structs.Volume{ID: "db"})
	c.apply(placement("a1", "n1", "db"))
	return n1, n1.write("a1")
}

func (c *cluster) awaitStorage(inUse ...string) {
	c.t.Helper()
	c.eventually("storage as expected", func() bool { return slices.Equal(c.storage.InUse(), inUse) })
}

// awaitFailure waits until a call for the volume db has failed with an error that has the text.
func (c *cluster) awaitFailure(text string) {
	c.t.Helper()
	c.await("a blocker with "+text, func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(key("db"))
		return strings.Contains(view.String(), text)
	})
}

func TestALostAllocationIsStoppedBeforeItsVolumeMoves(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, writer := c.withWriter(machineKind{})
	n2 := c.addMachine("n2", machineKind{})

	n1.refuseStops(errStuck)
	c.apply(lost("a1"), placement("a2", "n2", "db"))
	c.awaitFailure(errStuck.Error())
	assert.Empty(t, csitest.Requests[spec.NodeUnpublishVolumeRequest](n1.plugin))
	assert.True(t, writer.running())

	n1.refuseStops(nil)
	n2.write("a2")
	assert.Equal(t, []string{"a1", "a2"}, turns(t, n2.mounted("a2")))
	assert.Contains(t, n1.stopRequests(), agent.StopRequest{Allocation: "a1", Cause: agent.StopOver})
}

func TestAnAllocationThatGivesAVolumeUpLivesOn(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.addVolume(structs.Volume{ID: "db"})
	c.apply(placement("a1", "n1", "db"))
	c.apply(structs.Unpublish{Claim: n1.mounted("a1").Claim})
	c.awaitStorage()
	assert.Empty(t, n1.stopRequests())
}

func TestAFencedNodeIsReadyOnlyOnceItsAllocationsHaveStopped(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, writer := c.withWriter(machineKind{})
	// The fence is a lie, so the detach that it allows must not reach the strict plugin.
	n1.plugin.On("ControllerUnpublishVolume", csitest.Fail(errors.New("not now")))
	n1.refuseStops(errStuck)
	c.apply(structs.FenceNode{ID: "n1", Decision: operator})
	c.awaitLog(errStuck.Error())
	node, _ := c.read().Node("n1")
	assert.Equal(t, structs.NodeFenced, node.Status)

	n1.refuseStops(nil)
	n1.awaitReady()
	assert.False(t, writer.running())
	c.awaitStorage("db attached on m-n1")
}

func TestAVanishedMountStopsItsAllocationAndIsRepaired(t *testing.T) {
	t.Parallel()
	for name, check := range map[string]time.Duration{"at the regular check": calm.Check, "before its path is handed out": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			times := calm
			times.Check = check
			c := newCluster(t, 1, times)
			n1, writer := c.withWriter(machineKind{})
			mount := n1.mounted("a1")

			n1.plugin.On("NodePublishVolume", csitest.Fail(errors.New("not now")))
			require.NoError(t, c.storage.Reboot(n1.externalID())) // with no new boot ID, so nobody is told
			if check == time.Hour {
				go func() { _, _ = n1.currentAgent().WaitMounted(t.Context(), "a1") }()
			}
			c.eventually("the writer is stopped", func() bool { return !writer.running() })
			c.await("the claim no longer counts as mounted", func(snap *state.Snapshot) bool {
				_, err := snap.Mounts("a1")
				return err != nil
			})
			assert.Equal(t, []agent.StopRequest{{Allocation: "a1", Cause: agent.StopMountVanished}}, n1.stopRequests())

			n1.plugin.On("NodePublishVolume", nil)
			assert.Equal(t, mount, n1.mounted("a1"))
			assert.Equal(t, []string{"a1"}, turns(t, mount))
		})
	}
}

func TestAPluginThatMountsNothingIsNotBelieved(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.newMachine("n1", machineKind{})
	n1.configure = func(cfg *agent.Config) { cfg.PluginsWithoutMounts = nil }
	n1.plugin.On("NodePublishVolume", csitest.Answer(&spec.NodePublishVolumeResponse{}))
	n1.startAgent()
	n1.awaitReady()
	c.addVolume(structs.Volume{ID: "db"})
	c.apply(placement("a1", "n1", "db"))
	c.awaitFailure("the agent sees no mount there")

	// The runner gets the obstacle when it gives up.
	c.eventually("the obstacle", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := n1.currentAgent().WaitMounted(ctx, "a1")
		pending, ok := errors.AsType[*structs.NotMountedError](err)
		return ok && errors.Is(err, context.DeadlineExceeded) && pending.Claim.Blocker != nil && pending.Claim.Blocker.Obstacle == structs.ObstacleCallFailing
	})
}

func TestARestartDisturbsNoWorkload(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.newMachine("n1", machineKind{})
	n1.configure = func(cfg *agent.Config) {
		cfg.Secrets = func(context.Context, structs.VolumeKey, string) (map[string]string, error) {
			return map[string]string{"key": "hunter2"}, nil
		}
	}
	n1.startAgent()
	n1.awaitReady()
	c.addVolume(structs.Volume{ID: "db", SecretRef: "vault", MountFlags: []string{"password=hunter2"}})
	c.apply(placement("a1", "n1", "db"))
	writer, mount := n1.write("a1"), n1.mounted("a1")
	published := csitest.Requests[spec.NodePublishVolumeRequest](n1.plugin)
	assert.Equal(t, map[string]string{"key": "hunter2"}, published[0].GetSecrets())

	n1.stopAgent()
	path := filepath.Join(n1.dir, "journal.json")
	journal, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(journal), mount.Path)
	assert.NotContains(t, string(journal), "hunter2")

	n1.startAgent()
	assert.Equal(t, mount, n1.mounted("a1"))
	assert.Len(t, csitest.Requests[spec.NodePublishVolumeRequest](n1.plugin), len(published))

	// Without its journal, it learns the mount from the servers.
	n1.stopAgent()
	require.NoError(t, os.Remove(path))
	n1.startAgent()
	assert.Equal(t, mount, n1.mounted("a1"))
	assert.True(t, writer.running())
	assert.Empty(t, n1.stopRequests())
}

func TestVolumesAreMountedAgainAfterAReboot(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, _ := c.withWriter(machineKind{})
	c.apply(structs.DrainNode{ID: "n1", Draining: true})
	n1.reset()
	n1.startAgent()
	assert.Equal(t, []string{"a1"}, turns(t, n1.mounted("a1")))
	node, _ := c.read().Node("n1")
	assert.True(t, node.Draining)
}

func TestPluginsComeAndGo(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	instances := func(want int) func(*state.Snapshot) bool {
		return func(snap *state.Snapshot) bool {
			plugin, _ := snap.Plugin(csitest.Name)
			return plugin.HealthyNodes == want && len(plugin.Controllers) == want
		}
	}
	n1.plugin.Stop()
	c.await("the plugin is gone", instances(0))
	require.NoError(t, n1.plugin.Start())
	c.await("the plugin is back", instances(1))

	// A plugin that is there but unwell says why.
	n1.plugin.On("Probe", csitest.Fail(errors.New("the array is on fire")))
	c.awaitNode("n1", "with its plugin's problem", func(node structs.NodeView) bool {
		return len(node.Plugins) == 1 && strings.Contains(node.Plugins[0].Problem, "the array is on fire")
	})
}

func TestAControllerServesOtherNodes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0, calm)
	c.configure = func(cfg *hub.Config) { cfg.ControllerNodes = []string{"controller"} }
	c.addServer()
	controller := c.newMachine("controller", machineKind{socket: "ebs.controller.sock"})
	controller.startAgent()
	c.awaitStatus("controller", structs.NodeReady) // with no record of its plugin yet, which needs a node instance too
	n1 := c.addMachine("n1", machineKind{})
	c.await("the controller is on record", func(snap *state.Snapshot) bool {
		plugin, _ := snap.Plugin(csitest.Name)
		return plugin.HealthyControllers > 0
	})
	c.addVolume(structs.Volume{ID: "db"})
	c.apply(placement("a1", "n1", "db"))
	n1.write("a1")

	assert.Len(t, csitest.Requests[spec.ControllerPublishVolumeRequest](controller.plugin), 1)
	assert.Empty(t, csitest.Requests[spec.ControllerPublishVolumeRequest](n1.plugin))
	plugin, _ := c.read().Plugin(csitest.Name)
	assert.Equal(t, 1, plugin.Nodes)
	assert.Equal(t, []structs.Controller{{Plugin: csitest.Name, ID: "controller", Node: "controller", Healthy: true}}, plugin.Controllers)
}

func TestADeletedNodeRegistersAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.apply(structs.DeleteNode{ID: "n1"})
	n1.awaitReady()
}
