package volclaim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// raiseInterval is how often a leader asks the members whether the format level can be raised.
const raiseInterval = time.Second

// currentLevel returns the format level of a store. One that has halted may be at any, so it is given the highest.
func currentLevel(store *state.Store) int {
	snap, err := store.Snapshot()
	if err != nil {
		return structs.FormatLevel
	}
	return snap.FormatLevel()
}

// raiseByItself takes the cluster to a format level as soon as every member understands it. It runs on the leader.
func (s *Server) raiseByItself(ctx context.Context, level int) {
	for currentLevel(s.store) < level {
		// The raise makes this check again, but at the cost of a log entry.
		err := s.node.CheckLevel(ctx, level)
		if err == nil {
			_, err = s.Apply(ctx, structs.RaiseFormat{Level: level})
		}
		if err == nil {
			s.cfg.Logger.Info("raised the cluster's format level, as every server understands it", "format_level", level)
			return
		}
		s.cfg.Logger.Debug("the format level cannot be raised yet", "error", err)
		select {
		case <-time.After(raiseInterval):
		case <-ctx.Done():
			return
		}
	}
}

// found takes a state that has never had a leader to the newest format level. No server of an
// older release can have worked with such a state, so there is none to wait for.
func (l *hostLog) found(ctx context.Context) error {
	// A server that has just started has an empty state too, so the leader has the last word.
	for _, options := range []ReadOptions{{Local: true}, {}} {
		snap, err := l.engine.read(ctx, options)
		if err != nil || !isNew(tables.Of(snap)) || snap.FormatLevel() == structs.FormatLevel {
			return err
		}
	}
	batch, err := codec.EncodeBatch(l.engine.now(), structs.RaiseFormat{Level: structs.FormatLevel})
	if err != nil {
		return err
	}
	outcome, err := l.engine.packer.Commit(ctx, batch, 1)
	return cmp.Or(l.readFailure(ctx, err), outcome.Err())
}

// isNew reports whether a state has never had a leader. An early backup only looks so.
func isNew(t *tables.Tables) bool { return t.Epoch == 0 && t.RestoredIndex == 0 && t.Rewind == nil }

// found has nothing to do, as a server's log begins with the founding.
func (*ownLog) found(context.Context) error { return nil }

// raisedLevel returns the highest format level that commands ask for, or zero.
func raisedLevel(commands []structs.Command) (level int) {
	for _, command := range commands {
		if raise, ok := command.(structs.RaiseFormat); ok {
			level = max(level, raise.Level)
		}
	}
	return level
}

// levelRefusal returns the raft node's objection to a format level as a refusal, or nil for any other error.
func levelRefusal(err error) *structs.Refusal {
	tooNew, ok := errors.AsType[*raftnode.LevelError](err)
	if !ok {
		return nil
	}
	return &structs.Refusal{Reason: structs.ReasonFormatLevel, Message: tooNew.Error(), Faults: tooNew.Faults}
}
