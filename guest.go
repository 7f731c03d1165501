package volclaim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/codec"
	"github.com/volclaim/volclaim/state"
)

// GuestConfig ties an engine to a host's raft. FSM and Propose are required.
type GuestConfig struct {
	Config

	// FSM is the one that the host's raft feeds; see package fsm.
	FSM *fsm.FSM

	// Propose commits entry in the host's log, and returns what
	// [fsm.FSM.ApplyAt] gave for it. It may forward to the leader, and must
	// return when ctx ends. Its error counts as an unknown outcome unless it
	// wraps [ErrNotLeader] or [raft.ErrNotLeader].
	Propose func(ctx context.Context, entry []byte) ([]state.Outcome, error)

	// Barrier returns once this server's FSM has applied all that the cluster
	// had committed when it was called. Without it, a linearizable read
	// proposes an empty entry, and a leader refuses a command on its own state
	// without making sure that it still leads.
	Barrier func(ctx context.Context) error
}

// Guest is an engine that rides on the host's raft.
type Guest struct{ *Engine }

// NewGuest returns an engine for a host that has its own raft. It starts
// nothing: the watcher runs inside [Guest.Lead].
func NewGuest(cfg GuestConfig) (*Guest, error) {
	if cfg.FSM == nil || cfg.Propose == nil {
		return nil, errors.New("a guest needs an FSM and a way to propose")
	}
	log := &hostLog{cfg: cfg}
	e, err := newEngine(cfg.FSM.Store(), log, cfg.Config)
	if err != nil {
		return nil, err
	}
	log.engine = e
	return &Guest{e}, nil
}

// Lead runs the watcher. Call it when this server gains leadership, with a
// context that ends when it loses it; it needs no barrier first. It then returns
// nil, once its calls have ended. It returns sooner only with [ErrClosed] or
// [state.ErrHalted]; after the latter, give up leadership.
func (g *Guest) Lead(ctx context.Context) error { return g.lead(ctx) }

// Close ends Lead and every call in progress, and waits for them. Call it before
// shutting raft down. It leaves the FSM alone, and always returns nil.
func (g *Guest) Close() error {
	g.close()
	return nil
}

// hostLog is the host's raft.
type hostLog struct {
	cfg    GuestConfig
	engine *Engine
}

func (l *hostLog) propose(ctx context.Context, entry []byte) ([]state.Outcome, error) {
	outcomes, err := l.cfg.Propose(ctx, entry)
	switch {
	case err == nil, errors.Is(err, ErrNotLeader), errors.Is(err, ErrUnknownOutcome):
		return outcomes, err
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return nil, fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
}

func (l *hostLog) submit(ctx context.Context, batch []byte, weight int) (state.Outcome, error) {
	if _, err := l.engine.store.Snapshot(); err != nil {
		return state.Outcome{}, err
	}
	return l.engine.hostLine.Commit(ctx, batch, weight)
}

func (l *hostLog) verify(ctx context.Context) error {
	if l.cfg.Barrier == nil {
		return nil
	}
	return l.cfg.Barrier(ctx)
}

func (l *hostLog) readIndex(ctx context.Context) (uint64, error) {
	if l.cfg.Barrier != nil {
		if err := l.cfg.Barrier(ctx); err != nil {
			return 0, err
		}
		return l.engine.localIndex()
	}
	batch, err := codec.EncodeBatch(time.Now())
	if err != nil {
		return 0, err
	}
	outcome, err := l.submit(ctx, batch, 1)
	if errors.Is(err, ErrUnknownOutcome) {
		err = cmp.Or(context.Cause(ctx), errors.New(err.Error())) // a read has no outcome to doubt
	}
	return outcome.Result.Index, err
}

func (e *Engine) localIndex() (uint64, error) {
	snap, err := e.store.Snapshot()
	if err != nil {
		return 0, err
	}
	return snap.Index(), nil
}
