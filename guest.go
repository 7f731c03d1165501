package volclaim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/server/pack"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// GuestConfig ties an engine to a host's raft. FSM and Propose are required.
type GuestConfig struct {
	Config

	// FSM is the one that the host's raft feeds; see package fsm.
	FSM *fsm.FSM

	// Propose commits entry in the host's log, and returns what
	// [fsm.FSM.ApplyAt] gave for it. It is called concurrently, may forward to
	// the leader, and must return when ctx ends. Its error counts as an unknown
	// outcome unless it wraps [ErrNotLeader], [raft.ErrNotLeader] or
	// [raft.ErrLeadershipTransferInProgress]. So does a panic, which is logged.
	//
	// One entry can hold the commands of many callers, so ctx never has a
	// caller's values or deadline. It ends once they have all given up.
	Propose func(ctx context.Context, entry []byte) ([]state.Outcome, error)

	// Barrier returns once this server's FSM has applied all that the cluster
	// had committed when it was called, or fails as Propose does. Without it
	// everything goes through the log: a linearizable read costs an entry, and
	// so does a command that is refused or has nothing to do. Its ctx is derived
	// from the caller's.
	Barrier func(ctx context.Context) error
}

// Guest is an engine that uses the host's raft.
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
//
// A state that has never had a leader is first taken to the newest format level.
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

func (l *hostLog) propose(ctx context.Context, entry []byte) (outcomes []state.Outcome, err error) {
	// The entry may be sent from a goroutine of ours, where the host could not recover.
	defer func() {
		if cause := recover(); cause != nil {
			l.engine.cfg.Logger.Error("the host's Propose panicked", "panic", cause, "stack", string(debug.Stack()))
			outcomes, err = nil, fmt.Errorf("%w: the host's Propose panicked: %v", ErrUnknownOutcome, cause)
		}
	}()
	outcomes, err = l.cfg.Propose(ctx, entry)
	switch {
	case err == nil:
		return outcomes, nil
	case !errors.Is(err, ErrUnknownOutcome) && notLeading(err):
		return nil, asNotLeader(err)
	case errors.Is(err, ErrNotLeader), errors.Is(err, ErrClosed):
		err = errors.New(err.Error()) // those would promise that nothing was committed
	case errors.Is(err, ErrUnknownOutcome):
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
}

func notLeading(err error) bool {
	return errors.Is(err, ErrNotLeader) || errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
}

func asNotLeader(err error) error {
	if errors.Is(err, ErrNotLeader) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNotLeader, err)
}

// submit leaves it to the host's Propose to reach the leader, if this server is not it.
func (l *hostLog) submit(ctx context.Context, commands []structs.Command, batch []byte) (state.Outcome, error) {
	outcome, err := l.engine.commit(ctx, commands, batch)
	if !errors.Is(err, ErrNotLeader) {
		return outcome, err
	}
	return l.engine.packer.Commit(ctx, batch, pack.Weight(commands))
}

// verify fails with no barrier, which sends the command to the log. A deposed
// leader could otherwise acknowledge a write as having nothing to do, and lose it.
func (l *hostLog) verify(ctx context.Context) error {
	if l.cfg.Barrier == nil {
		return ErrNotLeader
	}
	return l.readFailure(ctx, l.cfg.Barrier(ctx))
}

func (l *hostLog) readIndex(ctx context.Context) (uint64, error) {
	if l.cfg.Barrier == nil {
		batch, err := codec.EncodeBatch(l.engine.now())
		if err != nil {
			return 0, err
		}
		outcome, err := l.engine.packer.Commit(ctx, batch, 1)
		return outcome.Result.Index, l.readFailure(ctx, err)
	}
	if err := l.verify(ctx); err != nil {
		return 0, err
	}
	snap, err := l.engine.snapshot()
	if err != nil {
		return 0, err
	}
	return snap.Index(), nil
}

// readFailure sorts the error of a step that changes nothing, and so has no
// outcome to doubt.
func (l *hostLog) readFailure(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if _, stopped := l.engine.snapshot(); stopped != nil || ctx.Err() != nil {
		return cmp.Or(stopped, ctx.Err())
	}
	deposed := notLeading(err) || errors.Is(err, raft.ErrLeadershipLost)
	if errors.Is(err, ErrUnknownOutcome) {
		err = errors.New(err.Error())
	}
	if deposed {
		return asNotLeader(err)
	}
	return err
}
