package main

import (
	"errors"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// crowdedNode is about the most volumes that a cloud attaches to one machine.
const crowdedNode = 250

// quadraticShapes are those in which each step still reads all of something that one
// node has. They are measured up to the size of a crowded node.
var quadraticShapes = []shape{
	{"quadratic_leftover_mounts", leftoverMounts},
	{"quadratic_blocked_waiters", blockedWaiters},
}

// leftoverMounts brings back a fenced node on which n claims had mounted one volume.
func leftoverMounts(n int) func() {
	s := newStore(1)
	s.apply(addVolume(0, structs.MultiNodeMultiWriter))
	node := s.mountAll(n, func(int) int { return 0 })[0].Node
	s.run(structs.UpsertNode{ID: node, Down: true})
	s.run(structs.FenceNode{ID: node, Decision: s.decision()})
	s.expect(tables.Counts{})
	return func() {
		s.run(structs.SetNodeStatus{ID: node, AsOf: s.decision().AsOf})
		if len(tables.Of(s.snapshot()).Sites().List()) > 0 {
			check(errors.New("the leftover is still there"))
		}
	}
}

// blockedWaiters is waitingOnNode behind n older claims, each of which waits for a
// volume that another node has.
func blockedWaiters(n int) func() {
	s, leaving := oneLargeNode(2*n, 4*n)
	other := addInstance(1)
	other.MaxVolumes = 0
	s.apply(structs.UpsertNode{ID: other.Node}, other)
	for i, c := range leaving {
		stop, volume := []string{c.ID}, 2*n+i
		if i < n {
			elsewhere := newClaim(-1-i, 1, volume)
			s.run(elsewhere.place())
			stop = append(stop, elsewhere.ID)
		}
		s.run(structs.Plan{Stop: stop, Place: []structs.Placement{s.next(volume).placement()}})
	}
	return func() {
		s.endAll(leaving[:n])
		s.expect(tables.Counts{Mounted: 3 * n, Waiting: n})
	}
}
