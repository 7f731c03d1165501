package agenttest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// guest is a hub on a host's log of one server.
type guest struct {
	*volclaim.Guest
	c *cluster

	// deposed fails the barrier, while the host still believes that it leads and forwards its writes.
	deposed  atomic.Bool
	refusals atomic.Int64
}

func (c *cluster) addGuest() *guest {
	g, h, machine := &guest{c: c}, c.newHub("s0"), fsm.New()
	var log sync.Mutex
	var index uint64
	var err error
	g.Guest, err = volclaim.NewGuest(volclaim.GuestConfig{
		Config: volclaim.Config{ControllerDriver: h, NodeDriver: h, Logger: c.logger("s0")}, FSM: machine,
		Propose: func(_ context.Context, entry []byte) ([]state.Outcome, error) {
			log.Lock()
			defer log.Unlock()
			index++
			return machine.ApplyAt(index, entry)
		},
		Barrier: func(context.Context) error {
			if g.deposed.Load() {
				g.refusals.Add(1)
				return volclaim.ErrNotLeader
			}
			return nil
		},
	})
	require.NoError(c.t, err)
	var leading sync.WaitGroup
	leading.Go(func() { assert.ErrorIs(c.t, g.Lead(context.Background()), volclaim.ErrClosed) })
	stopHub := c.serveHub("s0", h, g.Engine)
	c.ids = []string{"s0"}
	c.t.Cleanup(func() {
		stopHub()
		assert.NoError(c.t, g.Close())
		leading.Wait()
	})
	return g
}

func (g *guest) apply(commands ...structs.Command) {
	_, err := g.Apply(g.c.ctx(), commands...)
	require.NoError(g.c.t, err)
}

func (g *guest) node(id string) structs.NodeView {
	snap, err := g.Read(g.c.t.Context(), volclaim.ReadOptions{Local: true})
	require.NoError(g.c.t, err)
	node, _ := snap.Node(id)
	return node
}

func TestADeposedLeaderGrantsNoLeaseAndJudgesNobody(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0, brisk)
	g := c.addGuest()
	n1 := c.newMachine("n1", machineKind{fencing: true})
	g.apply(structs.RaiseFormat{Level: 2})
	n1.startAgent()
	c.storage.Create("db", nil)
	g.apply(structs.Register{ID: "db", Plugin: csitest.Name, ExternalID: "db"})
	c.eventually("the node is armed, and takes a volume", func() bool {
		_, err := g.Apply(t.Context(), placement("a1", "n1", "db"))
		return err == nil && g.node("n1").SelfFenceTime != 0
	})
	writer := n1.write("a1")

	// It grants no lease, though it hears every heartbeat. Nor does it judge a silence that is its own doing.
	g.deposed.Store(true)
	c.eventually("the writer stops", func() bool { return !writer.running() })
	assert.Contains(t, n1.stopRequests(), agent.StopRequest{Allocation: "a1", Cause: agent.StopLeaseExpired})
	n1.stopAgent()
	refusals := g.refusals.Load()
	c.eventually("several verdicts are held back", func() bool { return g.refusals.Load() > refusals+3 })
	assert.Equal(t, structs.NodeReady, g.node("n1").Status)
}
