package volclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
)

// enqueueTimeout is how long a call waits for raft's main loop before it looks at its context again.
const enqueueTimeout = 100 * time.Millisecond

// hostRaft does around a host's raft what a host would otherwise write: Propose, Barrier and the calls of Lead.
type hostRaft struct {
	*raft.Raft
	wrap func([]byte) ([]byte, error)

	// caughtUp is the last term in which a barrier showed that the FSM has all that earlier leaders committed.
	caughtUp atomic.Uint64
}

func (h *hostRaft) propose(ctx context.Context, entry []byte) (_ []state.Outcome, err error) {
	if h.wrap != nil {
		if entry, err = h.wrap(entry); err != nil {
			return nil, fmt.Errorf("wrapping the entry: %w", err)
		}
	}
	future, err := enqueue(ctx, func() raft.ApplyFuture { return h.Apply(entry, enqueueTimeout) })
	if err != nil {
		return nil, err
	}
	switch response := future.Response().(type) {
	case []state.Outcome:
		return response, nil
	case error:
		return nil, response
	default:
		return nil, fmt.Errorf("the host's FSM responded with a %T, and not with the outcomes or the error of ApplyAt", response)
	}
}

// confirmRead returns once this server's FSM has every write that was acknowledged before. It works on the leader only.
//
// A leader acknowledges a write after applying it, so one barrier in each term is enough, and raft's heartbeats
// then show that it still leads. They may have been answered just before the call, so no write rests on this.
func (h *hostRaft) confirmRead(ctx context.Context) error {
	term := h.CurrentTerm()
	// VerifyLeader counts servers without a vote, so with those every read goes through the log.
	allVote := !slices.ContainsFunc(h.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.Suffrage != raft.Voter })
	if allVote && h.caughtUp.Load() == term {
		if _, err := enqueue(ctx, h.VerifyLeader); err != nil || h.CurrentTerm() == term {
			return err
		}
	}
	_, err := enqueue(ctx, func() raft.Future { return h.Barrier(enqueueTimeout) })
	if err == nil {
		h.caughtUp.Store(term)
	}
	return err
}

// enqueue hands work to raft's main loop, and waits for it until ctx ends.
func enqueue[F raft.Future](ctx context.Context, start func() F) (F, error) {
	for {
		future := start()
		err := raftnode.Await(future, ctx)
		if err != nil && ctx.Err() != nil {
			return future, ctx.Err()
		}
		if !errors.Is(err, raft.ErrEnqueueTimeout) {
			return future, err
		}
	}
}

// followElections runs the watcher in each term in which this server leads, until the engine closes.
func (h *hostRaft) followElections(e *Engine) {
	// Raft drops an observation if one is waiting. That loses nothing, as each only prompts a new look.
	changed := make(chan raft.Observation, 1)
	observer := raft.NewObserver(changed, false, func(o *raft.Observation) bool {
		_, ofState := o.Data.(raft.RaftState)
		return ofState
	})
	h.RegisterObserver(observer)
	defer h.DeregisterObserver(observer)

	for e.ctx.Err() == nil {
		if term := h.CurrentTerm(); h.State() == raft.Leader {
			h.leadTerm(e, term, changed)
			continue
		}
		select {
		case <-changed:
		case <-e.ctx.Done():
		}
	}
}

// leadTerm runs the watcher until a term is over or the engine closes. A server that has halted hands over instead.
func (h *hostRaft) leadTerm(e *Engine, term uint64, changed <-chan raft.Observation) {
	leadership, end := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer end()
	watching.Go(func() {
		for {
			select {
			case <-changed:
			case <-leadership.Done():
				return
			}
			if h.State() != raft.Leader || h.CurrentTerm() != term {
				end()
			}
		}
	})
	if err := e.lead(leadership); !errors.Is(err, state.ErrHalted) {
		return
	}
	if err := raftnode.Await(h.LeadershipTransfer(), leadership, e.ctx); err != nil {
		e.cfg.Logger.Debug("this server has halted, and cannot hand its leadership over", "error", err)
	}
	select {
	case <-time.After(time.Second):
	case <-leadership.Done():
	case <-e.ctx.Done():
	}
}
