package agenttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

// runningAgent is an agent in this process or in another.
type runningAgent interface {
	WaitMounted(ctx context.Context, allocation string) ([]structs.Mount, error)
	Close() error
}

// machine is a node: its plugin, its agent, the host's runner, and its watchdog.
type machine struct {
	c      *cluster
	id     string
	dir    string
	plugin *csitest.Instance
	kind   machineKind

	// configure has the last word on the configuration of an agent in this process.
	configure func(*agent.Config)

	power sync.Mutex // held while it is reset, or its agent is started

	mu      sync.Mutex
	boot    int
	agent   runningAgent // nil while there is none
	tasks   map[string]*task
	stops   []agent.StopRequest
	refusal error // what the runner answers to a stop, if it fails

	timer  *time.Timer // nil while the watchdog is disarmed
	resets sync.WaitGroup
}

type machineKind struct {
	fencing bool   // it has a watchdog
	process bool   // its agent is a process of its own
	socket  string // the name of its plugin's socket, if not csi.sock
}

// newMachine returns a machine whose plugin runs, and whose agent does not.
func (c *cluster) newMachine(id string, kind machineKind) *machine {
	m := &machine{
		c: c, id: id, kind: kind, dir: filepath.Join(c.storage.Dir(), id), tasks: map[string]*task{}, configure: func(*agent.Config) {},
	}
	socket := filepath.Join(m.dir, "plugins", "test", cmp.Or(kind.socket, "csi.sock"))
	require.NoError(c.t, os.MkdirAll(filepath.Dir(socket), 0o700))
	var err error
	m.plugin, err = c.storage.Serve(csitest.Role{Machine: m.externalID(), Controller: true, Socket: socket})
	require.NoError(c.t, err)
	c.t.Cleanup(func() {
		m.stopAgent()
		m.stopTasks()
		m.mu.Lock()
		m.disarm()
		m.boot++ // so that no late word from an agent arms it again
		m.mu.Unlock()
		m.resets.Wait()
	})
	return m
}

// addMachine returns a machine that is ready for volumes.
func (c *cluster) addMachine(id string, kind machineKind) *machine {
	m := c.newMachine(id, kind)
	m.startAgent()
	m.awaitReady()
	return m
}

func (m *machine) awaitReady() {
	m.c.t.Helper()
	m.c.awaitNode(m.id, "ready for volumes", func(node structs.NodeView) bool {
		healthy := len(node.Plugins) == 1 && node.Plugins[0].Healthy
		return node.Status == structs.NodeReady && healthy && node.BootID == m.bootID() && m.kind.fencing == (node.SelfFenceTime != 0)
	})
}

func (m *machine) externalID() string { return "m-" + m.id }

func (m *machine) bootID() string { return fmt.Sprint(m.id, "-boot-", m.boots()) }

func (m *machine) spec() agentSpec {
	spec := agentSpec{Node: m.id, Dir: m.dir, BootID: m.bootID(), Times: m.c.times, Fencing: m.kind.fencing}
	for _, id := range m.c.ids {
		spec.Servers = append(spec.Servers, m.c.entrance(route{m.id, port{id, "hub"}}))
	}
	return spec
}

func (m *machine) config() agent.Config {
	cfg := m.spec().config(m.c.ca, m.stop, watchdog{m, m.boots()})
	cfg.Logger = m.c.logger(m.id)
	m.configure(&cfg)
	return cfg
}

// startAgent starts an agent, unless there is one.
func (m *machine) startAgent() {
	m.power.Lock()
	defer m.power.Unlock()
	if m.currentAgent() != nil {
		return
	}
	var started runningAgent
	if m.kind.process {
		started = m.spawnAgent()
	} else {
		a, err := agent.Start(m.config())
		require.NoError(m.c.t, err)
		started = a
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.agent = started
}

func (m *machine) currentAgent() runningAgent {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.agent
}

// stopAgent closes an agent in this process, and kills one in another.
func (m *machine) stopAgent() {
	m.mu.Lock()
	a := m.agent
	m.agent = nil
	m.mu.Unlock()
	if a != nil {
		assert.NoError(m.c.t, a.Close())
	}
}

// reset ends all that runs on the machine, and takes its mounts away. It stays off until startAgent.
func (m *machine) reset() {
	m.power.Lock()
	defer m.power.Unlock()
	m.stopTasks()
	m.stopAgent()
	m.stopTasks()
	m.plugin.Stop() // with any call that it has yet to serve
	defer func() { assert.NoError(m.c.t, m.plugin.Start()) }()
	assert.NoError(m.c.t, m.c.storage.Reboot(m.externalID()))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disarm()
	m.timer = nil
	m.boot++
}

func (m *machine) boots() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.boot
}

// watchdog is that of one boot of a machine.
type watchdog struct {
	m    *machine
	boot int
}

func (w watchdog) Arm(timeout time.Duration) error {
	return w.change(func(m *machine) {
		m.resets.Add(1)
		m.timer = time.AfterFunc(timeout, func() {
			defer m.resets.Done()
			m.c.logger(m.id).Warn("the watchdog resets the machine")
			m.reset()
		})
	})
}

func (w watchdog) Disarm() error { return w.change(func(*machine) {}) }

// change stops the countdown, unless that is too late, and then calls next.
func (w watchdog) change(next func(*machine)) error {
	w.m.mu.Lock()
	defer w.m.mu.Unlock()
	if w.boot == w.m.boot && w.m.disarm() {
		next(w.m)
	}
	return nil
}

// disarm reports whether it came in time. The caller holds mu.
func (m *machine) disarm() bool {
	if m.timer == nil {
		return true
	}
	if !m.timer.Stop() {
		return false
	}
	m.resets.Done()
	m.timer = nil
	return true
}

func (m *machine) armed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.timer != nil
}

// task is an allocation that the runner has taken on.
type task struct {
	cancel  context.CancelFunc
	done    chan struct{}
	written atomic.Int64
}

// run starts an allocation, unless it runs. It writes to its one volume until it is stopped.
func (m *machine) run(allocation string) *task {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.tasks[allocation]; t != nil {
		return t
	}
	ctx, cancel := context.WithCancel(context.Background())
	t, a := &task{cancel: cancel, done: make(chan struct{})}, m.agent
	m.tasks[allocation] = t
	go func() {
		defer close(t.done)
		if a != nil {
			if mounts, err := a.WaitMounted(ctx, allocation); err == nil && ctx.Err() == nil {
				m.c.writers.write(ctx, allocation, mounts[0], &t.written)
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.tasks, allocation)
	}()
	return t
}

// write runs an allocation, and returns once it has written.
func (m *machine) write(allocation string) (t *task) {
	m.c.t.Helper()
	m.c.eventually(allocation+" writes on "+m.id, func() bool {
		t = m.run(allocation)
		return t.written.Load() > 0
	})
	return t
}

func (t *task) running() bool {
	select {
	case <-t.done:
		return false
	default:
		return true
	}
}

// stop is the runner's callback.
func (m *machine) stop(_ context.Context, r agent.StopRequest) error {
	m.mu.Lock()
	m.stops = append(m.stops, r)
	t, refusal := m.tasks[r.Allocation], m.refusal
	m.mu.Unlock()
	if t != nil && refusal == nil {
		t.cancel()
		<-t.done
	}
	return refusal
}

var errStuck = errors.New("the process is in uninterruptible sleep")

func (m *machine) refuseStops(refusal error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refusal = refusal
}

func (m *machine) stopRequests() []agent.StopRequest {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.stops)
}

func (m *machine) stopTasks() {
	m.mu.Lock()
	tasks := slices.Collect(maps.Values(m.tasks))
	m.mu.Unlock()
	for _, t := range tasks {
		t.cancel()
		<-t.done
	}
}

// mounted returns the one mount of an allocation.
func (m *machine) mounted(allocation string) structs.Mount {
	m.c.t.Helper()
	mounts, err := m.currentAgent().WaitMounted(m.c.ctx(), allocation)
	require.NoError(m.c.t, err)
	require.Len(m.c.t, mounts, 1)
	return mounts[0]
}
