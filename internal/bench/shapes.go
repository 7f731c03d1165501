package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// shape is a cluster in which a careless rule costs quadratic time. build makes one of
// size n, and returns the work to time on it.
type shape struct {
	name  string
	build func(n int) (work func())
}

var shapes = []shape{
	{"shape_waiting_on_volume", waitingOnVolume},
	{"shape_waiting_on_node", waitingOnNode},
	{"shape_controllers", controllerOnEveryNode},
	{"shape_rolling_update", rollingUpdate},
	{"shape_down_node", downNode},
	{"shape_volumes_by_node", volumesByNode},
	{"shape_returning_controllers", returningControllers},
	{"shape_repeated_reports", repeatedReports},
	{"shape_snapshots_of_deleted_volume", snapshotsOfDeletedVolume},
	{"shape_audit_after_restore", auditAfterRestore},
	{"shape_leftover_mounts", leftoverMounts},
	{"shape_blocked_waiters", blockedWaiters},
}

func shapeNames() (names []string) {
	for _, shape := range shapes {
		names = append(names, shape.name)
	}
	return names
}

func measureShapes(r *report, size sizes) {
	rounds := min(size.loadRounds, 3)
	worst, worstName := 0.0, ""
	for _, shape := range shapes {
		if !r.wants(shape.name, "growth_shapes") {
			continue
		}
		ratio := shape.measure(r, size.shape, rounds)
		if ratio > worst {
			worst, worstName = ratio, shape.name
		}
	}
	if r.wants("growth_shapes") {
		r.add("growth_shapes", worst, "≤ 15", "the worst is %s", worstName)
	}
}

// measure times the large size once and ten small ones in a row, so that both sides
// have as much in memory and meet as many garbage collections.
func (s shape) measure(r *report, large, rounds int) (ratio float64) {
	took := func(n, times int) time.Duration {
		var all []func()
		for range times {
			all = append(all, s.build(n))
		}
		runtime.GC()
		defer runtime.KeepAlive(all)
		return mean(sample(times, func(i int) time.Duration { return timed(all[i]) }))
	}
	var times pairs
	for range rounds {
		times.add(took(large, 1), took(large/10, 10))
	}
	r.add(s.name, times.ratio(), "", "%v, at sizes %d and %d; linear is 10", &times, large, large/10)
	return times.ratio()
}

// mountAll mounts n claims, each on the volume that volumeOf gives.
func (s *store) mountAll(n int, volumeOf func(i int) int) []claim {
	claims := make([]claim, n)
	for i := range claims {
		claims[i] = s.next(volumeOf(i))
		s.run(claims[i].place())
	}
	s.expect(tables.Counts{Mounted: n})
	return claims
}

func ownVolume(i int) int { return i }

// endAll ends the claims' allocations, one after the other.
func (s *store) endAll(claims []claim) {
	for _, c := range claims {
		s.run(c.end(structs.AllocationComplete))
	}
}

// waitingOnVolume moves a volume that one node at a time may use. Its n claims
// on the new node wait until the last of n on the old one is released.
func waitingOnVolume(n int) func() {
	s := newStore(2)
	s.apply(addVolume(0, structs.SingleNodeMultiWriter))
	leaving := make([]claim, n)
	for i := range leaving {
		leaving[i] = newClaim(i, 0, 0)
		s.run(leaving[i].place())
		s.apply(structs.Plan{Stop: []string{leaving[i].ID}})
	}
	for i := range n {
		s.run(newClaim(n+i, 1, 0).place())
	}
	s.expect(tables.Counts{Mounted: n, Waiting: n})
	return func() {
		s.endAll(leaving)
		s.expect(tables.Counts{Mounted: n})
	}
}

// oneLargeNode returns a store whose only node has n slots, all of them mounted.
func oneLargeNode(n, volumes int) (*store, []claim) {
	s, instance := newStore(1), addInstance(0)
	instance.MaxVolumes = n
	s.apply(instance)
	inChunks(addVolumes(volumes), s.apply)
	return s, s.mountAll(n, ownVolume)
}

// waitingOnNode has n claims wait for the slots of a full node.
func waitingOnNode(n int) func() {
	s, leaving := oneLargeNode(n, 2*n)
	for i, c := range leaving {
		s.run(structs.Plan{Stop: []string{c.ID}, Place: []structs.Placement{s.next(n + i).placement()}})
	}
	s.expect(tables.Counts{Mounted: n, Waiting: n})
	return func() {
		s.endAll(leaving)
		s.expect(tables.Counts{Mounted: n})
	}
}

// controllerOnEveryNode registers a controller on each of n nodes, and mounts a
// volume on each.
func controllerOnEveryNode(n int) func() {
	s := newStore(n)
	s.apply(structs.DeleteController{Plugin: plugin, ID: "controller"})
	inChunks(addVolumes(n), s.apply)
	return func() {
		for i := range n {
			s.run(structs.UpsertController{Plugin: plugin, ID: uuid("controller", i), Node: uuid("node", i), Healthy: true})
		}
		s.mountAll(n, ownVolume)
	}
}

// returningControllers brings back n nodes that were down, one at a time. Each has a
// controller, and a claim that waits for its unmount.
func returningControllers(n int) func() {
	s := newStore(n)
	inChunks(addVolumes(n), s.apply)
	claims := s.mountAll(n, ownVolume)
	for _, c := range claims {
		s.apply(structs.UpsertController{Plugin: plugin, ID: "on-" + c.Node, Node: c.Node, Healthy: true})
	}
	for _, c := range claims {
		s.run(structs.UpsertNode{ID: c.Node, Down: true}, c.end(structs.AllocationLost))
	}
	s.expect(tables.Counts{Past: n})
	return func() {
		for _, c := range claims {
			s.run(structs.UpsertNode{ID: c.Node})
		}
		s.expect(tables.Counts{})
	}
}

// repeatedReports has a node with n claims report the same of its plugin n times.
func repeatedReports(n int) func() {
	s, _ := oneLargeNode(n, n)
	report := structs.UpsertNodePlugin(tables.Of(s.snapshot()).Node(uuid("node", 0)).Instance(plugin).Spec)
	return func() {
		for range n {
			s.run(report)
		}
	}
}

// rollingUpdate plans n steps: it stops an allocation, places its successor, and so on.
func rollingUpdate(n int) func() {
	s := newStore(n/claimsPerNode + 1)
	inChunks(addVolumes(n/2), s.apply)
	old := s.mountAll(n/2, ownVolume)
	return func() {
		planner := scheduler.NewPlanner(s.snapshot())
		for i, c := range old {
			check(planner.Stop(c.ID))
			check(planner.Place(s.next(i).placement()))
		}
	}
}

// downNode loses a node with n claims, under a policy that fences after an hour.
// The watcher looks at each claim as its allocation is declared lost.
func downNode(n int) func() {
	s, claims := oneLargeNode(n, n)
	s.run(structs.SetPolicy{FenceAfter: time.Hour})
	return func() {
		s.run(structs.UpsertNode{ID: claims[0].Node, Down: true})
		for _, c := range claims {
			s.run(c.end(structs.AllocationLost))
		}
		s.expect(tables.Counts{Past: n})
	}
}

// volumesByNode lists the volumes of each node, with n in all.
func volumesByNode(n int) func() {
	s := newStore(n / 10)
	inChunks(addVolumes(n), s.apply)
	s.mountAll(n, ownVolume)
	return func() {
		found := 0
		for node := range s.nodes {
			found += len(must(s.snapshot().Volumes(state.VolumeQuery{Node: uuid("node", node)})).Items)
		}
		if found != n {
			check(fmt.Errorf("the nodes have %d volumes, and should have %d", found, n))
		}
	}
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
