package nodesim

import (
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// The mounts.

// damage does something to the mount of one of a machine's writers.
func (m *machine) damage(do func(*writer, *filesystem)) {
	if m.boot == nil || len(m.boot.writers) == 0 {
		return
	}
	p := pick(m.world, m.boot.writers)
	if fs := m.boot.mounts[p.path]; fs != nil {
		do(p, fs)
	}
}

func mountVanishes(w *world, m *machine) {
	m.damage(func(p *writer, _ *filesystem) {
		defer m.mountsDamaged.begin()()
		delete(m.boot.mounts, p.path)
		m.boot.vanished = append(m.boot.vanished, p.path)
		w.writeAll()
	})
}

// The workload has its mount still, but the next one on the machine would not.
func stageVanishes(w *world, m *machine) {
	m.damage(func(p *writer, fs *filesystem) {
		defer m.mountsDamaged.begin()()
		for path, other := range m.boot.mounts {
			if other == fs && path != p.path && !m.boot.targets[path] {
				delete(m.boot.mounts, path)
			}
		}
		w.succeedInPlace(p.allocation)
	})
}

// As by "mount --bind ROOT ROOT".
func mountsAreCovered(w *world, m *machine) {
	m.damage(func(*writer, *filesystem) {
		defer m.mountsDamaged.begin()()
		maps.Copy(m.boot.hidden, m.boot.mounts)
		clear(m.boot.mounts)
		w.writeAll()
	})
}

func mountDies(_ *world, m *machine) {
	m.damage(func(_ *writer, fs *filesystem) {
		defer m.mountsDamaged.begin()()
		fs.dead = true
	})
}

func (m *machine) killFilesystems() {
	if m.boot == nil {
		return
	}
	for _, fs := range m.boot.mounts {
		fs.dead = true
	}
	for _, p := range m.boot.writers {
		if p.held != nil {
			p.held.dead = true
		}
	}
}

// Whichever workload finds that it cannot write gives up after a while, and is replaced.
func mountTurnsReadOnly(w *world, m *machine) {
	m.damage(func(p *writer, fs *filesystem) {
		defer m.mountsDamaged.begin()()
		fs.readOnly = true
		w.linger(5*time.Second, 20*time.Second)
		w.succeedInPlace(p.allocation.job.current)
	})
}

func mountHangs(w *world, m *machine) {
	m.damage(func(_ *writer, fs *filesystem) {
		began := time.Now()
		fs.hung = true
		w.linger(5*time.Second, 50*time.Second)
		if m.mountsDamaged.within(time.Since(began) + lately) {
			m.mountsDamaged.begin()() // that can be seen only now
		}
		fs.hung = false
		w.mountAnswers.raise()
	})
}

// The plugin and storage.

func callsFail(w *world, m *machine) {
	defer m.callsFail.begin()()
	defer m.teardownHindered.begin()()
	w.linger(5*time.Second, 30*time.Second)
}

func callsLandLate(w *world, _ *machine) {
	for _, m := range w.fleet() {
		defer m.callsLate.begin()()
		defer m.teardownHindered.begin()()
	}
	w.linger(10*time.Second, 30*time.Second)
}

// It may come back on a new socket, and leave the old one behind.
func pluginRestarts(w *world, m *machine) {
	b := m.boot
	if b == nil {
		return
	}
	defer b.pluginChange.raise()
	defer m.pluginDown.begin()()
	defer m.teardownHindered.begin()()
	b.pluginRun++
	b.pluginChange.raise()
	w.linger(100*time.Millisecond, 20*time.Second)
	if w.oneIn(2) {
		b.sockets = append(b.sockets, w.name("csi")+".sock")
	}
}

// Another plugin appears, which gives every machine the same name.
func pluginIsRefused(w *world, _ *machine) {
	for _, m := range w.fleet() {
		if m.boot != nil {
			m.boot.hasFaultyPlugin = true
		}
	}
}

// For a while the plugin puts a link where a mount belongs. The host replaces what has not started.
func pluginMakesLinks(w *world, m *machine) {
	end := m.makesLinks.begin()
	w.linger(10*time.Second, 40*time.Second)
	end()
	for _, j := range w.host.jobs {
		if a := j.current; a != nil && a.machine == m {
			w.succeedInPlace(a)
		}
	}
}

// Someone attaches an idle disk to a machine of their own, and works on it. The job
// starts again once the audit has found that, as nothing could know of it sooner.
func strayAttachment(w *world, _ *machine) {
	j := pick(w, w.host.jobs)
	resume := j.idle.begin()
	if !w.storage.attaches || !w.awaitFree(j) {
		resume()
		return
	}
	d := j.data
	outsider := &machine{world: w, node: w.name("outsider"), externalID: w.name("outsider"), isStranger: true}
	intruder := &writer{allocation: &allocation{id: outsider.node, job: j}, held: &filesystem{disk: d}}
	outsider.boot = &boot{writers: []*writer{intruder}}
	d.devices[outsider.externalID] = w.name("device")
	w.machines = append(w.machines, outsider)
	defer func() { outsider.boot = nil }()

	isKnown := func() bool {
		volume, _ := w.cluster.committed.Volume(j.key())
		return slices.ContainsFunc(volume.Findings, func(f structs.Finding) bool { return f.ExternalNodeID == outsider.externalID })
	}
	known := w.await(2*time.Minute, func() bool { return w.records() != nil && isKnown() })
	resume()
	if known {
		w.await(w.between(5*time.Second, 30*time.Second), func() bool { return w.records() == nil || !isKnown() })
	}
}

// awaitFree reports whether a job's volume has data, and comes to have no claim and no user.
func (w *world) awaitFree(j *job) bool {
	return w.await(30*time.Second, func() bool {
		records := w.records()
		if records == nil || j.data == nil || len(j.data.devices) > 0 {
			return false
		}
		volume, exists := records.Volume(j.key())
		return exists && len(volume.Claims()) == 0
	})
}

// The operator.

func operatorIsSlow(w *world, m *machine) {
	defer w.operator.slow.begin()()
	nodeIsCutOff(w, m)
}

// An operator decides to delete an idle volume, which is written to before the command arrives.
func deletionComesLate(w *world, _ *machine) {
	j := pick(w, w.host.jobs)
	resume := j.idle.begin()
	free := w.awaitFree(j)
	resume()
	if !free {
		return
	}
	deletion := structs.DeleteVolume{Volume: j.key(), Registered: true, Decision: decisionOn(w.records())}
	seen := j.data.lastWriter
	if !w.await(30*time.Second, func() bool { return j.data.lastWriter != seen }) {
		return
	}
	defer j.idle.begin()()
	if w.awaitFree(j) {
		w.send(deletion)
		w.sleep(2 * time.Second)
	}
}
