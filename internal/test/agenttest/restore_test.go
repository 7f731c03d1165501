package agenttest

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

	c.addVolume(structs.Volume{ID: "new"})
	c.apply(placement("on-idle", "n1", "idle"), placement("on-new", "n1", "new"), lost("a1"), placement("a2", "n2", "db"))
	writers := []*task{n1.write("on-idle"), n1.write("on-new"), n2.write("a2")}
	inUse := c.storage.InUse()
	restore()
	c.awaitAdoption("on-idle")
	c.awaitConflicts("db", "new")

	c.apply(structs.Register{ID: "new", Plugin: csitest.Name, ExternalID: "new"})
	c.awaitAdoption("on-new")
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

func TestMaintenanceThatEndsTooSoonStartsNoSecondWriter(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	c.withWriter(machineKind{})
	n2 := c.addMachine("n2", machineKind{})
	restore := c.backUp()
	c.apply(lost("a1"), placement("a2", "n2", "db"))
	writer, inUse := n2.write("a2"), c.storage.InUse()
	restore()
	c.awaitConflicts("db")

	// The records have a1 on n1, where its mount is missing and would be repaired.
	c.apply(structs.EndMaintenance{Decision: operator})
	c.awaitFailure("db", "has the disk mounted with no record")
	assert.Equal(t, inUse, c.storage.InUse())

	c.apply(structs.StartMaintenance{Decision: operator})
	c.apply(giveWay("a1", "n1", "db")...)
	c.awaitAdoption("a2")
	assert.True(t, writer.running())
}

func TestAConflictGoesWithItsNode(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	restore := c.backUp()
	n1, _ := c.withWriter(machineKind{})
	restore()
	c.awaitConflicts("db")
	n1.stopAgent()
	c.apply(structs.DeleteNode{ID: "n1", Terminated: true})
	c.awaitConflicts()
}
