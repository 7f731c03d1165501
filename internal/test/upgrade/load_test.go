package upgrade

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

var (
	servers = []string{"s1", "s2", "s3"}
	nodes   = []string{"n1", "n2", "n3"}
	moving  = []string{"v1", "v2", "v3", "v4"} // volumes that the load moves from node to node
)

func fleet() Write {
	w := Write{
		Policy:      []structs.SetPolicy{{SettleTime: 3 * time.Second}},
		Plugins:     []structs.UpsertPlugin{{ID: "disk", Attach: true, Stage: true}},
		Controllers: []structs.UpsertController{{Plugin: "disk", ID: "c1", Healthy: true}},
	}
	for _, id := range nodes {
		w.Nodes = append(w.Nodes, structs.UpsertNode{ID: id})
		w.NodePlugins = append(w.NodePlugins, structs.UpsertNodePlugin{Plugin: "disk", Node: id, ExternalNodeID: id, Healthy: true})
	}
	for _, id := range append([]string{"steady"}, moving...) {
		w.Volumes = append(w.Volumes, structs.Register{ID: id, Plugin: "disk", ExternalID: id})
	}
	return w
}

func place(allocation, node, volume string) []structs.Plan {
	return []structs.Plan{{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
	}}}}
}

// load moves single-writer volumes from node to node, through all the servers in turn.
type load struct {
	*cluster
	stopped context.Context
	stop    context.CancelFunc
	clients sync.WaitGroup

	// active is held shared for each allocation's life, so that holding it alone pauses the load with every volume free.
	active sync.RWMutex

	mu sync.Mutex
	// receipts are rows that were committed with a write and are never touched again, so that no later write hides its loss.
	receipts []string
}

func (c *cluster) startLoad() *load {
	l := &load{cluster: c}
	l.stopped, l.stop = context.WithCancel(c.t.Context())
	for _, volume := range moving {
		l.clients.Go(func() {
			for serial := 0; l.stopped.Err() == nil; serial++ {
				if err := l.useVolume(volume, serial); err != nil {
					assert.Error(c.t, c.t.Context().Err(), "the load failed: %v", err)
					return
				}
			}
		})
	}
	c.t.Cleanup(l.finish)
	return l
}

func (l *load) finish() {
	l.stop()
	l.clients.Wait()
}

// useVolume takes one allocation from its plan to the release of its volume.
func (l *load) useVolume(volume string, serial int) error {
	l.active.RLock()
	defer l.active.RUnlock()
	id, node := fmt.Sprint(volume, "-", serial), nodes[serial%len(nodes)]
	l.storage.StartAllocation(id, node)
	if err := l.write(serial, id+"-placed", Write{Plans: place(id, node, volume)}); err != nil {
		return err
	}
	if err := l.onAnyServer(serial+1, "WaitMounted", id); err != nil {
		return err
	}
	l.storage.EndAllocation(id)
	if err := l.write(serial+2, id+"-ended", Write{Deletions: []structs.DeleteAllocation{{ID: id}}}); err != nil {
		return err
	}
	return l.onAnyServer(serial, "WaitFree", volume)
}

func (l *load) write(turn int, receipt string, w Write) error {
	w.Allocations = []structs.UpsertAllocation{{ID: receipt, Node: nodes[0]}}
	if err := l.onAnyServer(turn, "Apply", w); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.receipts = append(l.receipts, receipt)
	return nil
}

// onAnyServer passes over servers that are stopped. One that answers must not give an error.
func (l *load) onAnyServer(turn int, method string, argument any) error {
	for ; l.t.Context().Err() == nil; turn++ {
		id := servers[turn%len(servers)]
		err := l.try(id, method, argument, nil)
		if _, answered := errors.AsType[rpc.ServerError](err); answered {
			return fmt.Errorf("%s on %s: %w", method, id, err)
		}
		if err == nil {
			return nil
		}
	}
	return l.t.Context().Err()
}

func (l *load) acknowledged() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.receipts)
}

func (l *load) awaitWrites(n int) {
	l.t.Helper()
	goal := len(l.acknowledged()) + n
	require.Eventually(l.t, func() bool { return len(l.acknowledged()) >= goal || l.t.Failed() }, 3*patience, 5*time.Millisecond)
	require.False(l.t, l.t.Failed())
}

func (l *load) whilePaused(f func()) {
	l.active.Lock()
	defer l.active.Unlock()
	f()
}

// requireAgreement wants every server to have every acknowledged write, at one level and with one digest.
func (l *load) requireAgreement(level int) {
	l.t.Helper()
	l.awaitWrites(20)
	l.whilePaused(func() {
		var states []State
		for len(states) < len(servers) {
			var state State
			l.call(servers[len(states)], "Read", l.acknowledged(), &state)
			if len(states) > 0 && state.Index != states[0].Index {
				states = nil // The watcher had a last word.
				continue
			}
			states = append(states, state)
		}
		for i, state := range states {
			require.Equal(l.t, State{Index: states[0].Index, Digest: states[0].Digest, Level: level}, state, servers[i])
		}
	})
	require.NoError(l.t, l.storage.Err())
}
