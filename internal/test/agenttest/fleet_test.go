package agenttest

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// idleWatchdog is for agents that mount nothing, and so only test theirs.
type idleWatchdog struct{}

func (idleWatchdog) Arm(time.Duration) error { return nil }
func (idleWatchdog) Disarm() error           { return nil }

// startFleet starts agents that fence themselves, each with a plugin of its own.
func startFleet(spec agentSpec, ca authority.Authority) error {
	if err := os.Setenv("TMPDIR", spec.Dir); err != nil { // where the backend makes its directory
		return err
	}
	storage, err := csitest.New(csitest.Everything())
	if err != nil {
		return err
	}
	for i := range spec.Fleet {
		one := spec
		one.Node = fmt.Sprint("n", i)
		one.Dir = filepath.Join(spec.Dir, one.Node)
		cfg := one.config(ca, func(context.Context, agent.StopRequest) error { return nil }, idleWatchdog{})
		cfg.PluginDir = one.Dir
		if err := os.Mkdir(one.Dir, 0o700); err != nil {
			return err
		}
		if _, err := storage.Serve(csitest.Role{Machine: one.Node, Controller: true, Socket: filepath.Join(one.Dir, "csi.sock")}); err != nil {
			return err
		}
		if _, err := agent.Start(cfg); err != nil {
			return err
		}
	}
	return nil
}

// addFleet connects agents in one other process straight to the first server, and returns once all are on record.
func (c *cluster) addFleet(size int) {
	hub := c.network.await(route{to: port{"s0", "hub"}})
	p := c.spawn(agentSpec{Fleet: size, Dir: c.storage.Dir(), BootID: "boot", Servers: []string{hub}, Times: c.times, Fencing: true}, io.Discard)
	c.t.Cleanup(func() { assert.NoError(c.t, p.Close()) })
	require.Eventually(c.t, func() bool {
		nodes, _ := c.read().Nodes(state.Paging{})
		ready := 0
		for _, node := range nodes.Items {
			if node.Status == structs.NodeReady && node.SelfFenceTime != 0 && len(node.Plugins) == 1 && node.Plugins[0].Healthy {
				ready++
			}
		}
		return ready == size
	}, 2*patience, 500*time.Millisecond)
}

func TestIdleAgentsWriteNothing(t *testing.T) {
	t.Parallel()
	const heartbeats = 10
	times := times{DownAfter: calm.DownAfter, Lease: 2 * time.Second, Watchdog: time.Second}
	c := newCluster(t, 1, times)
	c.addFleet(20)
	index := c.read().Index()
	time.Sleep(heartbeats * times.Lease / 10)
	assert.Equal(t, index, c.read().Index())
}

func TestAnElectionCostsNoHandshake(t *testing.T) {
	t.Parallel()
	times := calm
	times.Check = time.Minute // no usage report has a connection when the search wants it
	c := newCluster(t, 3, times)
	n1 := c.addMachine("n1", machineKind{})
	before := map[string]int{}
	for _, id := range c.ids {
		c.eventually("the agent has dialled "+id, func() bool {
			before[id] = c.dials(route{"n1", port{id, "hub"}})
			return before[id] > 0
		})
	}
	delete(before, c.killLeader())
	c.addVolume(structs.Volume{ID: "db"})
	c.apply(placement("a1", "n1", "db"))
	n1.mounted("a1")
	for id, dials := range before {
		assert.Equal(t, dials, c.dials(route{"n1", port{id, "hub"}}), id)
	}
}

// BenchmarkIdleAgents measures what 2,000 idle agents, each with a lease, cost their
// server. One operation is ten seconds.
func BenchmarkIdleAgents(b *testing.B) {
	const size = 2000
	c := newCluster(b, 1, times{Check: time.Minute}) // which spares only the agents' process
	memoryBefore := liveBytes()
	c.addFleet(size)
	index, cpuBefore := c.read().Index(), cpuTime(b)
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	b.ReportMetric(100*float64(cpuTime(b)-cpuBefore)/float64(b.Elapsed()), "%-of-a-core")
	b.ReportMetric(float64(liveBytes()-memoryBefore)/size/1024, "KiB/agent")
	b.ReportMetric(float64(c.read().Index()-index), "entries")
	assert.Equal(b, index, c.read().Index())
}

// liveBytes is the heap in use, and the goroutines' stacks.
func liveBytes() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func cpuTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkFailover measures, with the default times, how long a volume is without a
// writer when its node is cut off. The host places the successor once the node is down.
func BenchmarkFailover(b *testing.B) {
	c := newCluster(b, 3, times{})
	c.addMachine("controller", machineKind{process: true})
	kind := machineKind{fencing: true, process: true, socket: "node.sock"}
	from, to := c.addMachine("n1", kind), c.addMachine("n2", kind)
	c.addVolume(structs.Volume{ID: "db"})
	c.apply(placement("a0", from.id, "db"))
	from.write("a0")
	for i := 0; b.Loop(); i++ {
		old, successor := fmt.Sprint("a", i), fmt.Sprint("a", i+1)
		c.isolate(from.id, true)
		c.awaitStatus(from.id, structs.NodeDown)
		c.apply(lost(old), placement(successor, to.id, "db"))
		to.write(successor)

		b.StopTimer()
		c.isolate(from.id, false)
		from.awaitReady()
		from, to = to, from
		b.StartTimer()
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/failover")
}
