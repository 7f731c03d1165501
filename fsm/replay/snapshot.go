package replay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
)

// snapshot is one that the source has. It is read when a replay gets there.
type snapshot struct {
	name        string
	index, term uint64
	load        func(context.Context, Config) (*state.Snapshot, error)
}

func listStore(store raft.SnapshotStore) ([]snapshot, error) {
	if store == nil {
		return nil, nil
	}
	metas, err := store.List()
	if err != nil {
		return nil, fmt.Errorf("listing snapshots: %w", err)
	}
	snapshots := make([]snapshot, len(metas))
	for i, meta := range metas {
		snapshots[i] = snapshot{meta.ID, meta.Index, meta.Term, func(ctx context.Context, cfg Config) (*state.Snapshot, error) {
			_, data, err := store.Open(meta.ID)
			if err != nil {
				return nil, err
			}
			defer func() { _ = data.Close() }()
			return readSnapshot(ctx, data, meta.Size, cfg)
		}}
	}
	return snapshots, nil
}

// restore moves to one of the snapshots.
func (r *Replay) restore(ctx context.Context, i int) (Step, error) {
	s := r.snapshots[i]
	snap, err := s.load(ctx, r.cfg)
	switch {
	case ctx.Err() != nil:
		return Step{}, ctx.Err()
	case err != nil:
		return Step{}, errorAt(s.index, "snapshot %q: %w", s.name, err)
	case snap.Index() > s.index:
		return Step{}, errorAt(s.index, "snapshot %q: %w: it holds the state at index %d", s.name, fsm.ErrCorrupt, snap.Index())
	}
	r.machine, r.passed = fsm.New(), i+1
	r.machine.Install(snap)
	r.at = Step{Index: s.index, Term: s.term, Snapshot: true, State: snap}
	return r.at, nil
}

// readSnapshot reads volclaim's section of a stream.
func readSnapshot(ctx context.Context, data io.Reader, size int64, cfg Config) (*state.Snapshot, error) {
	buffered := bufio.NewReaderSize(&meter{ctx: ctx, r: data, size: uint64(size), progress: cfg.Progress}, 64<<10)
	if cfg.UnwrapSnapshot == nil {
		return readBare(buffered)
	}
	section, err := cfg.UnwrapSnapshot(buffered)
	if err != nil {
		return nil, fmt.Errorf("unwrapping it: %w", err)
	}
	if section != nil {
		if snap, err := fsm.ReadSnapshot(section); !errors.Is(err, fsm.ErrNoSnapshot) {
			return snap, err
		}
	}
	return fsm.New().Store().Snapshot()
}

func readBare(r *bufio.Reader) (*state.Snapshot, error) {
	snap, err := fsm.ReadSnapshot(r)
	if err != nil {
		return nil, err
	}
	_, err = r.ReadByte()
	switch {
	case err == nil:
		return nil, fmt.Errorf("%w: there is more after the end of the snapshot", fsm.ErrCorrupt)
	case !errors.Is(err, io.EOF):
		return nil, err
	}
	return snap, nil
}

// meter reports how far a snapshot has been read, and fails once ctx has ended.
type meter struct {
	ctx        context.Context
	r          io.Reader
	done, size uint64
	progress   func(task string, done, total uint64)
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p)
	m.done += uint64(n)
	if m.progress != nil {
		m.progress("snapshot", m.done, max(m.done, m.size))
	}
	return n, err
}
