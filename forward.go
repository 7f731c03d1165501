package volclaim

import (
	"context"
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// ownLog is a server's own raft node. A forwarded request is an entry of one
// batch, or empty to ask for the read index; the answer is an outcome. Or it is [auditsRequest].
type ownLog struct {
	engine *Engine
	node   *raftnode.Node // set before the first term, and unused by handle outside one
}

func (l *ownLog) propose(ctx context.Context, entry []byte) ([]state.Outcome, error) {
	response, err := l.node.Propose(ctx, entry)
	if halt, ok := response.(error); ok {
		return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, halt) // another server may have applied it
	}
	outcomes, _ := response.([]state.Outcome)
	return outcomes, err
}

func (l *ownLog) verify(ctx context.Context) error { return l.node.VerifyLeader(ctx) }

func (l *ownLog) requestLeadership(ctx context.Context) error {
	return l.node.TransferLeadership(ctx, l.node.ID())
}

func (l *ownLog) submit(ctx context.Context, commands []structs.Command, batch []byte) (state.Outcome, error) {
	level := raisedLevel(commands)
	if level == 0 { // A raise always goes through handle, which checks it against the members.
		outcome, err := l.engine.commit(ctx, commands, batch)
		if !errors.Is(err, ErrNotLeader) {
			return outcome, err
		}
	}
	response, err := l.node.OnLeader(ctx, codec.Seal(batch))
	if err != nil && !errors.Is(err, ErrUnknownOutcome) {
		// A leader that does not know the level cannot say who else does not.
		if refusal := levelRefusal(l.node.CheckLevel(ctx, level)); refusal != nil {
			return state.Outcome{Refusal: refusal}, nil
		}
	}
	if err != nil {
		return state.Outcome{}, err
	}
	outcome, err := codec.DecodeOutcome(response)
	if err != nil {
		return outcome, fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
	}
	return outcome, nil
}

func (l *ownLog) readIndex(ctx context.Context) (uint64, error) {
	response, err := l.node.ReadOnLeader(ctx, nil)
	if err != nil {
		return 0, err
	}
	outcome, err := codec.DecodeOutcome(response)
	return outcome.Result.Index, err
}

// handle serves a request on the leader.
func (l *ownLog) handle(ctx context.Context, request []byte) (_ []byte, err error) {
	ctx, leave := l.engine.enter(ctx)
	defer leave(&err)

	if string(request) == auditsRequest {
		return l.engine.serveAudits()
	}
	serve := l.write
	if len(request) == 0 {
		serve = l.index
	}
	outcome, err := serve(ctx, request)
	switch {
	case err == nil:
		return codec.EncodeOutcome(outcome)
	case errors.Is(err, state.ErrHalted) && !errors.Is(err, ErrUnknownOutcome):
		return nil, fmt.Errorf("%w: %w", ErrClosed, err) // so the caller tries the next leader
	}
	return nil, err
}

func (l *ownLog) index(ctx context.Context, _ []byte) (outcome state.Outcome, _ error) {
	snap, err := l.engine.confirm(ctx)
	if err == nil {
		outcome.Result.Index = snap.Index()
	}
	return outcome, err
}

// write decodes before it proposes, so that a newer server's command is refused
// here and halts nobody. The commands get the leader's time.
func (l *ownLog) write(ctx context.Context, entry []byte) (state.Outcome, error) {
	batches, err := codec.DecodeEntry(0, entry)
	if err != nil {
		return state.Outcome{}, fmt.Errorf("the forwarded write is %w", err)
	}
	if len(batches) != 1 {
		return state.Outcome{}, fmt.Errorf("the forwarded write has %d batches, not one", len(batches))
	}
	commands := batches[0].Commands
	batch, err := codec.EncodeBatch(l.engine.now(), commands...)
	if err != nil {
		return state.Outcome{}, err
	}
	if level := raisedLevel(commands); level > currentLevel(l.engine.store) {
		return l.raise(ctx, level, commands, batch)
	}
	return l.engine.commit(ctx, commands, batch)
}

// raise commits commands that raise the format level, unless that could halt a member.
func (l *ownLog) raise(ctx context.Context, level int, commands []structs.Command, batch []byte) (state.Outcome, error) {
	var outcome state.Outcome
	err := l.node.RaiseLevel(ctx, level, func(ctx context.Context) (err error) {
		ctx, leave := l.engine.enter(ctx) // It may outlast its caller, but not the engine.
		defer leave(&err)
		outcome, err = l.engine.commit(ctx, commands, batch)
		return err
	})
	if refusal := levelRefusal(err); refusal != nil {
		return state.Outcome{Refusal: refusal}, nil
	}
	if err != nil {
		return state.Outcome{}, err
	}
	return outcome, nil
}
