package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/structs"
)

// askAgain is the pause while there is no leader, or while the records are behind the node.
const askAgain = 100 * time.Millisecond

// WaitMounted blocks until all of an allocation's volumes are mounted on this node,
// and returns them by volume. It has just seen each of them in place, and working.
//
// If they never will be, or ctx ends while a claim is on its way, the error is a
// [*structs.NotMountedError] that carries the obstacle. It waits through elections,
// and if ctx ends for want of a leader, the error says that.
func (a *Agent) WaitMounted(ctx context.Context, allocation string) ([]structs.Mount, error) {
	if err := (structs.DeleteAllocation{ID: allocation}).Validate(); err != nil {
		return nil, &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("%.64q is not the ID of an allocation", allocation)}
	}
	var pending *structs.ClaimView
	obstacle := errors.New("the leader has not answered")
	for ctx.Err() == nil {
		if a.ctx.Err() != nil {
			return nil, ErrClosed
		}
		answer, err := a.askForMounts(ctx, link.MountsQuery{Node: a.cfg.Node, Allocation: allocation, Wait: pending != nil})
		switch {
		case err != nil && expired(ctx):
			<-ctx.Done() // the last answer says more than this error
			continue
		case err != nil:
		case answer.Never != "":
			return nil, &structs.NotMountedError{Allocation: allocation, Cause: answer.Never}
		case answer.Pending != nil:
			pending = answer.Pending
			continue
		default:
			err = a.confirm(ctx, answer.Mounts)
			if err == nil {
				return answer.Mounts, nil
			}
		}
		pending, obstacle = nil, err
		pause(ctx, askAgain)
	}
	if pending != nil {
		return nil, &structs.NotMountedError{Allocation: allocation, Claim: pending, Err: ctx.Err()}
	}
	return nil, fmt.Errorf("%w: allocation %q waits for its volumes: %w", ctx.Err(), allocation, obstacle)
}

// expired also covers the moment in which the hub has seen the deadline pass, and ctx has not.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

func (a *Agent) askForMounts(ctx context.Context, query link.MountsQuery) (link.MountsAnswer, error) {
	s, whyNone := a.currentSession()
	if s == nil {
		return link.MountsAnswer{}, fmt.Errorf("the agent has no leader: %w", whyNone)
	}
	answer, err := s.client.Mounts(ctx, query)
	if err != nil {
		return answer, fmt.Errorf("the leader cannot be asked: %s", status.Convert(err).Message())
	}
	return answer, nil
}

// confirm checks the records' word against the machine.
func (a *Agent) confirm(ctx context.Context, mounts []structs.Mount) error {
	for _, mount := range mounts {
		m := a.check(ctx, mount.Path)
		if err := ctx.Err(); err != nil {
			return err
		}
		if !m.Ready {
			a.noteChange()
			return fmt.Errorf("volume %q is not mounted at %q, and waits to be repaired", mount.Claim.Volume, mount.Path)
		}
		if m.Trouble != "" {
			return fmt.Errorf("volume %q is mounted at %q, but %s", mount.Claim.Volume, mount.Path, m.Trouble)
		}
		if journal.Writable(m.Request) {
			if err := a.guard.permitWriter(); err != nil {
				return err
			}
		}
	}
	return nil
}
