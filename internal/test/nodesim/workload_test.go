package nodesim

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/structs"
)

const writeInterval = 500 * time.Millisecond

// writer is a process that writes to a volume.
type writer struct {
	pid        int
	allocation *allocation
	path       string

	// held is set for a process in a container, whose own copy of the mount outlasts
	// the agent's. Any other looks its path up for each write.
	held *filesystem

	// escaped says that the runner has lost track of it, so that no stop ends it.
	escaped bool

	wrote bool
}

func (m *machine) reachedBy(p *writer) *filesystem { return cmp.Or(p.held, m.boot.mounts[p.path]) }

// write makes one write, and judges it.
func (m *machine) write(p *writer) {
	w, j := m.world, p.allocation.job
	fs := m.reachedBy(p)
	mounted := fs != nil
	if !mounted && (m.sealed[p.path] != nil || !m.boot.dirs[p.path]) || mounted && !fs.writable() {
		return
	}
	if !mounted || fs.disk == nil {
		w.fail(writeAstray, "%s wrote to the own disk of %s, at %s", p.allocation.id, m, p.path)
		return
	}
	d := fs.disk
	switch {
	case d.deleted:
		w.fail(deletedInUse, "%s on %s writes to %s", p.allocation.id, m, d.id)
	case w.storage.attaches && !d.attachedTo(m):
		w.fail(detachedInUse, "%s on %s writes to %s", p.allocation.id, m, d.id)
	case p.wrote && d.lastWriter != p:
		w.fail(twoWriters, "%s on %s finds that %s wrote to %s between two of its own writes", p.allocation.id, m, d.lastWriter.allocation.id, d.id)
	case j.data != nil && j.data != d:
		w.fail(writeLost, "%s got the disk %s, and the data of %s is on %s", p.allocation.id, d.id, j.volume, j.data.id)
	}
	p.wrote = true
	d.lastWriter, j.data = p, d
	p.allocation.wroteAt = time.Now()
}

// writeAll lets every process write. It also follows each change of storage or of a
// mount table, so that no moment of danger falls between two writes.
func (w *world) writeAll() {
	for _, m := range w.machines {
		if m.boot != nil {
			for _, p := range m.boot.writers {
				m.write(p)
			}
		}
	}
}

// crashOnErrors ends the processes whose volume has died, where the agent has no way to stop them.
func (m *machine) crashOnErrors() {
	if m.boot != nil && !m.hasStop {
		m.boot.writers = slices.DeleteFunc(m.boot.writers, func(p *writer) bool { return p.held.dead && m.world.oneIn(20) })
	}
}

// uses reports whether a process can still write to a disk.
func (m *machine) uses(d *disk) bool {
	return m.boot != nil && slices.ContainsFunc(m.boot.writers, func(p *writer) bool {
		fs := m.reachedBy(p)
		return fs != nil && fs.disk == d && fs.writable()
	})
}

func (m *machine) hasMounted(d *disk) bool {
	return m.boot != nil && slices.ContainsFunc(slices.Collect(maps.Values(m.boot.mounts)), func(fs *filesystem) bool { return fs.disk == d })
}

// run is the runner: it starts an allocation once its volume is mounted, and again
// after each stop, until it is over. It does the four duties of the manual.
func (m *machine) run(a *allocation) {
	w, b := m.world, m.boot
	if a.runIn == b {
		return // it was placed just as the machine came on
	}
	a.runIn = b
	running := func() bool { return slices.ContainsFunc(b.writers, a.owns) }
	w.spawn(func() {
		for ; m.boot == b && !a.over && w.ctx.Err() == nil; w.sleep(time.Second) {
			if p := b.agent; p != nil && !running() {
				m.startOnceMounted(p, a)
			}
		}
	})
}

func (a *allocation) owns(p *writer) bool { return p.allocation == a && !p.escaped }

func (m *machine) startOnceMounted(p *agentProcess, a *allocation) {
	w := m.world
	starting, cancel := context.WithCancel(p.life)
	defer cancel()
	a.cancelStart = cancel
	var mounts []structs.Mount
	var err error
	w.outside(func() { mounts, err = p.agent.WaitMounted(starting, a.id) })
	if err != nil || starting.Err() != nil || len(mounts) == 0 {
		return
	}
	w.serial++
	process := &writer{pid: w.serial, allocation: a, path: mounts[0].Path}
	if a.job.inContainer || !m.hasStop {
		if process.held = m.boot.mounts[process.path]; process.held == nil {
			return // It has just vanished, and the runtime refuses to bind a bare directory.
		}
	}
	w.note("%s: %s starts", m, a.id)
	m.boot.writers = append(m.boot.writers, process)
	w.writersStarted++
	m.write(process)
	w.writeAll()
}

// kill ends an allocation's processes, and any start that is under way.
func (m *machine) kill(a *allocation) {
	if a.cancelStart != nil {
		a.cancelStart()
	}
	if m.boot != nil {
		m.boot.writers = slices.DeleteFunc(m.boot.writers, a.owns)
	}
}

// stop is the agent's Stop.
func (p *agentProcess) stop(ctx context.Context, r agent.StopRequest) error {
	m, w := p.machine, p.machine.world
	defer w.enter()()
	if !w.sleepWithin(ctx, w.between(time.Millisecond, 300*time.Millisecond)) || p.killed() {
		return errors.New("the stop was interrupted")
	}
	a := w.host.allocations[r.Allocation]
	if a == nil || a.machine != m {
		return nil
	}
	w.note("%s: the agent stops %s: %s", m, a.id, r.Cause)
	if slices.ContainsFunc(m.boot.writers, a.owns) && !a.givenUp && !m.hadReasonToStop(r.Cause) {
		w.fail(healthyStop, "%s on %s, as %s", a.id, m, r.Cause)
	}
	m.kill(a)
	a.over = a.over || r.Cause == agent.StopOver
	return nil
}
