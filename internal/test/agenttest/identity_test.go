package agenttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// awaitFindings waits until the findings of a kind are about exactly these nodes.
func (c *cluster) awaitFindings(kind structs.FindingKind, nodes ...string) {
	c.t.Helper()
	c.await(fmt.Sprint("findings of kind ", kind, " on ", nodes), func(snap *state.Snapshot) bool {
		findings, _ := snap.Findings(state.FindingQuery{Kind: kind})
		return slices.EqualFunc(findings.Items, nodes, func(f structs.Finding, node string) bool { return f.Node == node })
	})
}

// awaitObstacle waits until an allocation's claim is held up by an obstacle, in the end.
func (c *cluster) awaitObstacle(allocation string, obstacle structs.Obstacle) {
	c.t.Helper()
	c.await(fmt.Sprint(allocation, " waits for ", obstacle), func(snap *state.Snapshot) bool {
		claims, _ := snap.Claims(state.ClaimQuery{Allocation: allocation})
		return len(claims.Items) == 1 && claims.Items[0].Blocker != nil && claims.Items[0].Blocker.Root().Obstacle == obstacle
	})
}

// startDouble starts another agent with the name, the certificate and the plugin of m, and dir for its own.
func (m *machine) startDouble(dir, bootID string) *agent.Agent {
	cfg := m.config()
	cfg.Dir, cfg.BootID, cfg.PluginDir, cfg.Logger = dir, bootID, filepath.Join(m.dir, "plugins"), m.c.logger("double")
	cfg.Stop = func(context.Context, agent.StopRequest) error { return nil }
	double, err := agent.Start(cfg)
	require.NoError(m.c.t, err)
	m.c.t.Cleanup(func() { assert.NoError(m.c.t, double.Close()) })
	return double
}

// wipe starts the only server again on an empty directory.
func (c *cluster) wipe() {
	c.stop("s0")
	require.NoError(c.t, os.RemoveAll(filepath.Join(c.dir, "s0")))
	require.NoError(c.t, c.start("s0").WaitReady(c.ctx()))
}

func TestAnAgentBelongsToOneCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, writer := c.withWriter(machineKind{})
	idle := c.addMachine("n2", machineKind{})
	restore := c.backUp()

	c.wipe()
	c.awaitFindings(structs.FindingRefusedAgent, "n1", "n2")
	c.awaitLog(`msg="no server accepts this agent" who=n1`)
	nodes, _ := c.read().Nodes(state.Paging{})
	assert.Empty(t, nodes.Items)

	idle.stopAgent()
	_, err := agent.Leave(idle.dir)
	require.NoError(t, err)
	idle.startAgent()
	idle.awaitReady()

	// The disk of the agent that is refused gets no second writer.
	c.apply(structs.Register{ID: "db", Plugin: csitest.Name, ExternalID: "db"}, placement("a2", "n2", "db"))
	c.await("a2 is held up", func(snap *state.Snapshot) bool {
		volume, _ := snap.Volume(key("db"))
		return strings.Contains(volume.String(), "belongs to another cluster")
	})

	// The cluster's ID returns with its backup.
	restore()
	c.awaitFindings(structs.FindingRefusedAgent, "n2")
	n1.mounted("a1")
	assert.True(t, writer.running())
}

func TestASecondMachineWithANodesNameIsNoReboot(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, writer := c.withWriter(machineKind{})
	n2 := c.addMachine("n2", machineKind{})
	n1.stopAgent()
	double := n1.startDouble(t.TempDir(), "another boot")
	c.awaitNode("n1", "replaced", func(node structs.NodeView) bool { return len(node.ReplacedMachines) == 1 })

	c.apply(lost("a1"), placement("a2", "n2", "db"))
	c.awaitObstacle("a2", structs.ObstacleMachineReplaced)
	assert.True(t, writer.running())

	// The first machine returns, and has its mounts again.
	require.NoError(t, double.Close())
	n1.startAgent()
	n2.write("a2")
	assert.Equal(t, []string{"a1", "a2"}, turns(t, n2.mounted("a2")))
}

func TestOfTwoAgentsWithOneNameAndBootTheFirstIsServed(t *testing.T) {
	t.Parallel()
	for name, copied := range map[string]bool{"another directory": false, "a copy of its directory": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, times{DownAfter: 10 * time.Second, Check: calm.Check})
			n1, dir := c.addMachine("n1", machineKind{}), t.TempDir()
			before, _ := c.read().Node("n1")
			if copied {
				require.NoError(t, os.WriteFile(filepath.Join(dir, "id."+before.Identity.Directory), nil, 0o600))
			}
			double := n1.startDouble(dir, n1.bootID())
			c.awaitFindings(structs.FindingRefusedAgent, "n1")
			c.awaitLog(`msg="no server accepts this agent" who=double`)

			if !copied { // the second agent calls again during a restart of the first
				n1.stopAgent()
				c.awaitLog("waits a moment for the agent that is on record")
				n1.startAgent()
			}
			c.addVolume(structs.Volume{ID: "db"})
			c.apply(placement("a1", "n1", "db"))
			n1.write("a1")
			after, _ := c.read().Node("n1")
			assert.Equal(t, before.Identity, after.Identity)

			require.NoError(t, double.Close())
			c.awaitFindings(structs.FindingRefusedAgent)
		})
	}
}

func TestAnAgentOfVersionOneIsServedButGetsNoOwner(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.standIn(link.Hello{Version: link.Version1, Node: "old", BootID: "old boot"}, link.Report{Plugins: []csi.Info{{
		Plugin: structs.Plugin{ID: csitest.Name}, HasControllers: true,
		Node: &structs.NodePlugin{Plugin: csitest.Name, Node: "old", ExternalNodeID: "m-old", Healthy: true, Owners: true},
	}}})
	c.awaitStatus("old", structs.NodeReady)
	c.addVolume(structs.Volume{ID: "db"})
	owned := func(node string) structs.Plan {
		plan := placement("a1", node, "db")
		plan.Place[0].Volumes[0].Owner = &structs.Owner{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
		return plan
	}
	_, err := c.read().Try(placement("a1", "old", "db"))
	assert.NoError(t, err)
	_, err = c.read().Try(owned("old"))
	assert.ErrorAs(t, err, new(*structs.Refusal))
	c.apply(owned("n1"))
	n1.mounted("a1")
}
