//go:build linux

package runner

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/structs"
)

// restartDelay is the pause before a task that the agent has stopped is started again.
const restartDelay = 100 * time.Millisecond

// Agent is the part of an [agent.Agent] that [Runner.Follow] needs.
type Agent interface {
	Mounter
	Allocations(ctx context.Context) iter.Seq[[]structs.Allocation]
	Spec(ctx context.Context, allocation string) ([]byte, error)
	Report(allocation string, status structs.AllocationStatus) error
}

// Follow runs a task for each allocation that is placed on the agent's node, and reports how it goes. parse
// makes the task from the allocation's spec, and need not set its Allocation. Do not call [Runner.Run] beside it.
//
// An allocation is complete if its program succeeds, or once it has been stopped on being told to. It has failed
// after any other end, or an error of parse. A task that the agent stops is started again once it has its volumes.
//
// When ctx ends or the agent is closed, Follow closes the runner, which leaves the tasks running, and returns.
func (r *Runner) Follow(ctx context.Context, a Agent, parse func(allocation structs.Allocation, spec []byte) (Task, error)) error {
	var supervisors sync.WaitGroup
	defer supervisors.Wait()
	defer r.close()

	stops := map[record]context.CancelFunc{} // of the allocations that are listed
	for listed := range a.Allocations(ctx) {
		next := map[record]context.CancelFunc{}
		for _, allocation := range listed {
			rec := r.recordOf(allocation.ID)
			next[rec] = stops[rec]
			if next[rec] == nil {
				wanted, stop := context.WithCancel(context.Background())
				next[rec] = stop
				if allocation.Stop {
					stop() // before the supervisor could start it
				}
				supervisors.Go(func() { r.supervise(wanted, a, allocation, parse) })
			} else if allocation.Stop {
				next[rec]()
			}
		}
		// The others are over, also those that an earlier runner has left.
		left, err := r.records()
		if err != nil {
			return err
		}
		for _, rec := range slices.Concat(left, slices.Collect(maps.Keys(stops))) {
			if next[rec] == nil {
				if stop := stops[rec]; stop != nil {
					stop()
				}
				supervisors.Go(func() { _ = r.stop(r.ctx, rec, agent.StopOver) }) // After a failure the record stays, for the next round.
			}
		}
		stops = next
	}
	return nil
}

// supervise runs an allocation's task until it has ended for good, and reports that. ctx ends when it is to stop.
func (r *Runner) supervise(ctx context.Context, a Agent, allocation structs.Allocation, parse func(structs.Allocation, []byte) (Task, error)) {
	reported := false
	j := job{allocation: allocation.ID, mounter: a}
	j.task = func(ctx context.Context) (Task, error) {
		spec, err := a.Spec(ctx, allocation.ID)
		if err != nil {
			return Task{}, err
		}
		task, err := parse(allocation, spec)
		task.Allocation = allocation.ID
		return task, err
	}
	j.running = func() { _ = a.Report(allocation.ID, structs.AllocationRunning) } // It fails only if the agent is closed.
	j.ended = func(outcome error) error {
		status := structs.AllocationComplete
		switch _, byAgent := errors.AsType[*StoppedError](outcome); {
		case outcome == nil || ctx.Err() != nil:
		case byAgent:
			return nil
		case errors.Is(outcome, agent.ErrClosed):
			return outcome
		default:
			status = structs.AllocationFailed
			r.cfg.Logger.Warn("a task has failed", "allocation", allocation.ID, "error", outcome.Error())
		}
		reported = true
		return a.Report(allocation.ID, status)
	}
	for !reported && r.ctx.Err() == nil {
		if err := r.run(ctx, j); !reported {
			r.cfg.Logger.Debug("a task is interrupted", "allocation", allocation.ID, "cause", err)
			pause(r.ctx, restartDelay)
		}
	}
}
