package nodesim

import (
	"context"
	"errors"
	"time"

	"github.com/volclaim/volclaim/agent"
)

// machine is a computer with an agent, a plugin and a runner.
type machine struct {
	world *world

	node, externalID string
	hardwareID       string // empty if it has none
	isStranger       bool   // a clone, or no node at all

	selfFences, hasStop, hasController bool
	blind                              bool // its agent cannot see other processes

	mountRoot string
	agentDir  *agentDir
	sealed    map[string]*boot // directories that even root cannot write to, and when they were made so
	diskFull  episodes
	boot      *boot // nil while it is off

	// Faults hold these in place.
	off, agentHeldBack, cutFromStorage           episodes
	pluginDown, callsFail, callsLate, makesLinks episodes

	// These are the reasons that there can be to stop a workload or to reset the machine.
	lastOutOfTouch, lastWithoutAgent time.Time
	mountsDamaged, teardownHindered  episodes

	agentDied   time.Time
	lostJournal bool

	lateMounts int // how many of its mount calls were drawn to be late
}

// boot is all that a machine loses when it goes off.
type boot struct {
	id   string
	life context.Context
	end  context.CancelFunc

	mounts map[string]*filesystem
	hidden map[string]*filesystem // beneath a later mount of the mount root
	dirs   map[string]bool
	links  map[string]bool

	writers  []*writer
	agent    *agentProcess // nil while there is none
	watchdog *time.Timer   // nil unless it counts down

	targets      map[string]bool // the paths that the plugin has published at
	sockets      []string        // the plugin listens on the last
	pluginRun    int             // how often the plugin has exited
	pluginChange signal

	hasFaultyPlugin bool

	vanished []string // the paths of mounts that did
}

// filesystem is what a stage makes, and the mounts on it share.
type filesystem struct {
	id   int
	disk *disk // nil for a directory of the machine's own disk

	dead, readOnly, hung bool
}

func (fs *filesystem) writable() bool { return !fs.dead && !fs.readOnly && !fs.hung }

// episodes are the times in which something holds. They may overlap.
type episodes struct {
	open  int
	ended time.Time
}

func (e *episodes) begin() (end func()) {
	e.open++
	return func() { e.open, e.ended = e.open-1, time.Now() }
}

func (e *episodes) now() bool                   { return e.open > 0 }
func (e *episodes) within(d time.Duration) bool { return e.now() || time.Since(e.ended) < d }

func (m *machine) String() string {
	if m.isStranger {
		return m.node + "'"
	}
	return m.node
}

func (m *machine) getNewRootDisk() { m.agentDir, m.sealed = newAgentDir(), map[string]*boot{} }

func (m *machine) powerOn() {
	w := m.world
	m.boot = &boot{
		id: w.name("boot"), sockets: []string{"csi.sock"}, targets: map[string]bool{},
		mounts: map[string]*filesystem{}, dirs: map[string]bool{}, hidden: map[string]*filesystem{}, links: map[string]bool{},
	}
	m.boot.life, m.boot.end = context.WithCancel(w.ctx)
	w.note("%s is on, in %s", m, m.boot.id)
	m.superviseAgent()
	for _, j := range w.host.jobs {
		if a := j.current; a != nil && a.machine == m {
			m.run(a)
		}
	}
}

// powerOff ends the boot at once. The machine stays off until release is called.
func (m *machine) powerOff() (release func()) {
	if b := m.boot; b != nil {
		m.world.note("%s is off", m)
		b.end()
		b.stopWatchdog()
		m.boot, m.agentDir = nil, m.agentDir.afterPowerLoss()
	}
	end := m.off.begin()
	return func() {
		end()
		if !m.off.now() && m.world.ctx.Err() == nil {
			m.powerOn()
		}
	}
}

// agentProcess is one run of an agent. Once it is killed, nothing that it does has any effect.
type agentProcess struct {
	machine *machine
	boot    *boot
	dir     *agentDir
	agent   *agent.Agent
	life    context.Context
	kill    context.CancelFunc
}

var errKilled = errors.New("the process was killed")

func (p *agentProcess) killed() bool { return p.life.Err() != nil }

// superviseAgent starts an agent whenever there is none, as systemd would.
func (m *machine) superviseAgent() {
	w, b := m.world, m.boot
	w.spawn(func() {
		for b.agent == nil && w.sleepWithin(b.life, w.between(200*time.Millisecond, time.Second)) {
			if !m.agentHeldBack.now() {
				b.agent = m.launch(m.agentDir, m.selfFences)
			}
		}
	})
}

// launch starts an agent, or returns nil if that refuses to start.
func (m *machine) launch(dir *agentDir, selfFences bool) *agentProcess {
	w := m.world
	p := &agentProcess{machine: m, boot: m.boot, dir: dir}
	p.life, p.kill = context.WithCancel(m.boot.life)
	config := agent.Config{
		Node: m.node, InsecureAllowPlaintext: true, Dir: "/agent", MountRoot: m.mountRoot, Logger: w.logger().With("pid", w.name("agent")),
	}
	for _, s := range w.cluster.servers {
		config.Servers = append(config.Servers, s.address)
	}
	if m.hasStop {
		config.Stop = p.stop
	}
	if selfFences {
		config.Watchdog = watchdog{p}
	}
	p.plugInto(&config)
	var err error
	w.outside(func() { p.agent, err = agent.Start(config) })
	if err != nil {
		w.note("%s: the agent does not start: %v", m, err)
		p.kill()
		return nil
	}
	w.actors.Go(func() {
		<-p.life.Done()
		_ = p.agent.Close()
	})
	w.note("%s: an agent runs", m)
	return p
}

func (m *machine) killAgent() {
	if m.boot != nil && m.boot.agent != nil {
		m.world.note("%s: the agent is killed", m)
		m.boot.agent.kill()
		m.boot.agent = nil
		// With no lease between two deaths, the watchdog runs out before any agent gets to stop the writers.
		if !m.inTouch() && time.Since(m.agentDied) < watchdogTimeout {
			m.lastWithoutAgent = time.Now()
		}
		m.agentDied = time.Now()
		m.superviseAgent()
	}
}

type watchdog struct{ *agentProcess }

func (d watchdog) Arm(timeout time.Duration) error {
	w := d.machine.world
	defer w.enter()()
	if d.killed() {
		return errKilled
	}
	if d.boot.watchdog != nil {
		d.boot.watchdog.Reset(timeout)
		return nil
	}
	d.boot.watchdog = time.AfterFunc(timeout, func() { w.spawn(d.reset) })
	return nil
}

func (d watchdog) Disarm() error {
	defer d.machine.world.enter()()
	if d.killed() {
		return errKilled
	}
	d.boot.stopWatchdog()
	return nil
}

func (b *boot) stopWatchdog() {
	if b.watchdog != nil {
		b.watchdog.Stop()
		b.watchdog = nil
	}
}

func (d watchdog) reset() {
	m, w := d.machine, d.machine.world
	if d.boot.life.Err() != nil {
		return
	}
	w.note("%s: the watchdog resets the machine", m)
	w.resets++
	cannotFenceItself := m.lostTouchLately() && m.teardownHindered.within(lately)
	if !cannotFenceItself && time.Since(m.lastWithoutAgent) > lately {
		w.fail(healthyReset, "%s", m)
	}
	defer m.powerOff()()
	w.linger(2*time.Second, 15*time.Second)
}

// lately is how long a trouble can have consequences: a lease, and the watchdog's timeout after it.
const lately = 35 * time.Second

// watchdogTimeout is the agents' default.
const watchdogTimeout = 8 * time.Second

// inTouch reports whether the machine's agent could have a lease.
func (m *machine) inTouch() bool {
	w := m.world
	leader := w.cluster.leader
	return m.boot != nil && leader != nil && w.network.cuts[route{m, leader}] == 0 && !w.amnesia.now() && !w.contested(m)
}

func (m *machine) lostTouchLately() bool { return time.Since(m.lastOutOfTouch) < lately }

// noteTrouble keeps the times of the machine's troubles current.
func (m *machine) noteTrouble() {
	if !m.inTouch() || m.agentHeldBack.now() {
		m.lastOutOfTouch = time.Now()
	}
	if m.agentHeldBack.now() {
		m.lastWithoutAgent = time.Now()
	}
}

func (m *machine) hadReasonToStop(cause agent.StopCause) bool {
	if cause == agent.StopLeaseExpired || cause == agent.StopOver {
		return m.lostTouchLately()
	}
	return m.mountsDamaged.within(lately) || m.lostTouchLately()
}

// contested reports whether another machine that is on has m's node ID.
func (w *world) contested(m *machine) bool {
	for _, other := range w.machines {
		if other != m && other.node == m.node && other.boot != nil {
			return true
		}
	}
	return false
}
