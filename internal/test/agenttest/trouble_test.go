package agenttest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestARefusedPluginHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	instance := func(plugin, machine string) csi.Info {
		return csi.Info{
			Plugin: structs.Plugin{ID: plugin, NodeOnly: true},
			Node:   &structs.NodePlugin{Plugin: plugin, Node: "n2", ExternalNodeID: machine, Healthy: true},
		}
	}
	c.standIn(helloOf("n2"), link.Report{Plugins: []csi.Info{
		instance(csitest.Name, n1.externalID()), instance("nameless", ""), instance("sound", "m-n2"),
	}})
	c.awaitStatus("n2", structs.NodeReady)
	c.awaitFindings(structs.FindingRefusedPlugin, "n2", "n2")
	node, _ := c.read().Node("n2")
	require.Len(t, node.Plugins, 1)
	assert.Equal(t, "sound", node.Plugins[0].Plugin)

	c.apply(structs.DeleteNode{ID: "n2"})
	c.awaitFindings(structs.FindingRefusedPlugin)
}

func TestAPluginThatReturnsInAnotherShapeIsPickedUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.addVolume(structs.Volume{ID: "db"})
	awaitRoles := func(nodes, controllers int) {
		t.Helper()
		c.await(fmt.Sprint(nodes, " node instances and ", controllers, " controllers"), func(snap *state.Snapshot) bool {
			plugin, _ := snap.Plugin(csitest.Name)
			return plugin.HealthyNodes == nodes && plugin.HealthyControllers == controllers
		})
	}

	// A new socket, beside one that is still there and of no use.
	n1.plugin.On("Probe", csitest.NotReady)
	n1.plugin.Stop()
	require.NoError(t, n1.plugin.Start())
	awaitRoles(0, 0)
	role := csitest.Role{Machine: n1.externalID(), Socket: filepath.Join(n1.dir, "plugins", "new.sock")}
	successor, err := c.storage.Serve(role)
	require.NoError(t, err)
	awaitRoles(1, 0)

	// The same socket, with another role. The rename leaves no moment without one.
	next := filepath.Join(n1.dir, "next")
	_, err = c.storage.Serve(csitest.Role{Machine: role.Machine, Controller: true, Socket: next})
	require.NoError(t, err)
	require.NoError(t, os.Rename(next, role.Socket))
	successor.On("Probe", csitest.NotReady)
	awaitRoles(1, 1)
	c.apply(placement("a1", "n1", "db"))
	n1.write("a1")
}

func TestALeaderThatNoAgentReachesHandsOver(t *testing.T) {
	t.Parallel()
	// The first agent's watchdog runs on until the second has a lease, which takes an election.
	c := newCluster(t, 3, times{Election: calm.Election, Check: calm.Check, Watchdog: time.Minute})
	n1, writer := c.withWriter(machineKind{fencing: true})
	leader := c.leader().Self().ID
	c.unplug(port{leader, "hub"})
	n1.stopAgent()
	n1.startAgent()

	n1.mounted("a1")
	assert.NotEqual(t, leader, c.leader().Self().ID)
	assert.True(t, writer.running())
}

func TestSilentServersDelayNoAgent(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.newMachine("n1", machineKind{})
	n1.configure = func(cfg *agent.Config) {
		// One after the other, these would take longer than the test's patience.
		for range 40 {
			silent := listen(t)
			t.Cleanup(func() { _ = silent.Close() })
			cfg.Servers = append([]string{silent.Addr().String()}, cfg.Servers...)
		}
		cfg.Servers = append(cfg.Servers, c.entrance(route{"n1 by another way", port{"s0", "hub"}}))
	}
	n1.startAgent()
	n1.awaitReady()
}

func TestAMachineNameThatTheHostGetsWrongIsPutRight(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, times{DownAfter: time.Minute, Check: calm.Check}) // the periodic sync would come after 3 minutes
	n1 := c.addMachine("n1", machineKind{})
	node, _ := c.read().Node("n1")
	wrong := node.Plugins[0]
	wrong.ExternalNodeID = "m-other"
	c.apply(structs.UpsertNodePlugin(wrong))
	c.awaitNode("n1", "put right", func(node structs.NodeView) bool { return node.Plugins[0].ExternalNodeID == n1.externalID() })
}

func TestAMountThatNobodyKnowsIsAFinding(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	const path = "/volumes/mount/gone-0123456789abcdef0123456789ab-1/v"
	c.standIn(helloOf("n1"), link.Report{Partial: true, Strangers: []string{path}})
	c.awaitStatus("n1", structs.NodeReady)
	c.awaitFindings(structs.FindingUnknownMount, "n1")
	findings, err := c.read().Findings(state.FindingQuery{})
	require.NoError(t, err)
	assert.Contains(t, findings.Items[0].Message, path)
}
