package nodesim

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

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
	defer func() { _ = twin.powerOff() }() // for good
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

// Neither its journal nor the records then know of its mounts.
func destroyedNodeForgets(w *world, m *machine) {
	w.spawn(func() {
		w.linger(time.Second, 25*time.Second)
		journalIsLost(w, m)
	})
	destroyedNodeReturns(w, m)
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
	m.agentDir, m.lostJournal = newAgentDir(), true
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
