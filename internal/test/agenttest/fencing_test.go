package agenttest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/structs"
)

// longLease leaves a busy machine enough time to stop its writers before the watchdog acts.
var longLease = times{Election: brisk.Election, DownAfter: brisk.DownAfter, Check: brisk.Check, Lease: 3 * time.Second, Watchdog: 4 * time.Second}

func TestANodeThatIsCutOffFencesItselfWithoutAReset(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, longLease)
	n2 := c.addMachine("n2", machineKind{fencing: true})
	n1, writer := c.withWriter(machineKind{fencing: true, socket: "node.sock"})
	c.addVolume(structs.Volume{ID: "docs", Capabilities: []structs.Capability{{Mode: structs.MultiNodeReaderOnly}}})
	c.apply(placement("reader", "n1", "docs"))
	n1.mounted("reader")
	assert.True(t, n1.armed())
	assert.False(t, n2.armed(), "it has no volume")

	c.isolate("n1", true)
	c.awaitStorage("db attached on m-n1", "docs attached on m-n1", "docs mounted on m-n1", "docs staged on m-n1")
	c.eventually("the watchdog is disarmed", func() bool { return !n1.armed() })
	assert.False(t, writer.running())
	assert.Equal(t, []agent.StopRequest{{Allocation: "a1", Cause: agent.StopLeaseExpired}}, n1.stopRequests())

	// It is back before the leader has fenced it, so its claim stands and is repaired.
	c.isolate("n1", false)
	n1.write("a1")
	assert.True(t, n1.armed())
	assert.Zero(t, n1.boots())
}

func TestANodeThatCannotStopItsWriterIsReset(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, brisk)
	n2 := c.addMachine("n2", machineKind{fencing: true})
	n1, _ := c.withWriter(machineKind{fencing: true, socket: "node.sock"})
	n1.refuseStops(errStuck)
	c.isolate("n1", true)
	c.awaitStatus("n1", structs.NodeDown)
	c.apply(lost("a1"), placement("a2", "n2", "db"))

	// A new leader knows nothing of the last grant, and counts from its own beginning.
	c.stop("s0")
	restarted := time.Now()
	c.start("s0")
	c.awaitStatus("n1", structs.NodeFenced)
	assert.Greater(t, time.Since(restarted), brisk.Lease+3*brisk.Watchdog)
	assert.Equal(t, 1, n1.boots())

	n2.write("a2")
	assert.Equal(t, []string{"a1", "a2"}, turns(t, n2.mounted("a2")))
}

func TestOnlyAnArmedBootIsFenced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, brisk)
	var machines []*machine
	for _, id := range []string{"restarted", "rebooted", "armed"} {
		machines = append(machines, c.addMachine(id, machineKind{fencing: true}))
	}
	machines[1].reset()
	for _, m := range machines[:2] {
		m.stopAgent()
		m.kind.fencing = false
		m.startAgent()
		m.awaitReady()
	}
	for _, m := range machines { // one by one, or the hub would doubt itself
		m.stopAgent()
		c.awaitNode(m.id, "not ready", func(node structs.NodeView) bool { return node.Status != structs.NodeReady })
	}
	c.awaitStatus("armed", structs.NodeFenced)
	c.awaitStatus("restarted", structs.NodeDown)
	c.awaitStatus("rebooted", structs.NodeDown)
}

// The write of an earlier session, whose agent had a watchdog, can commit after this one has begun.
func TestAPromiseThatTheAgentDoesNotKeepGoesOffTheRecord(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1 := c.addMachine("n1", machineKind{})
	c.apply(structs.ArmNode{ID: "n1", BootID: n1.bootID(), SelfFenceTime: time.Minute})
	c.awaitNode("n1", "not armed", func(node structs.NodeView) bool { return node.SelfFenceTime == 0 })
}

func TestARestartUnderTheWatchdogDisturbsNoWorkload(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, times{Check: calm.Check})
	n1, writer := c.withWriter(machineKind{fencing: true})
	n1.stopAgent()
	assert.True(t, n1.armed())
	n1.startAgent()
	n1.mounted("a1")
	assert.True(t, writer.running())
	assert.Empty(t, n1.stopRequests())

	c.apply(lost("a1"))
	c.eventually("the watchdog is disarmed", func() bool { return !n1.armed() })
	assert.Zero(t, n1.boots())
}

func TestALeaderThatHearsFromFewNodesFencesNone(t *testing.T) {
	t.Parallel()
	times := times{DownAfter: 3 * time.Second, Lease: 2 * time.Second, Watchdog: 100 * time.Millisecond}
	c := newCluster(t, 1, times)
	for i := range 3 {
		c.addMachine(fmt.Sprint("n", i), machineKind{fencing: true})
	}
	c.isolate("n1", true)
	c.isolate("n2", true)
	for _, id := range []string{"n1", "n2"} {
		c.awaitNode(id, "silent", func(node structs.NodeView) bool { return node.Silent })
	}
	index := c.read().Index()
	c.addVolume(structs.Volume{ID: "db"})
	_, err := c.read().Try(placement("a1", "n1", "db"))
	assert.ErrorIs(t, err, structs.ReasonNodeUnavailable)
	time.Sleep(times.Lease)
	assert.Equal(t, index+1, c.read().Index(), "nothing but the volume")

	c.isolate("n1", false)
	c.awaitStatus("n2", structs.NodeFenced)
	c.awaitStatus("n1", structs.NodeReady)
}
