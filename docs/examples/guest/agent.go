package main

import (
	"context"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

// agent runs the tasks of one node. A real one reaches the servers by RPC.
type agent struct {
	node    string
	cluster *cluster
}

func (a agent) run(ctx context.Context) {
	for ctx.Err() == nil {
		if err := a.cluster.onLeader(ctx, a.step); err != nil {
			pause(ctx) // the report was overtaken by a plan
		}
	}
}

// step stops or starts one task, or waits for news. Stops come first, as the
// task that is to start may be waiting for their volume.
func (a agent) step(ctx context.Context, s *server) error {
	t, changed := s.host.read()
	for _, task := range t.Tasks {
		if task.Node == a.node && task.Stop && !task.Status.Ended() {
			a.cluster.storage.stopWriting(task.ID)
			// This report is all it takes: the watcher unmounts and detaches.
			return report(ctx, s, task, structs.AllocationComplete)
		}
	}
	for _, task := range t.Tasks {
		if task.Node == a.node && task.Status == structs.AllocationPending {
			return a.start(ctx, s, task)
		}
	}
	return wait(ctx, changed)
}

func (a agent) start(ctx context.Context, s *server, t task) error {
	// A local read will do: the entry that gave s the task gave it the claim.
	mounts, err := s.guest.WaitMounted(ctx, volclaim.MountQuery{
		Allocation: t.ID, ReadOptions: volclaim.ReadOptions{Local: true},
	})
	if err != nil {
		return err
	}
	for _, m := range mounts {
		a.cluster.storage.startWriting(t.ID, a.node, m.Path)
		a.cluster.log.Printf("%s: %s runs, with %s at %s", a.node, t.ID, m.Claim.Volume, m.Path)
	}
	return report(ctx, s, t, structs.AllocationRunning)
}

// report changes our table and its mirror together, so that they cannot drift.
func report(ctx context.Context, s *server, t task, status structs.AllocationStatus) error {
	t.Status = status
	return s.commit(ctx, entry{Tasks: []task{t}}, structs.UpsertAllocation(t.allocation()))
}
