package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

// One volume in this many stays unclaimed, for the measurements to claim.
const spareEvery = 20

// fill registers volumes and claims most, and returns the heap that each took.
func (s *store) fill(volumes int) (idleBytes, claimedBytes float64) {
	s.volumes = volumes
	empty := liveHeap()
	inChunks(addVolumes(volumes), s.apply)
	idle, claimed := liveHeap(), 0
	for i := range volumes {
		if i%spareEvery != 0 {
			s.run(s.next(i).place())
			claimed++
		}
	}
	idleBytes = (idle - empty) / float64(volumes)
	return idleBytes, idleBytes + (liveHeap()-idle)/float64(claimed)
}

// life takes a random spare volume through a verdict, a claim and a release.
func (s *store) life(random *rand.Rand) (verdict, claiming, releasing time.Duration) {
	c := s.next(spareEvery * random.IntN(s.volumes/spareEvery))
	placement, place, end := c.placement(), c.place(), c.end(structs.AllocationComplete)
	verdict = timed(func() {
		if v := must(scheduler.NewPlanner(s.snapshot()).Check(placement)); v.Fit != scheduler.Ready {
			check(errors.New(v.String()))
		}
	})
	claiming, releasing = timed(func() { s.run(place) }), timed(func() { s.run(end) })
	s.apply(structs.DeleteAllocation{ID: c.ID})
	return verdict, claiming, releasing
}

// crowded returns a store whose one volume has so many claims, ten to a node.
func crowded(claims int) *store {
	s := newStore(claims / 10)
	s.apply(addVolume(0, structs.MultiNodeMultiWriter))
	for range claims {
		s.run(s.next(0).place())
	}
	return s
}

func (s *store) joinCrowd() time.Duration {
	c := s.next(0)
	defer s.run(structs.DeleteAllocation{ID: c.ID})
	place := c.place()
	return timed(func() { s.run(place) })
}

// takeOver returns the time from an election to the answer of the first call.
func (s *store) takeOver() time.Duration {
	c := s.next(0)
	s.run(c.place())
	s.apply(structs.DeleteAllocation{ID: c.ID})
	defer s.run(structs.CollectPlugins{})
	return timed(func() {
		s.elect()
		s.pull()()
	})
}

// saveAndRestore returns the mean of so many times in a row. A tenth of the state
// is timed ten times over, or it would slip in between two garbage collections.
func (s *store) saveAndRestore(times int) (save, restore time.Duration) {
	var stream bytes.Buffer
	runtime.GC()
	save = mean(sample(times, func(int) time.Duration {
		return timed(func() { check(fsm.WriteSnapshot(&stream, s.snapshot())) })
	}))
	runtime.GC()
	restored := make([]*fsm.FSM, times)
	return save, mean(sample(times, func(i int) time.Duration {
		restored[i] = fsm.New()
		return timed(func() { restored[i].Install(must(fsm.ReadSnapshot(&stream))) })
	}))
}

func measureGrowth(r *report, size sizes) {
	large := newStore(size.nodes)
	idleBytes, claimedBytes := large.fill(size.volumes)
	r.add("idle_volume_bytes", idleBytes, "≤ 1400", "live heap, over %d volumes", size.volumes)
	r.add("claimed_volume_bytes", claimedBytes, "≤ 5500", "with its allocation, claim and attachment")

	small := newStore(size.nodes / 10)
	small.fill(size.volumes / 10)
	if r.wants("growth", "growth_claim", "growth_release", "growth_verdict", "growth_crowded_claim", "growth_new_leader") {
		measureOperations(r, size, large, small)
	}
	// With -huge, a second copy of the large store would double the memory needed.
	if r.wants("growth_snapshot", "growth_restore", "snapshot_seconds", "restore_seconds", "restore_cost") && !size.huge {
		measureSnapshots(r, large, small)
	}
}

func measureOperations(r *report, size sizes, large, small *store) {
	many, few := crowded(size.crowd), crowded(size.crowd/10)
	var verdict, claiming, releasing, crowd, takeOver pairs
	random := rand.New(rand.NewPCG(1, 1))
	for range size.rounds * size.samples {
		v1, c1, r1 := large.life(random)
		v2, c2, r2 := small.life(random)
		verdict.add(v1, v2)
		claiming.add(c1, c2)
		releasing.add(r1, r2)
		crowd.add(many.joinCrowd(), few.joinCrowd())
	}
	for range size.samples {
		takeOver.add(large.takeOver(), small.takeOver())
	}
	r.add("growth", max(claiming.ratio(), releasing.ratio(), verdict.ratio(), crowd.ratio()), "≤ 1.5", "the worst of the next four")
	r.add("growth_claim", claiming.ratio(), "", "%v, at %d and %d volumes", &claiming, large.volumes, small.volumes)
	r.add("growth_release", releasing.ratio(), "", "%v", &releasing)
	r.add("growth_verdict", verdict.ratio(), "", "%v", &verdict)
	r.add("growth_crowded_claim", crowd.ratio(), "", "%v, beside %d and %d claims", &crowd, size.crowd, size.crowd/10)
	r.add("growth_new_leader", takeOver.ratio(), "", "%v, to the first call's result; flat is 1", &takeOver)
}

func measureSnapshots(r *report, large, small *store) {
	var save, restore, cost pairs
	for range 3 {
		s1, r1 := large.saveAndRestore(1)
		s2, r2 := small.saveAndRestore(10)
		save.add(s1, s2)
		restore.add(r1, r2)
		cost.add(r1, s1)
	}
	r.add("growth_snapshot", save.ratio(), "", "%v; linear is 10", &save)
	r.add("growth_restore", restore.ratio(), "", "%v; linear is 10", &restore)
	r.add("snapshot_seconds", median(save.ours).Seconds(), "", "at %d volumes", large.volumes)
	r.add("restore_seconds", median(restore.ours).Seconds(), "", "likewise")
	r.add("restore_cost", cost.ratio(), "≤ 2", "%v", &cost)
}
