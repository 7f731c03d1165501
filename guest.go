package volclaim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// GuestConfig ties an engine to a host's raft. It needs FSM, and either Raft or Propose.
type GuestConfig struct {
	Config

	// FSM is the one that the host's raft feeds; see package fsm.
	FSM *fsm.FSM

	// Raft is the host's. With it, the guest proposes, reads and follows the
	// elections by itself, so the host gives no Barrier and does not call
	// [Guest.Lead]. Raft's leader channel stays the host's.
	//
	// The host's FSM must respond to an entry of volclaim's with what
	// [fsm.FSM.ApplyAt] gave: the []state.Outcome, or else the error.
	Raft *raft.Raft

	// Wrap makes an entry of Raft's log out of one of volclaim's. Without it,
	// volclaim's bytes are the whole entry.
	Wrap func(entry []byte) ([]byte, error)

	// Propose is for a host that gives no Raft, or that forwards writes to its leader.
	// It commits entry in the host's log, and returns what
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

	// RequestLeadership, which may be nil, asks the host's leader to hand over to
	// this server. A hub calls it when most agents reach this server and not the leader.
	RequestLeadership func(ctx context.Context) error
}

// Guest is an engine that uses the host's raft.
type Guest struct {
	*Engine
	follower sync.WaitGroup // of the elections, with GuestConfig.Raft
}

// NewGuest returns an engine for a host that has its own raft. Without
// GuestConfig.Raft it starts nothing: the watcher runs inside [Guest.Lead].
func NewGuest(cfg GuestConfig) (*Guest, error) {
	if cfg.FSM == nil || cfg.Raft == nil && cfg.Propose == nil {
		return nil, errors.New("a guest needs an FSM and a way to propose: Raft or Propose")
	}
	log := &hostLog{cfg: cfg}
	e, err := newEngine(cfg.FSM.Store(), log, cfg.Config)
	if err != nil {
		return nil, err
	}
	log.engine = e
	g := &Guest{Engine: e}
	if cfg.Raft != nil {
		log.raft = &hostRaft{Raft: cfg.Raft, wrap: cfg.Wrap}
		g.follower.Go(func() { log.raft.followElections(e) })
	}
	return g, nil
}

// Encode returns commands as bytes for an entry of the host's own, so that its change and
// their claims commit together. They give one outcome. It checks them as [Engine.Apply] would before it
// proposes, which keeps out of the log what a server of an older release would halt on.
func (g *Guest) Encode(ctx context.Context, commands ...structs.Command) (_ []byte, err error) {
	ctx, leave := g.enter(ctx)
	defer leave(&err)
	commands, batch, err := g.encode(ctx, commands)
	if err != nil {
		return nil, err
	}
	refusal, err := g.checkLevel(ctx, commands)
	if refusal != nil {
		return nil, refusal
	}
	if err != nil {
		return nil, err
	}
	return codec.Seal(batch), nil
}

// Lead runs the watcher, for a host that gave no Raft. Call it on gaining leadership, with a
// context that ends on losing it; it needs no barrier first. It then returns
// nil, once its calls have ended. It returns sooner only with [ErrClosed] or
// [state.ErrHalted]; after the latter, give up leadership.
//
// A state that has never had a leader is first taken to the newest format level.
func (g *Guest) Lead(ctx context.Context) error { return g.lead(ctx) }

// Close ends Lead and every call in progress, and waits for them. Call it before
// shutting raft down. It leaves the FSM alone, and always returns nil.
func (g *Guest) Close() error {
	g.close()
	g.follower.Wait()
	return nil
}

// hostLog is the host's raft.
type hostLog struct {
	cfg    GuestConfig
	raft   *hostRaft // nil unless cfg has a Raft, and second to cfg's own functions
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
	if l.cfg.Propose != nil {
		outcomes, err = l.cfg.Propose(ctx, entry)
	} else {
		outcomes, err = l.raft.propose(ctx, entry)
	}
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
	return l.engine.packer.Commit(ctx, batch, command.Weight(commands...))
}

// verify fails with no barrier, which sends the command to the log. A deposed
// leader could otherwise acknowledge a write as having nothing to do, and lose it.
func (l *hostLog) requestLeadership(ctx context.Context) error {
	if l.cfg.RequestLeadership == nil {
		return fmt.Errorf("the guest was given no RequestLeadership: %w", errors.ErrUnsupported)
	}
	return l.cfg.RequestLeadership(ctx)
}

func (l *hostLog) verify(ctx context.Context) error {
	if l.cfg.Barrier == nil {
		return ErrNotLeader
	}
	return l.readFailure(ctx, l.cfg.Barrier(ctx))
}

func (l *hostLog) readIndex(ctx context.Context) (_ uint64, err error) {
	switch {
	case l.cfg.Barrier != nil:
		err = l.cfg.Barrier(ctx)
	case l.raft != nil && (l.cfg.Propose == nil || l.raft.State() == raft.Leader):
		err = l.raft.confirmRead(ctx)
	default:
		return l.readThroughLog(ctx)
	}
	if err != nil {
		return 0, l.readFailure(ctx, err)
	}
	snap, err := l.engine.snapshot()
	if err != nil {
		return 0, err
	}
	return snap.Index(), nil
}

// readThroughLog commits an entry with no commands, and returns its index.
func (l *hostLog) readThroughLog(ctx context.Context) (uint64, error) {
	batch, err := codec.EncodeBatch(l.engine.now())
	if err != nil {
		return 0, err
	}
	outcome, err := l.engine.packer.Commit(ctx, batch, 1)
	return outcome.Result.Index, l.readFailure(ctx, err)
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
