package agenttest

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/test/csitest"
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
			Epoch: query.Epoch(c.read()), OnController: onController,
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
