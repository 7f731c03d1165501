package volclaim

import (
	"errors"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// currentLevel returns the format level of a store. One that has halted may be at any, so it is given the highest.
func currentLevel(store *state.Store) int {
	snap, err := store.Snapshot()
	if err != nil {
		return structs.FormatLevel
	}
	return snap.FormatLevel()
}

// foundingEntry returns the entry that takes a new cluster to a format level. Level 1 needs none.
func foundingEntry(now time.Time, level int) ([]byte, error) {
	if level == 1 {
		return nil, nil
	}
	return fsm.Encode(now, structs.RaiseFormat{Level: level})
}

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
