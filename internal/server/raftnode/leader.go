package raftnode

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// pollInterval paces the waits for which raft has no signal.
const pollInterval = 5 * time.Millisecond

// term is one stretch of leadership.
type term struct {
	ctx    context.Context
	cancel context.CancelFunc
	began  time.Time
	// number is raft's term. It is zero until the barrier has passed.
	number atomic.Uint64
}

// leadership turns raft's notifications into terms.
type leadership struct {
	current atomic.Pointer[term] // nil between terms

	mu        sync.Mutex
	elected   bool
	suspended bool            // during a restore
	lastRun   <-chan struct{} // closed when the Lead of the latest term has returned
}

// watchElections never calls raft, whose main loop waits until each notification is taken.
// So a term's context has always ended before raft begins to lead again.
func (n *Node) watchElections(notifications <-chan bool) {
	for {
		select {
		case elected := <-notifications:
			n.changeLeadership(func(l *leadership) { l.elected = elected })
		case <-n.raftStopped:
			return
		}
	}
}

// changeLeadership makes a change, and ends or begins a term to match.
func (n *Node) changeLeadership(change func(*leadership)) {
	l := &n.leadership
	l.mu.Lock()
	defer l.mu.Unlock()
	change(l)
	old := l.current.Swap(nil)
	if old != nil {
		old.cancel()
	}
	if !l.elected || l.suspended {
		return
	}
	t := &term{began: time.Now()}
	t.ctx, t.cancel = context.WithCancel(n.ctx)
	l.current.Store(t)
	previous, done := l.lastRun, make(chan struct{})
	l.lastRun = done
	n.spawn(func() {
		defer close(done)
		established := n.establish(t)
		if previous != nil {
			<-previous
		}
		if established && n.cfg.Lead != nil {
			n.lead(t)
		}
	})
}

func (n *Node) lead(t *term) {
	_ = n.store.failStop.run("leading", func() error { // A panic fails the node, so that another leads.
		n.cfg.Lead(t.ctx)
		return nil
	})
}

// establish waits until the FSM has all that earlier leaders committed. It reports whether t lasted that long.
func (n *Node) establish(t *term) bool {
	for errors.Join(n.barrier(t.ctx), n.publishAddress(t.ctx)) != nil {
		if !pause(t.ctx, pollInterval) {
			return false
		}
	}
	// Raft leaves the leader's state before it enters a later term.
	number := n.raft.CurrentTerm()
	if n.raft.State() != raft.Leader || t.ctx.Err() != nil {
		return false
	}
	t.number.Store(number)
	return true
}

func (n *Node) barrier(ctx context.Context) error {
	_, err := submit(ctx, n, func() raft.Future { return n.raft.Barrier(enqueueSlice) })
	return err
}

// Leading reports, without a lock or a message, whether this node believes that it leads and is past its barrier.
func (n *Node) Leading() bool { return n.established() != nil }

func (n *Node) established() *term {
	t := n.leadership.current.Load()
	if t == nil || t.number.Load() == 0 || t.ctx.Err() != nil || n.raft.State() != raft.Leader {
		return nil
	}
	return t
}

// leadingTerm returns the established term, or why a call that needs one cannot begin.
func (n *Node) leadingTerm(ctx context.Context) (*term, error) {
	t := n.established()
	if err := n.interrupted(ctx); err != nil {
		return nil, err
	}
	if t == nil {
		return nil, ErrNotLeader
	}
	return t, nil
}

// VerifyLeader confirms that this node led at some moment after the call began, and that its FSM
// has every entry that was committed before. A read of the FSM after it is linearizable.
// It writes no entry while a quorum answers, and never returns ErrUnknownOutcome.
func (n *Node) VerifyLeader(ctx context.Context) error {
	t, err := n.leadingTerm(ctx)
	if err != nil {
		return err
	}
	// A follower may apply an entry before this node does, and show it to a reader.
	committed := n.raft.CommitIndex()
	// It remains to show that there is no later leader, which a quorum would know of.
	// Raft's VerifyLeader will not do: it counts non-voters, and answers that were sent before it was called.
	if n.quorumAgrees(ctx, t, n.voters(), func(s status) bool { return s.Term <= t.number.Load() }) || n.barrier(ctx) == nil {
		for delay := 20 * time.Microsecond; !n.hasApplied(committed); delay = min(2*delay, pollInterval) {
			if err := n.sleep(ctx, delay); err != nil {
				return err
			}
		}
		if n.established() == t {
			return nil
		}
	}
	if err := n.interrupted(ctx); err != nil {
		return err
	}
	return ErrNotLeader
}
