package nodesim

import (
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// fault strikes a machine, or the whole cluster, and returns once it is over.
type fault struct {
	name   string
	strike func(*world, *machine)
}

var faults = []fault{
	{"leader-crashes", leaderCrashes},
	{"leader-is-deposed", leaderIsDeposed},
	{"quorum-is-lost", quorumIsLost},
	{"clock-jumps", clockJumps},
	{"restore", restore},
	{"plain-restore", plainRestore},
	{"servers-go-back", serversGoBack},
	{"servers-forget", serversForget},

	{"node-is-cut-off", nodeIsCutOff},
	{"leader-is-unreachable", leaderIsUnreachable},
	{"followers-are-silent", followersAreSilent},

	{"reboot", reboot},
	{"root-disk-is-lost", rootDiskIsLost},
	{"most-nodes-die", mostNodesDie},
	{"machine-is-replaced", machineIsReplaced},
	{"clone", clone},
	{"destroyed-node-returns", destroyedNodeReturns},

	{"agent-restarts", agentRestarts},
	{"agent-stays-away", agentStaysAway},
	{"second-agent", secondAgent},
	{"journal-is-lost", journalIsLost},
	{"disk-fills", diskFills},
	{"mount-root-changes", mountRootChanges},
	{"stop-misses-a-child", stopMissesAChild},

	{"mount-vanishes", mountVanishes},
	{"stage-vanishes", stageVanishes},
	{"mounts-are-covered", mountsAreCovered},
	{"mount-dies", mountDies},
	{"mount-turns-read-only", mountTurnsReadOnly},
	{"mount-hangs", mountHangs},

	{"calls-fail", callsFail},
	{"calls-land-late", callsLandLate},
	{"plugin-restarts", pluginRestarts},
	{"plugin-is-refused", pluginIsRefused},
	{"plugin-makes-links", pluginMakesLinks},
	{"stray-attachment", strayAttachment},

	{"operator-is-slow", operatorIsSlow},
	{"deletion-comes-late", deletionComesLate},
}

// clash reports whether two faults together are beyond anyone's help. An agent with a new
// directory joins whichever cluster it finds, and cannot tell that this one has lost its memory.
func clash(a, b string) bool {
	newDirectory := []string{"root-disk-is-lost", "machine-is-replaced", "clone", "second-agent", "journal-is-lost"}
	return a == "servers-forget" && slices.Contains(newDirectory, b) || b == "servers-forget" && slices.Contains(newDirectory, a)
}

// The servers.

func leaderCrashes(w *world, _ *machine) { w.crashLeader(100*time.Millisecond, 3*time.Second) }
func quorumIsLost(w *world, _ *machine)  { w.crashLeader(15*time.Second, time.Minute) }

func (w *world) crashLeader(least, most time.Duration) {
	if old := w.cluster.leader; old != nil {
		w.crashServer(old)
		w.linger(least, most)
		w.startServer(old)
		w.elect(pick(w, w.cluster.servers))
	}
}

// The old leader goes on for a while beside the new one.
func leaderIsDeposed(w *world, _ *machine) {
	old := w.cluster.leader
	if old == nil {
		return
	}
	process := old.process
	w.elect(pick(w, w.followers()))
	w.linger(100*time.Millisecond, 2*time.Second)
	if w.cluster.leader != old {
		process.resign()
	}
}

func (w *world) followers() []*server {
	return slices.DeleteFunc(slices.Clone(w.cluster.servers), func(s *server) bool { return s == w.cluster.leader })
}

// Meanwhile calls land late, the host keeps changing its mind, and the operator says what it sees in storage.
func clockJumps(w *world, m *machine) {
	w.spawn(func() { callsLandLate(w, m) })
	j := pick(w, w.host.jobs)
	for range 3 {
		resume := j.idle.begin()
		w.sleep(4 * time.Second)
		w.cluster.clockStep.Add(int64(w.between(settleTime, time.Hour)))
		if records := w.records(); records != nil {
			w.vouchDetached(j.key(), records)
		}
		resume()
		w.linger(3*time.Second, 8*time.Second)
	}
}

// backUp returns a backup once it is out of date and there is a leader to restore it, or else nil.
func (w *world) backUp() *state.Snapshot {
	backup := w.cluster.committed
	if w.amnesia.now() {
		return nil
	}
	w.linger(2*time.Second, 45*time.Second)
	if w.amnesia.now() || w.cluster.leader == nil {
		return nil
	}
	return backup
}

func restore(w *world, _ *machine) {
	if backup := w.backUp(); backup != nil {
		w.restore(backup)
	}
}

func (w *world) restore(backup *state.Snapshot) {
	w.note("the operator restores the backup of index %d", backup.Index())
	decision := structs.Decision{By: "operator", Why: "a mishap"}
	w.install(must(backup.ForRestore(w.cluster.committed, w.cluster.now(), &decision)))
}

// A guest's host calls raft.Restore, and tells nobody.
func plainRestore(w *world, _ *machine) {
	if backup := w.backUp(); backup != nil {
		w.note("raft goes back to index %d", backup.Index())
		w.install(backup)
	}
}

// All servers restart on old copies of their directories, so only an agent can tell.
func serversGoBack(w *world, _ *machine) {
	if backup := w.backUp(); backup != nil {
		w.note("the servers go back to index %d", backup.Index())
		w.restartServers(backup, backup.Index())
	}
}

func (w *world) restartServers(from *state.Snapshot, index uint64) {
	for _, s := range w.cluster.servers {
		w.crashServer(s)
		w.startServer(s)
	}
	w.cluster.committed, w.cluster.index = from, index
	w.elect(pick(w, w.cluster.servers))
}

// All servers restart on empty directories, and found a cluster. In the end, someone restores a backup.
func serversForget(w *world, _ *machine) {
	backup := w.backUp()
	if backup == nil {
		return
	}
	defer w.amnesia.begin()()
	w.note("the servers forget everything")
	w.restartServers(nil, 0)
	w.linger(5*time.Second, time.Minute)
	if w.await(time.Hour, func() bool { return w.cluster.leader != nil }) {
		w.restore(backup)
	}
}

// The network.

func nodeIsCutOff(w *world, m *machine) {
	defer w.cut([]*machine{m}, w.cluster.servers)()
	w.linger(3*time.Second, 80*time.Second)
}

func leaderIsUnreachable(w *world, _ *machine) {
	defer w.cut(w.fleet(), []*server{w.cluster.leader})()
	w.linger(10*time.Second, time.Minute)
}

func followersAreSilent(w *world, m *machine) {
	defer w.cut([]*machine{m}, w.followers())()
	m.killAgent()
	w.linger(10*time.Second, 20*time.Second)
}

// The machines.

// It may get its disks as other devices.
func reboot(w *world, m *machine) {
	defer m.powerOff()()
	for _, id := range sortedKeys(w.storage.disks) {
		if d := w.storage.disks[id]; d.attachedTo(m) && w.oneIn(2) {
			d.devices[m.externalID] = w.name("device")
		}
	}
	w.linger(time.Second, time.Minute)
}

// With a hardware ID, that is only a reboot.
func rootDiskIsLost(w *world, m *machine) {
	defer m.powerOff()()
	m.getNewRootDisk()
	w.linger(time.Second, 30*time.Second)
}

func mostNodesDie(w *world, spared *machine) {
	for _, m := range w.fleet() {
		if m != spared {
			defer m.powerOff()()
		}
	}
	w.linger(20*time.Second, 70*time.Second)
}

// Storage knows the new machine by the name of the old.
func machineIsReplaced(w *world, m *machine) {
	if m.hardwareID != "" {
		m.hardwareID = w.name("hardware")
	}
	rootDiskIsLost(w, m)
}

// A second machine has a node's certificate and host name, and connects while the first is briefly away.
func clone(w *world, m *machine) {
	twin := &machine{
		world: w, node: m.node, externalID: m.externalID, isStranger: true,
		selfFences: m.selfFences, hasStop: m.hasStop, hasController: m.hasController,
		mountRoot: m.mountRoot,
	}
	twin.getNewRootDisk()
	if m.hardwareID != "" {
		twin.hardwareID, twin.agentDir = w.name("hardware"), m.agentDir.afterPowerLoss()
	}
	w.machines = append(w.machines, twin)
	twin.powerOn()
	defer twin.powerOff()
	w.spawn(func() { pick(w, []func(*world, *machine){leaderCrashes, agentRestarts, nodeIsCutOff})(w, m) })
	w.linger(10*time.Second, time.Minute)
}

// The machine has only lost its way to the servers and to storage, and comes back with its workloads.
func destroyedNodeReturns(w *world, m *machine) {
	defer w.cut([]*machine{m}, w.cluster.servers)()
	defer m.cutFromStorage.begin()()
	defer m.mountsDamaged.begin()()
	m.killFilesystems()
	w.linger(25*time.Second, 35*time.Second)
	m.killFilesystems()
	if records := w.records(); records != nil && !w.contested(m) {
		node, _ := records.Node(m.node)
		remedy := structs.Remedy{Action: structs.ActionTerminateNode, Node: m.node, Incarnation: node.Incarnation}
		w.note("the operator declares %s destroyed: %v", m, w.apply(must(remedy.Command(decisionOn(records)))))
	}
	w.linger(3*time.Second, 30*time.Second)
}

// The agents.

func agentRestarts(_ *world, m *machine) { m.killAgent() }

func agentStaysAway(w *world, m *machine) {
	defer m.agentHeldBack.begin()()
	m.killAgent()
	w.linger(2*time.Second, time.Minute)
}

// Someone starts a second agent by mistake, with a directory of its own.
func secondAgent(w *world, m *machine) {
	if m.boot == nil || m.boot.agent == nil {
		return
	}
	if second := m.launch(newAgentDir(), false); second != nil {
		defer second.kill()
		w.linger(5*time.Second, 40*time.Second)
	}
}

// Until it has learned of its mounts again, the agent cannot undo them.
func journalIsLost(w *world, m *machine) {
	defer m.teardownHindered.begin()()
	m.killAgent()
	m.agentDir = newAgentDir()
	w.await(time.Hour, m.inTouch)
	w.sleep(15 * time.Second)
}

func diskFills(w *world, m *machine) {
	defer m.diskFull.begin()()
	w.spawn(func() { pick(w, []func(*world, *machine){agentRestarts, nodeIsCutOff})(w, m) })
	w.linger(20*time.Second, time.Minute)
}

// Whoever changed it changes it back, if the agent refuses to start.
func mountRootChanges(w *world, m *machine) {
	if m.boot == nil || m.boot.agent == nil {
		return
	}
	before := m.mountRoot
	m.killAgent()
	m.mountRoot = "/" + w.name("volumes")
	if !w.await(2*time.Second, func() bool { return m.boot != nil && m.boot.agent != nil }) {
		m.mountRoot, m.lastWithoutAgent, m.lastOutOfTouch = before, time.Now(), time.Now()
	}
}

// The child has a mount namespace of its own, and writes on in its parent's place.
func stopMissesAChild(w *world, m *machine) {
	b := m.boot
	if b == nil || len(b.writers) == 0 || m.blind {
		return
	}
	defer m.teardownHindered.begin()()
	child := pick(w, b.writers)
	if child.held = m.reachedBy(child); child.held == nil {
		return
	}
	child.escaped, child.allocation.over = true, true
	w.linger(10*time.Second, 70*time.Second)
	b.writers = slices.DeleteFunc(b.writers, func(p *writer) bool { return p == child })
}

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
		fs.hung = true
		w.linger(5*time.Second, 50*time.Second)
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
