package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

// data is the job's volume: "data[0]" for replica 0, and so on.
var data = structs.VolumeRequest{ID: "data", PerAllocation: true}

func newTask(replica, version int) task {
	id := fmt.Sprintf("db-%d-v%d", replica, version)
	return task{ID: id, Replica: replica, Version: version, Status: structs.AllocationPending}
}

// outdated returns the task to replace next, once no other is on its way up.
func (t tables) outdated() (old task, ok bool) {
	for _, id := range slices.Sorted(maps.Keys(t.Tasks)) {
		switch task := t.Tasks[id]; {
		case task.Status == structs.AllocationPending:
			return old, false
		case !ok && !task.Stop && task.Version < t.Version:
			old, ok = task, true
		}
	}
	return old, ok
}

// schedule rolls the job forward, a replica at a time, for as long as a term lasts.
func (s *server) schedule(term context.Context) {
	for s.barrier(term) != nil { // the last leader's plans come first
		if !pause(term) {
			return
		}
	}
	for term.Err() == nil {
		if err := s.scheduleOnce(term); err != nil {
			pause(term) // the plan was overtaken, or the term is ending
		}
	}
}

// scheduleOnce commits a plan, or waits until there may be one.
func (s *server) scheduleOnce(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx) // drops the watch below
	defer cancel()
	t, changed := s.host.read()
	old, ok := t.outdated()
	if !ok {
		return wait(ctx, changed)
	}
	snap, err := s.guest.Read(ctx, volclaim.ReadOptions{Local: true})
	if err != nil {
		return err
	}

	// The stop and the placement are one plan, so nobody can take the volume in between.
	p, next := scheduler.NewPlanner(snap), newTask(old.Replica, t.Version)
	if err := p.Stop(old.ID); err != nil {
		return err
	}
	placement := structs.Placement{Allocation: next.allocation(), Volumes: []structs.VolumeRequest{data}}
	verdicts, err := p.Rank(placement)
	if err != nil {
		return err
	}
	if len(verdicts) == 0 {
		return wait(ctx, p.Changed(ctx, placement))
	}
	best := verdicts[0]
	if best.Fit == scheduler.Infeasible {
		s.cluster.log.Printf("%s: %s has to wait: %v", s.id, next.ID, best.Refusal())
		s.cluster.blocked.Store(s)
		return wait(ctx, p.Changed(ctx, placement))
	}

	old.Stop, next.Node, placement.Allocation.Node = true, best.Node, best.Node
	if err := p.Place(placement); err != nil {
		return err
	}
	s.cluster.log.Printf("%s: replacing %s on %s with %s on %s", s.id, old.ID, old.Node, next.ID, next.Node)
	return s.commit(ctx, entry{Tasks: []task{old, next}}, p.Plan())
}

func wait(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
