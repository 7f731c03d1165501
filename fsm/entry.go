package fsm

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// An entry or a snapshot that cannot be read gives an error that wraps one of these.
var (
	// ErrCorrupt says that it is damaged, or was not written by volclaim.
	ErrCorrupt = codec.ErrCorrupt

	// ErrNewerFormat says that a later release is needed to read it.
	ErrNewerFormat = codec.ErrNewerFormat
)

// Encode returns a log entry whose commands take effect together or not at all.
// now is the caller's clock: the FSM has none. Bad input gives a
// [*structs.Refusal] that names all its faults.
//
// The entry is written at the lowest format level that expresses it. A server of a
// release that does not know that level halts on it, so before proposing an entry, see
// that [state.Snapshot.Check] does not refuse its commands as [structs.ReasonFormatLevel].
//
// Beside the limits in package structs, an entry takes at most 20,000 commands
// and 60 MiB, and a command other than a sync at most 4 MiB.
func Encode(now time.Time, commands ...structs.Command) ([]byte, error) {
	batch, err := codec.EncodeBatch(now, commands...)
	if err != nil {
		return nil, err
	}
	return codec.Seal(batch), nil
}

// Decode returns the batches of the entry at an index, without applying them.
// The watcher's commands have unexported types, but can be printed.
func Decode(index uint64, entry []byte) ([]state.Batch, error) {
	return codec.DecodeEntry(index, entry)
}
