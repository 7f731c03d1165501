package agenttest

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// hold keeps the plugin from serving a method until release is called.
func hold(m *machine, method string) (arrived <-chan struct{}, release func()) {
	first, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(first) })
	m.plugin.On(method, func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
		arrive()
		select {
		case <-released:
			return serve(ctx, request)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return first, func() { close(released) }
}

// The default settle time is longer than the tests' patience.
func TestALeadersCrashCostsNoSettleTime(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"ControllerPublishVolume", "NodePublishVolume"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, calm)
			n1, n2 := c.addMachine("n1", machineKind{}), c.addMachine("n2", machineKind{socket: "node.sock"})
			c.addVolume(structs.Volume{ID: "db"})
			arrived, release := hold(n1, method)
			c.apply(placement("a1", "n1", "db"))
			<-arrived
			c.killLeader()
			c.apply(lost("a1"), placement("a2", "n2", "db"))
			release()
			n2.write("a2")
		})
	}
}

func TestTheHubVouchesOnlyForControllersThatItCanAsk(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	other := c.addMachine("other", machineKind{})
	n1, _ := c.withWriter(machineKind{})
	finished := func(onController bool) bool {
		yes, _ := c.leader().hub.CallsFinished(c.ctx(), structs.TrackRequest{
			Plugin: csitest.Name, ExternalID: "db", ExternalNodeID: n1.externalID(), Node: "n1",
			Epoch: tables.Of(c.read()).EpochIndex, OnController: onController,
		})
		return yes
	}
	assert.True(t, finished(true))

	other.stopAgent()
	c.apply(structs.SetNodeStatus{ID: "other", Down: true})
	assert.False(t, finished(true), "a controller's node is down")
	c.apply(structs.DeleteNode{ID: "other"})
	assert.False(t, finished(true), "a controller has just left the records")
	assert.True(t, finished(false))
}

func TestARestoreAdoptsWhatTheAgentsHave(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, n2 := c.addMachine("n1", machineKind{}), c.addMachine("n2", machineKind{})
	c.addVolume(structs.Volume{ID: "idle"})
	c.addVolume(structs.Volume{ID: "moved"})
	c.apply(placement("before", "n1", "moved"))
	n1.write("before")
	var backup bytes.Buffer
	require.NoError(t, c.leader().Backup(c.ctx(), &backup))

	c.addVolume(structs.Volume{ID: "new"})
	c.apply(placement("on-idle", "n1", "idle"), placement("on-new", "n1", "new"), lost("before"), placement("after", "n2", "moved"))
	writers := []*task{n1.write("on-idle"), n1.write("on-new"), n2.write("after")}
	inUse := c.storage.InUse()
	require.NoError(t, c.leader().Restore(c.ctx(), &backup))

	adopted := func(allocation string) {
		t.Helper()
		c.await(allocation+" is adopted", func(snap *state.Snapshot) bool {
			mounts, _ := snap.Mounts(allocation)
			return len(mounts) == 1
		})
	}
	conflicts := func(want ...string) {
		t.Helper()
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
	adopted("on-idle")
	conflicts("moved", "new")

	c.apply(structs.Register{ID: "new", Plugin: csitest.Name, ExternalID: "new"})
	adopted("on-new")
	c.apply(lost("before"))
	adopted("after")
	conflicts()

	_, inMaintenance := c.read().Maintenance()
	assert.True(t, inMaintenance, "only an operator ends it")
	c.apply(structs.EndMaintenance{Decision: operator})
	c.await("the old claim is released", func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(key("moved"))
		return len(view.Claims()) == 1
	})
	assert.Equal(t, inUse, c.storage.InUse())
	for _, writer := range writers {
		assert.True(t, writer.running())
	}
}
