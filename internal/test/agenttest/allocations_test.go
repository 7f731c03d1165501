package agenttest

import (
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func (m *machine) ownAgent() *agent.Agent { return m.currentAgent().(*agent.Agent) }

func withSpec(allocation, node, spec string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{Allocation: structs.Allocation{ID: allocation, Node: node}, Spec: []byte(spec)}}}
}

// follow returns a function that waits until the agent lists just these allocations. One that was told to stop ends in "!".
func (m *machine) follow() (await func(want ...string)) {
	next, stop := iter.Pull(m.ownAgent().Allocations(m.c.ctx()))
	m.c.t.Cleanup(stop)
	return func(want ...string) {
		m.c.t.Helper()
		listed, ok := next()
		require.True(m.c.t, ok)
		var got []string
		for _, a := range listed {
			got = append(got, a.ID+map[bool]string{true: "!"}[a.Stop])
		}
		require.Equal(m.c.t, want, got)
	}
}

func (c *cluster) awaitAllocation(id string, status structs.AllocationStatus) {
	c.t.Helper()
	c.await(id+" is "+string(status), func(snap *state.Snapshot) bool {
		a, _ := snap.Allocation(id)
		return a.Status == status
	})
}

func TestAnAgentFollowsItsOwnAllocationsOnly(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, _ := c.addMachine("n1", machineKind{}), c.addMachine("n2", machineKind{})
	a, await := n1.ownAgent(), n1.follow()
	await()
	c.apply(withSpec("mine", "n1", "\x00\xffopaque"), withSpec("theirs", "n2", "secret"))
	await("mine")
	for id, want := range map[string]string{"mine": "\x00\xffopaque", "theirs": "", "unknown": ""} {
		spec, err := a.Spec(c.ctx(), id)
		require.NoError(t, err)
		require.Equal(t, want, string(spec))
	}

	c.apply(structs.Plan{Stop: []string{"mine"}})
	await("mine!")
	require.ErrorIs(t, a.Report("mine", structs.AllocationLost), structs.ReasonInvalid)
	for _, id := range []string{"theirs", "unknown", "mine"} {
		require.NoError(t, a.Report(id, structs.AllocationComplete))
	}
	await()
	c.awaitAllocation("mine", structs.AllocationComplete)

	// n1's certificate gets nowhere under n2's name, and under its own it does not reach n2's allocation.
	client := c.dial(tlsFor(c.ca, nodeRole("n1")))
	_, listErr := client.Allocations(c.ctx(), link.AllocationsQuery{Node: "n2"})
	_, specErr := client.Spec(c.ctx(), link.SpecQuery{Node: "n2", Allocation: "theirs"})
	report := link.StatusReport{Node: "n2", Allocation: "theirs", Status: structs.AllocationFailed}
	for _, err := range []error{listErr, specErr, client.Status(c.ctx(), report)} {
		require.ErrorContains(t, err, "cannot speak for")
	}
	report.Node = "n1"
	require.NoError(t, client.Status(c.ctx(), report))
	theirs, _ := c.read().Allocation("theirs")
	require.Equal(t, structs.AllocationPending, theirs.Status)
}

func TestAReportOutlastsARestartAndAnElection(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.apply(withSpec("a1", "n1", "x"), withSpec("a2", "n1", "x"))
	c.isolate("n1", true)
	require.NoError(t, n1.ownAgent().Report("a1", structs.AllocationFailed))
	require.NoError(t, n1.ownAgent().Report("a1", structs.AllocationRunning), "which does not take the end back")
	n1.stopAgent()
	c.killLeader()
	pending, _ := c.read().Allocation("a1")
	require.Equal(t, structs.AllocationPending, pending.Status)

	c.isolate("n1", false)
	n1.startAgent()
	n1.follow()("a2")
	c.awaitAllocation("a1", structs.AllocationFailed)
}

// The backup would have the node start what has ended, and stop what runs.
func TestAnAgentIsToldOfNoAllocationsAfterARestore(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.apply(withSpec("old", "n1", "x"))
	restore := c.backUp()
	c.apply(structs.DeleteAllocation{ID: "old"}, withSpec("new", "n1", "x"))
	restore()
	c.await("the node has reported", func(snap *state.Snapshot) bool {
		maintenance, _ := snap.Maintenance()
		return maintenance.Restore && len(maintenance.AwaitedNodes) == 0
	})
	client := c.dial(tlsFor(c.ca, nodeRole("n1")))
	c.eventually("the hub holds the list back", func() bool {
		_, err := client.Allocations(c.ctx(), link.AllocationsQuery{Node: "n1"})
		require.Error(t, err)
		return strings.Contains(err.Error(), "after a restore")
	})

	c.apply(structs.DeleteAllocation{ID: "old"}, withSpec("new", "n1", "x"), structs.EndMaintenance{Decision: operator})
	n1.follow()("new")
}
