package fsm

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
)

// ErrNoSnapshot is what [ReadSnapshot] returns for a stream that is at its end.
var ErrNoSnapshot = codec.ErrNoSnapshot

// WriteSnapshot streams a state to w, with checksums. It may run beside the
// FSM, and does not close w.
func WriteSnapshot(w io.Writer, snap *state.Snapshot) error {
	return codec.WriteSnapshot(w, tables.Of(snap))
}

// ReadSnapshot reads and verifies what [WriteSnapshot] wrote, and reads not a
// byte past its end. It touches no FSM: see [FSM.Install].
func ReadSnapshot(r io.Reader) (*state.Snapshot, error) {
	t, err := codec.ReadSnapshot(r)
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot: %w", err)
	}
	return tables.Bind(new(state.Snapshot), t), nil
}

// Digest returns the SHA-256 of a state, in hexadecimal. Equal logs give equal
// digests, however their entries were batched and wherever snapshots fell.
func Digest(snap *state.Snapshot) string { return hex.EncodeToString(codec.Digest(tables.Of(snap))) }

// Install replaces the FSM's state, and wakes every blocked reader. It does not
// lift a halt.
//
// If snap is older than the state that it replaces, or another cluster's, and does not come
// from [state.Snapshot.ForRestore], the next watcher enters maintenance before it makes a call.
func (f *FSM) Install(snap *state.Snapshot) { f.writer.Install(snap) }

// Reset installs the empty state.
func (f *FSM) Reset() { f.Install(tables.Bind(new(state.Snapshot), tables.New())) }

// Snapshot implements [raft.FSM]. It fails once the FSM has halted, or raft
// would discard the entries that were never applied.
func (f *FSM) Snapshot() (raft.FSMSnapshot, error) {
	snap, err := f.store.Snapshot()
	if err != nil {
		return nil, err
	}
	return image{snap}, nil
}

// Restore implements [raft.FSM]. On an error the state is as it was.
func (f *FSM) Restore(r io.ReadCloser) error {
	if _, err := f.store.Snapshot(); err != nil {
		return err
	}
	snap, err := ReadSnapshot(bufio.NewReader(r))
	if err != nil {
		return err
	}
	f.Install(snap)
	return nil
}

type image struct{ snap *state.Snapshot }

func (i image) Persist(sink raft.SnapshotSink) error {
	if err := WriteSnapshot(sink, i.snap); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (image) Release() {}
