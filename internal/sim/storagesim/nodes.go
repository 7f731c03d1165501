package storagesim

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// node is one machine in one record of a node. The ticks are those of the last
// such event.
type node struct {
	id       string
	status   structs.NodeStatus // empty once deleted
	since    time.Time
	machines []string // its external IDs now
	former   []string // and before, while it was the same machine

	// predecessors are the machines that this record was before. Each is silent
	// for ever, and has its replacedAt set.
	predecessors []*node

	readyAt    uint64
	replacedAt uint64
	cutAt      uint64            // fenced or deleted
	cutAs      map[string]uint64 // fenced under one of its former IDs
	forcedAt   map[Disk]uint64   // force-released
	adoptedAt  map[Disk]uint64   // the host mounted the disk by itself
	lapsedAt   uint64            // down for longer than the policy waits
}

func (s *Storage) node(id string) *node {
	if s.nodes[id] == nil {
		s.nodes[id] = &node{id: id, status: structs.NodeReady, forcedAt: map[Disk]uint64{}, adoptedAt: map[Disk]uint64{}, cutAs: map[string]uint64{}}
		s.records = append(s.records, s.nodes[id])
	}
	return s.nodes[id]
}

func (n *node) isMachine(externalID string) bool {
	return slices.Contains(n.machines, externalID) || slices.Contains(n.former, externalID)
}

// known returns the machine of n's record that an external ID means.
func (n *node) known(externalID string) *node {
	for _, old := range slices.Backward(n.predecessors) {
		if !n.isMachine(externalID) && old.isMachine(externalID) {
			return old
		}
	}
	return n
}

// has reports whether an effect is on n's machine.
func (n *node) has(e *effect) bool { return e.node == n || slices.Contains(n.machines, e.machine) }

// SetForceDetachAfter says after how long down a node is given up on.
func (s *Storage) SetForceDetachAfter(d time.Duration) {
	defer s.lock()()
	for _, n := range s.records {
		s.noteLapse(n)
	}
	s.patience = d
}

// noteLapse gives up on a node that has been down for longer than the policy waits.
func (s *Storage) noteLapse(n *node) {
	if n.status == structs.NodeDown && s.patience > 0 && s.cfg.Clock.Now().Sub(n.since) >= s.patience {
		n.lapsedAt = s.tick
		s.stopLost(n)
	}
}

// NodeReady says that a node is up, and has stopped its lost allocations. With
// external IDs, it also says which machine it is. A deleted ID makes a new record.
func (s *Storage) NodeReady(id string, externalIDs ...string) {
	defer s.lock()()
	n := s.revive(id)
	s.noteLapse(n)
	if n.status != structs.NodeReady {
		n.status, n.readyAt = structs.NodeReady, s.tick
		s.stopLost(n)
	}
	n.identify(externalIDs)
}

// Identify says what a node's machine is called, whatever its status.
func (s *Storage) Identify(id string, externalIDs ...string) {
	defer s.lock()()
	s.revive(id).identify(externalIDs)
}

func (s *Storage) revive(id string) *node {
	if s.node(id).status == "" {
		delete(s.nodes, id)
	}
	return s.node(id)
}

func (n *node) identify(externalIDs []string) {
	if len(externalIDs) > 0 && !slices.Equal(n.machines, externalIDs) {
		n.former, n.machines = append(n.former, n.machines...), slices.Clone(externalIDs)
	}
}

// NodeDown says that a node is silent. Its allocations run on.
func (s *Storage) NodeDown(id string) {
	defer s.lock()()
	s.silence(s.revive(id))
}

func (s *Storage) silence(n *node) {
	if n.status == structs.NodeReady {
		n.status, n.since = structs.NodeDown, s.cfg.Clock.Now()
	}
}

// DownSince corrects the time since which a node has been down.
func (s *Storage) DownSince(id string, since time.Time) {
	defer s.lock()()
	s.node(id).since = since
}

// Hasten says that the policy's clock has jumped forward, so that it gives up on
// the nodes that are down sooner.
func (s *Storage) Hasten(d time.Duration) {
	defer s.lock()()
	for _, n := range s.records {
		n.since = n.since.Add(-d)
	}
}

// NodeFenced says that a node's present machine was cut off. It keeps its mounts,
// but cannot write.
func (s *Storage) NodeFenced(id string) {
	defer s.lock()()
	n := s.node(id)
	n.status, n.cutAt = structs.NodeFenced, s.tick
}

// NodeDeleted says that a node's record is gone. If it is terminated, so are the
// mounts made under it on any machine, and the calls on their way there.
func (s *Storage) NodeDeleted(id string, terminated bool) {
	defer s.lock()()
	n := s.node(id)
	n.status, n.cutAt = "", s.tick
	if !terminated {
		return
	}
	for _, old := range n.predecessors {
		old.status, old.cutAt = "", s.tick
	}
	s.terminatedAt = s.cfg.Clock.Now()
	s.wipe(func(e *effect) bool {
		// Restored records take the work of an earlier record of the node for this one's.
		return e.node == n || slices.Contains(n.predecessors, e.node) || e.rewound && e.node.id == id
	})
}

// TerminatedWithin reports whether a node or a machine was terminated no longer ago than d.
func (s *Storage) TerminatedWithin(d time.Duration) bool {
	defer s.lock()()
	return s.cfg.Clock.Now().Sub(s.terminatedAt) <= d
}

// Reboot takes the mounts of a node's machine, and the calls on their way to it.
func (s *Storage) Reboot(id string) {
	defer s.lock()()
	n := s.node(id)
	for _, d := range s.disks {
		for e := range d.allMounts {
			// To the records, the word of another node or of a renamed machine is no proof.
			if n.has(e) && (e.node != n || !slices.Contains(n.machines, e.machine)) {
				s.doubted[e.path] = true
			}
		}
	}
	s.wipe(n.has)
}

// Replace says that another machine, freshly booted, has taken a node's ID. The
// old one runs on with its allocations and mounts, and no call reaches it.
func (s *Storage) Replace(id string, externalIDs ...string) {
	defer s.lock()()
	old := s.revive(id)
	s.silence(old)
	old.replacedAt = s.tick
	for _, c := range s.underway {
		c.lost = c.lost || c.onNode() && c.node == old
	}
	delete(s.nodes, id)
	n := s.node(id)
	n.predecessors, n.readyAt = append(slices.Clip(old.predecessors), old), s.tick
	n.identify(externalIDs)
	s.wipe(n.has)
	s.stopLost(n)
}

// MachineFenced says that a machine which a node used to be was cut off. If it is
// terminated, its mounts are gone too, but for those of the spared disks: a machine that has
// rebooted and been renamed looks like two, and those were set up on the second.
func (s *Storage) MachineFenced(id, externalID string, terminated bool, spared ...Disk) {
	defer s.lock()()
	s.cutMachine(id, externalID)
	if terminated {
		s.terminatedAt = s.cfg.Clock.Now()
		s.wipe(func(e *effect) bool {
			return e.node.id == id && e.machine == externalID && !slices.Contains(spared, e.disk)
		})
	}
}

func (s *Storage) cutMachine(id, externalID string) {
	for _, n := range s.records {
		switch {
		case n.id != id:
		case n.replacedAt != 0 && n.isMachine(externalID):
			n.status, n.cutAt = structs.NodeFenced, s.tick
		default:
			// A machine that was renamed and has rebooted looks like two.
			n.cutAs[externalID] = s.tick
		}
	}
}

// Fencing reports whether a call to fence a node's present machine may still land.
// One from before a restore, does not count.
func (s *Storage) Fencing(id string) bool {
	defer s.lock()()
	return slices.ContainsFunc(s.underway, func(c *call) bool {
		return c.kind == structs.CallFence && c.machine == "" && c.node == s.nodes[id] && c.tick > s.rewoundAt
	})
}

// wipe takes some stagings and mounts, and loses the calls on their way to them.
func (s *Storage) wipe(hit func(*effect) bool) {
	for _, d := range s.disks {
		for e := range d.allMounts {
			if hit(e) { // its user has died with it, and waits to be told of it again
				delete(s.handedOver, e.path)
			}
		}
		d.remove(func(e *effect) bool { return e.kind != structs.CallAttach && hit(e) })
	}
	for _, c := range s.underway {
		c.lost = c.lost || c.onNode() && hit(&c.effect)
	}
}
