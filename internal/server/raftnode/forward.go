package raftnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

const (
	maxRetryDelay = 50 * time.Millisecond
	// maxForwarded bounds the calls of one kind that are in flight to the leader, and so the connections.
	maxForwarded = 128
)

// callKind keeps calls that may take long from using up the connections of quick ones: a read never waits for writes.
type callKind struct {
	op         wire.Op
	repeatable bool
}

var (
	errNoLeader = errors.New("no leader is known")
	errDeposed  = errors.New("it no longer leads")
)

// OnLeader runs Config.Handle on the leader, at most once to any effect: in process if this node leads, else by forwarding.
//
// While the request certainly was not executed, it tries again, through elections, until ctx
// ends; then it returns the context's error. If the request may have been executed
// it returns [ErrUnknownOutcome]. Handle's context has the deadline of ctx, and ends with it.
func (n *Node) OnLeader(ctx context.Context, request []byte) ([]byte, error) {
	return n.onLeader(ctx, opHandle, request, false)
}

// ReadOnLeader is [Node.OnLeader] for a request that is safe to repeat.
// It also tries again after an unknown outcome, and so never returns one.
func (n *Node) ReadOnLeader(ctx context.Context, request []byte) ([]byte, error) {
	return n.onLeader(ctx, opHandle, request, true)
}

// askLeader makes one of the node's own calls, all of which are safe to repeat.
func askLeader[Out, In message](ctx context.Context, n *Node, op wire.Op, in In) (out Out, err error) {
	response, err := n.onLeader(ctx, op, encode(in), true)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(response, &out); err != nil {
		return out, fmt.Errorf("malformed response from the leader: %w", err)
	}
	return out, nil
}

func (n *Node) onLeader(ctx context.Context, op wire.Op, request []byte, repeatable bool) ([]byte, error) {
	if err := wire.CheckSize(int64(len(request))); err != nil {
		return nil, fmt.Errorf("the request is %w", err)
	}
	if err := n.interrupted(ctx); err != nil {
		return nil, err
	}
	for delay := time.Millisecond; ; delay = min(2*delay, maxRetryDelay) {
		response, err := n.attempt(ctx, callKind{op, repeatable}, request)
		switch {
		case err == nil:
			return response, nil
		case errors.Is(err, ErrUnknownOutcome):
			if !repeatable {
				return nil, err
			}
		case !notExecuted(err):
			return nil, err
		}
		if stop := n.sleep(ctx, delay); stop != nil {
			return nil, fmt.Errorf("%w; the last attempt to reach the leader: %s", stop, err.Error())
		}
	}
}

func notExecuted(err error) bool {
	return errors.Is(err, ErrNotLeader) || errors.Is(err, ErrClosed) || errors.Is(err, errNotSent) || errors.Is(err, errNoLeader)
}

func (n *Node) attempt(ctx context.Context, kind callKind, request []byte) ([]byte, error) {
	leader, known := n.Leader()
	if !known {
		return nil, errNoLeader
	}
	if leader.ID == n.ID() {
		return n.ops[kind.op](ctx, request)
	}
	inFlight := n.forwardSlots.of(kind, maxForwarded)
	select {
	case inFlight <- struct{}{}:
		defer func() { <-inFlight }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %d others are in flight", errNotSent, maxForwarded)
	case <-n.ctx.Done():
		return nil, errNotSent
	}
	if now, _ := n.Leader(); now != leader {
		return nil, fmt.Errorf("%w to %q: %w", errNotSent, leader.Address, errDeposed)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	n.spawn(func() { cancel(n.awaitDeposal(ctx, leader)) })
	return n.client.call(ctx, leader.Address, kind.op, request)
}

// awaitDeposal returns once an answer from leader is no longer to be expected. One that is
// cut off never says so; one that has only stepped down gets an election timeout to answer.
func (n *Node) awaitDeposal(ctx context.Context, leader Server) error {
	for missed := 0; missed < 2; {
		if err := n.sleep(ctx, n.cfg.ElectionTimeout); err != nil {
			return err
		}
		if now, _ := n.Leader(); now == leader {
			missed = 0
		} else {
			missed++
		}
	}
	return errDeposed
}
