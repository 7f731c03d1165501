package agent

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/structs"
)

// maxAskDelay bounds the pause between attempts to reach the leader.
const maxAskDelay = 2 * time.Second

// Allocations follows the allocations that are placed on this node and have not ended. It gives all of them, by ID,
// at first and after each change, until ctx ends or the agent is closed. One whose end was given to [Agent.Report]
// is left out, even if the leader has yet to hear of it.
//
// It waits while there is no leader, and during the maintenance after a restore.
func (a *Agent) Allocations(ctx context.Context) iter.Seq[[]structs.Allocation] {
	return func(yield func([]structs.Allocation) bool) {
		query := link.AllocationsQuery{Node: a.cfg.Node}
		var last []structs.Allocation
		for {
			// A report may be delivered, and so forgotten, while an answer that lacks it is on its way.
			before := a.statuses.pending()
			answer, err := ask(ctx, a, func(ctx context.Context, c link.Client) (link.AllocationsAnswer, error) {
				return c.Allocations(ctx, query)
			})
			if err != nil {
				return
			}
			after := a.statuses.pending()
			live := slices.DeleteFunc(answer.Allocations, func(l structs.Allocation) bool { return before[l.ID].Ended() || after[l.ID].Ended() })
			if (query.Known == "" || !slices.Equal(live, last)) && !yield(slices.Clone(live)) {
				return
			}
			query.Known, last = answer.Digest, live
		}
	}
}

// Spec returns the Spec with which an allocation was placed on this node. It is nil
// if there is none, or no such allocation here. Like [Agent.Allocations], it waits for a leader.
func (a *Agent) Spec(ctx context.Context, allocation string) ([]byte, error) {
	return ask(ctx, a, func(ctx context.Context, c link.Client) ([]byte, error) {
		return c.Spec(ctx, link.SpecQuery{Node: a.cfg.Node, Allocation: allocation})
	})
}

// Report says that an allocation on this node is running, complete or failed. It does not wait: the report is kept in
// the agent's directory, and delivered through elections and restarts. If the directory is full, it is kept in memory.
// A report of another node's allocation, or of one that has ended, changes nothing.
func (a *Agent) Report(allocation string, status structs.AllocationStatus) error {
	if err := (link.StatusReport{Allocation: allocation, Status: status}).Validate(); err != nil {
		return err
	}
	return a.statuses.add(allocation, status)
}

// deliverStatuses takes reports to the leader until the agent is closed.
func (a *Agent) deliverStatuses() {
	defer a.statuses.close()
	for {
		pending := a.statuses.pending()
		for _, allocation := range slices.Sorted(maps.Keys(pending)) {
			report := link.StatusReport{Node: a.cfg.Node, Allocation: allocation, Status: pending[allocation]}
			if _, err := ask(a.ctx, a, func(ctx context.Context, c link.Client) (struct{}, error) { return struct{}{}, c.Status(ctx, report) }); err != nil {
				return
			}
		}
		a.statuses.forget(pending)
		select {
		case <-a.statuses.added:
		case <-a.ctx.Done():
			return
		}
	}
}

// ask repeats a call until the leader answers it, ctx ends or the agent is closed.
func ask[Answer any](ctx context.Context, a *Agent, call func(context.Context, link.Client) (Answer, error)) (none Answer, _ error) {
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()
	for delay := askAgain; ; delay = min(2*delay, maxAskDelay) {
		s, obstacle := a.currentSession()
		if s != nil {
			answer, err := call(asking, s.client)
			if err == nil {
				return answer, nil
			}
			obstacle = errors.New(status.Convert(err).Message())
			a.log.Debug("the leader does not answer for the node's allocations", "error", obstacle.Error())
		}
		if pause(asking, delay) {
			continue
		}
		if a.ctx.Err() != nil {
			return none, ErrClosed
		}
		return none, fmt.Errorf("%w: the leader has not answered: %w", ctx.Err(), obstacle)
	}
}
