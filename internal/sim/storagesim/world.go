package storagesim

import (
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// node is one record of a node. The ticks are those of the last such event.
type node struct {
	id       string
	status   structs.NodeStatus // empty once deleted
	since    time.Time
	machines []string // its external IDs now
	former   []string // and before

	readyAt  uint64
	cutAt    uint64          // fenced or deleted
	forcedAt map[Disk]uint64 // force-released
	lapsedAt uint64          // down for longer than the policy waits
}

type allocation struct {
	node  string
	lost  bool // runs on until its node is ready, or given up on
	ended bool
}

func (s *Storage) node(id string) *node {
	if s.nodes[id] == nil {
		s.nodes[id] = &node{id: id, status: structs.NodeReady, forcedAt: map[Disk]uint64{}}
		s.records = append(s.records, s.nodes[id])
	}
	return s.nodes[id]
}

// SetPlugin says which steps a backend has.
func (s *Storage) SetPlugin(p structs.Plugin) {
	defer s.lock()()
	s.plugins[p.ID] = p
}

// SetVolume says which disk a volume is, so that faults and counts by its name
// also take in calls that were made under the disk's earlier names.
func (s *Storage) SetVolume(volume structs.VolumeKey, d Disk) {
	defer s.lock()()
	s.names[d] = volume
}

// SetLimit says how many of a plugin's disks fit on a machine; zero is any number.
func (s *Storage) SetLimit(plugin, externalNodeID string, limit int) {
	defer s.lock()()
	s.limits[machine{plugin, externalNodeID}] = limit
}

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
		s.endLost(n)
	}
}

func (s *Storage) endLost(n *node) {
	for _, d := range s.disks {
		for e := range d.of(structs.CallMount) {
			if a := e.allocation; a != nil && a.node == n.id && a.lost {
				a.ended = true
			}
		}
	}
	for _, c := range s.underway {
		if a := c.allocation; a != nil && a.node == n.id && a.lost {
			a.ended = true
		}
	}
}

// NodeReady says that a node is up, and has stopped its lost allocations. With
// external IDs, it also says which machine it is. A deleted ID makes a new record.
func (s *Storage) NodeReady(id string, externalIDs ...string) {
	defer s.lock()()
	n := s.revive(id)
	if s.noteLapse(n); n.status != structs.NodeReady {
		n.status, n.readyAt = structs.NodeReady, s.tick
		s.endLost(n)
	}
	n.identify(externalIDs)
}

// Identify says which machine a node is, whatever its status.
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
	if n := s.revive(id); n.status == structs.NodeReady {
		n.status, n.since = structs.NodeDown, s.cfg.Clock.Now()
	}
}

// DownSince corrects the time since which a node has been down.
func (s *Storage) DownSince(id string, since time.Time) {
	defer s.lock()()
	s.node(id).since = since
}

// NodeFenced says that a node was cut off. It keeps its mounts, but cannot write.
func (s *Storage) NodeFenced(id string) {
	defer s.lock()()
	n := s.node(id)
	n.status, n.cutAt = structs.NodeFenced, s.tick
}

// NodeDeleted says that a node's record is gone. If its machine is terminated,
// so are the mounts made under it, and the calls on their way to it.
func (s *Storage) NodeDeleted(id string, terminated bool) {
	defer s.lock()()
	n := s.node(id)
	n.status, n.cutAt = "", s.tick
	if terminated {
		s.wipe(func(e *effect) bool { return e.node == n })
	}
}

// Reboot takes the mounts of a node's machine, and the calls on their way to it.
func (s *Storage) Reboot(id string) {
	defer s.lock()()
	n := s.node(id)
	s.wipe(func(e *effect) bool { return e.node == n || slices.Contains(n.machines, e.machine) })
}

func (s *Storage) wipe(hit func(*effect) bool) {
	for _, d := range s.disks {
		d.remove(func(e *effect) bool { return e.kind != structs.CallAttach && hit(e) })
	}
	for _, c := range s.underway {
		c.lost = c.lost || c.onNode() && hit(&c.effect)
	}
}

// Force says that an operator has made sure that a disk is not used on a node,
// or on any if id is empty.
func (s *Storage) Force(d Disk, id string) {
	defer s.lock()()
	for e := range s.disk(d).of(structs.CallMount) {
		if (id == "" || e.node.id == id) && e.node.status == structs.NodeReady && s.writing(e) {
			s.violations = append(s.violations, fmt.Errorf("disk %q was forced from a running allocation on ready node %q", d.ExternalID, e.node.id))
		}
	}
	for _, n := range s.records {
		if id == "" || n.id == id {
			n.forcedAt[d] = s.tick
		}
	}
}

// Clean says that an operator has unmounted and detached a disk on a node, or on
// all if id is empty. They go by the disk's explanation: they also remove the
// leftovers that it lists on that node's machine, and if the ID is a live record's,
// they clean up after its earlier ones only where it shows a claim.
func (s *Storage) Clean(d Disk, id string, shown structs.VolumeView) {
	defer s.lock()()
	n := s.nodes[id]
	s.disk(d).remove(func(e *effect) bool {
		claimed := func(c structs.ClaimView) bool { return c.Node == id && c.ExternalNodeID == e.machine }
		listed := func(l structs.LeftoverView) bool { return slices.Contains(l.Paths, e.path) }
		switch {
		case id == "":
			return true
		case e.node.id == id && (e.node == n || n.status == "" || slices.ContainsFunc(shown.Claims(), claimed)):
			return true
		}
		return n != nil && n.status != "" && slices.Contains(n.machines, e.machine) && slices.ContainsFunc(shown.Leftovers, listed)
	})
}

// StartAllocation says that a new allocation runs on a node.
func (s *Storage) StartAllocation(id, node string) {
	defer s.lock()()
	s.allocations[id] = &allocation{node: node}
}

// EndAllocation says that an allocation has stopped.
func (s *Storage) EndAllocation(id string) {
	defer s.lock()()
	if a := s.allocations[id]; a != nil {
		a.ended = true
	}
}

// LoseAllocation says that the host has given up on an allocation. It runs on
// until its node is ready, fenced, deleted or forced.
func (s *Storage) LoseAllocation(id string) {
	defer s.lock()()
	if a := s.allocations[id]; a != nil {
		a.lost, a.ended = true, a.ended || s.node(a.node).status == structs.NodeReady
	}
}

// GiveUp says that the allocation with a mount at path has stopped using it, and
// whether it has unmounted it.
func (s *Storage) GiveUp(d Disk, path string, unmounted bool) {
	defer s.lock()()
	s.givenUp[path] = true
	s.disk(d).remove(func(e *effect) bool { return unmounted && e.kind == structs.CallMount && e.path == path })
}

// excused reports whether the effect's node was fenced, deleted or forced since.
func (s *Storage) excused(e *effect) bool {
	s.noteLapse(e.node)
	return e.tick < max(e.node.cutAt, e.node.forcedAt[e.disk], e.node.lapsedAt)
}

// writing reports whether a mount may be used by an allocation that still runs.
func (s *Storage) writing(e *effect) bool {
	s.noteLapse(e.node)
	a := e.allocation
	return a != nil && !a.ended && !s.givenUp[e.path] && e.tick > max(e.node.cutAt, e.node.forcedAt[e.disk])
}

// abandoned reports whether an effect no longer counts as a use of its disk.
func (s *Storage) abandoned(e *effect) bool { return s.excused(e) && !s.writing(e) }
