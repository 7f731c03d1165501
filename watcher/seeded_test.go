package watcher

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var seeds = flag.Int("seeds", 24, "how many histories TestSeededRuns plays")

// simulate has the host's watchers call simulated storage, which judges them.
func (h *host) simulate() *storagesim.Storage {
	storage := storagesim.New(storagesim.Config{HandsOver: true})
	h.configure = func(cfg *Config) { cfg.ControllerDriver, cfg.NodeDriver, cfg.Fencer = storage, storage, storage }
	return storage
}

// The simulator takes one job at a time from Pull. Here Run has them overlap,
// on its own timers. The seed fixes what happens to the watcher, but not the
// order in which its goroutines run.
func TestSeededRuns(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubbleAt(t, structs.FormatLevel-int(seed%2), func(t *testing.T, h *host) { playSeed(t, h, seed) })
		})
	}
}

func playSeed(t *testing.T, h *host, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	nodes, volumes := []string{"n1", "n2", "n3"}, []string{"exclusive", "other", "shared"}
	storage := h.simulate()
	storage.SetBehavior("p", storagesim.Behavior{TracksCalls: seed%3 == 0})
	h.commit(structs.UpsertPlugin{ID: "p", Attach: true, Stage: true}, structs.UpsertController{Plugin: "p", ID: "c", Healthy: true})
	for _, node := range nodes {
		storage.NodeReady(node, node)
		h.commit(structs.UpsertNode{ID: node}, structs.UpsertNodePlugin{Plugin: "p", Node: node, ExternalNodeID: node, Healthy: true})
	}
	for i, mode := range []structs.AccessMode{structs.SingleNodeWriter, structs.SingleNodeWriter, structs.MultiNodeMultiWriter} {
		h.commit(structs.Register{ID: volumes[i], Plugin: "p", ExternalID: volumes[i], Capabilities: []structs.Capability{{Mode: mode}}})
	}
	h.lead(nil)

	var running []string
	end := func(i int) {
		storage.EndAllocation(running[i])
		h.end(running[i])
		running = slices.Delete(running, i, i+1)
	}
	for step := range 60 {
		switch n := random.IntN(20); {
		case n < 6:
			id, node := fmt.Sprint("a", step), pickFrom(random, nodes)
			storage.StartAllocation(id, node)
			_, err := h.try(structs.Plan{Place: []structs.Placement{{
				Allocation: structs.Allocation{ID: id, Node: node}, Volumes: []structs.VolumeRequest{{ID: pickFrom(random, volumes)}},
			}}})
			if err == nil {
				running = append(running, id)
			} else {
				require.ErrorIs(t, err, structs.ReasonInUse)
			}
		case n < 11 && len(running) > 0:
			end(random.IntN(len(running)))
		case n < 16:
			storage.Fail(storagesim.Fault{
				Tally: storagesim.Tally{Call: pickFrom(random, storagesim.Calls[:6])}, Times: 1 + random.IntN(2),
				How:   pickFrom(random, []storagesim.How{storagesim.Error, storagesim.Hang, storagesim.Slow, storagesim.Late, storagesim.Partial}),
				Delay: time.Duration(1+random.IntN(170)) * time.Second,
			})
		case n < 17:
			h.logIsDown.Store(true)
			pass(time.Duration(random.IntN(20)) * time.Second)
			h.logIsDown.Store(false)
		case n < 18 && (seed%2 == 0 || seed%4 == 1):
			// At level 2, only the leader that saw a step knows of it.
			h.stepClock(time.Duration(random.IntN(21)-10) * time.Minute)
		case seed%4 != 1:
			h.depose()
			for range random.IntN(3) {
				require.NoError(t, h.watcher.Resign(t.Context()))
			}
			h.lead(nil)
		}
		if random.IntN(2) == 0 {
			pass(time.Duration(random.IntN(40)) * time.Second)
		}
	}

	storage.Heal()
	const rest = 20 * time.Minute
	pass(rest)
	for _, id := range running {
		h.expect(id, structs.ClaimMounted)
	}
	for len(running) > 0 {
		end(0)
	}
	pass(rest)
	assert.NoError(t, storage.Err())
	assert.Empty(t, tables.Of(h.snapshot()).Sites().List())
	for _, volume := range volumes {
		assert.Empty(t, storage.Effects(storagesim.Disk{Plugin: "p", ExternalID: volume}))
	}

	h.depose()
	for k := range h.watcher.records.byKey {
		assert.NotEqual(t, siteKind, k.kind, "nothing is remembered of finished work")
	}
	assert.Empty(t, h.watcher.running.calls)
	assert.Zero(t, h.watcher.gates.Waiting())
}

func pickFrom[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
