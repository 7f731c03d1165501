package storagesim

import (
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// allocation is one run of an allocation. The ticks are zero until the event.
type allocation struct {
	id, node string
	ended    bool

	// lostAt is when the host gave up on it. It runs on until stoppedAt, when its
	// node was next ready or given up on.
	lostAt, stoppedAt uint64
}

// StartAllocation says that a new allocation runs on a node.
func (s *Storage) StartAllocation(id, node string) {
	defer s.lock()()
	s.allocations[id] = &allocation{id: id, node: node}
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
	a := s.allocations[id]
	if a == nil || a.lostAt != 0 {
		return
	}
	a.lostAt = s.tick
	if s.node(a.node).status == structs.NodeReady {
		a.stoppedAt = s.tick
	}
}

// stopLost stops the lost allocations of a node. Those that matter have a mount,
// or one on its way.
func (s *Storage) stopLost(n *node) {
	if n.replacedAt != 0 {
		return // it no longer speaks for the node
	}
	stop := func(a *allocation) {
		if a != nil && a.node == n.id && a.lostAt != 0 && a.stoppedAt == 0 {
			a.stoppedAt = s.tick
		}
	}
	for _, d := range s.disks {
		for e := range d.of(structs.CallMount) {
			stop(e.allocation)
		}
	}
	for _, c := range s.underway {
		stop(c.allocation)
	}
}

// runsOn reports whether a may still be running on a machine.
func (a *allocation) runsOn(n *node) bool {
	switch {
	case a == nil || a.ended:
		return false
	case a.stoppedAt == 0:
		return n.replacedAt == 0 || a.lostAt == 0 || n.lapsedAt < a.lostAt
	}
	// That the new machine is ready stops nothing on the old one.
	return n.replacedAt != 0 && a.stoppedAt >= n.replacedAt && n.lapsedAt < a.lostAt
}

// HandOver says that an allocation was told of its mount at a path. See [Config].HandsOver.
func (s *Storage) HandOver(path string) {
	defer s.lock()()
	s.handedOver[path] = true
}

// MayBeUsed reports whether [Storage.HandOver] was called for a path, or nobody can
// know that it was not, because of a restore.
func (s *Storage) MayBeUsed(path string) bool {
	defer s.lock()()
	return s.handedOver[path] || s.doubted[path]
}

// Doubt says that the records cannot know whether a path was handed over.
func (s *Storage) Doubt(path string) {
	defer s.lock()()
	s.doubted[path] = true
}

// GiveUp says that the allocation with a mount at path has stopped using it, and
// whether it has unmounted it.
func (s *Storage) GiveUp(d Disk, path string, unmounted bool) {
	defer s.lock()()
	s.givenUp[path] = true
	s.disk(d).remove(func(e *effect) bool { return unmounted && e.kind == structs.CallMount && e.path == path })
}

// Condemn says that the allocation with a mount at path runs on until it is stopped for
// the unmount, or its machine is given up on.
func (s *Storage) Condemn(path string) {
	defer s.lock()()
	s.condemned[path] = true
}

// barredAt returns when the effect's machine was last fenced, deleted or forced.
func (e *effect) barredAt() uint64 {
	return max(e.node.cutAt, e.node.cutAs[e.machine], e.node.forcedAt[e.disk])
}

// excused reports whether nobody has to undo an effect before those beneath it.
func (s *Storage) excused(e *effect) bool {
	s.noteLapse(e.node)
	return e.unrecorded || e.tick < max(e.barredAt(), e.node.lapsedAt) || e.skipped && s.givenUpOn(e)
}

// writing reports whether a mount may be used by an allocation that still runs.
func (s *Storage) writing(e *effect) bool {
	s.noteLapse(e.node)
	if s.condemned[e.path] && s.givenUpOn(e) {
		return false
	}
	known := !s.cfg.HandsOver || s.handedOver[e.path]
	return e.allocation.runsOn(e.node) && known && !s.givenUp[e.path] && e.tick > e.barredAt()
}

// givenUpOn reports whether an effect's machine was since fenced, forced or given up on by
// the policy, under any node ID that it has had.
func (s *Storage) givenUpOn(e *effect) bool {
	return slices.ContainsFunc(s.records, func(n *node) bool {
		s.noteLapse(n)
		return (n == e.node || n.isMachine(e.machine)) && e.tick < max(n.cutAt, n.cutAs[e.machine], n.forcedAt[e.disk], n.lapsedAt)
	})
}

// abandoned reports whether an effect no longer counts as a use of its disk.
func (s *Storage) abandoned(e *effect) bool { return s.excused(e) && !s.writing(e) }
