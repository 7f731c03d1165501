package raftnode

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// tmpSuffix marks what is unfinished: raft's snapshots, and our spooled backups.
const tmpSuffix = ".tmp"

// snapshotGuard watches raft's snapshot store. A snapshot that cannot be
// written does not fail the node: the log still has everything, and is kept.
type snapshotGuard struct {
	store    raft.SnapshotStore
	dir      string
	stable   raft.StableStore
	failStop *failStop
	// due asks for a new snapshot.
	due chan struct{}
	// restoring is set during raft.Restore, which panics on an error of Open or of the FSM.
	restoring atomic.Bool

	// finishing is held while a snapshot is completed, so that they are completed one at a time.
	finishing sync.Mutex

	mu     sync.Mutex
	newest position
}

// snapshotRecord describes the newest snapshot, in the stable store. Raft's own
// description has no checksum, and nothing else would notice that a snapshot is gone.
type snapshotRecord struct {
	ID      string
	Index   uint64
	Servers []raft.Server
}

func (g *snapshotGuard) newestIndex() uint64 { return g.newestPosition().index }

func (g *snapshotGuard) newestPosition() position {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.newest
}

func (g *snapshotGuard) request() {
	select {
	case g.due <- struct{}{}:
	default:
	}
}

// List gives the newest snapshot only, so that raft cannot fall back to another.
func (g *snapshotGuard) List() (metas []*raft.SnapshotMeta, err error) {
	err = contain(func() (err error) {
		metas, err = g.store.List()
		return err
	})
	return metas[:min(len(metas), 1)], err
}

func (g *snapshotGuard) Open(id string) (meta *raft.SnapshotMeta, data io.ReadCloser, err error) {
	err = contain(func() (err error) {
		meta, data, err = g.store.Open(id)
		return err
	})
	if err == nil {
		return meta, data, nil
	}
	err = g.damaged(id, err)
	if g.restoring.Load() {
		_ = g.failStop.stop(err)
		return &raft.SnapshotMeta{ID: id}, io.NopCloser(strings.NewReader("")), nil
	}
	g.request() // The state in memory is sound, so a new snapshot replaces the damaged one.
	return nil, nil, err
}

func (g *snapshotGuard) damaged(id string, cause error) error {
	return fmt.Errorf("snapshot %q cannot be read: %w", filepath.Join(g.dir, id), cause)
}

func (g *snapshotGuard) Create(version raft.SnapshotVersion, index, term uint64,
	members raft.Configuration, membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	if err := g.failStop.err(); err != nil {
		return nil, err
	}
	sink := &guardedSink{guard: g, term: term}
	err := contain(func() (err error) {
		sink.SnapshotSink, err = g.store.Create(version, index, term, members, membersIndex, transport)
		if err == nil {
			sink.record = snapshotRecord{ID: sink.ID(), Index: index, Servers: members.Servers}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return sink, nil
}

func (g *snapshotGuard) remember(record snapshotRecord, term uint64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if record.Index < g.newest.index {
		return nil
	}
	g.newest = position{record.Index, term}
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return g.stable.Set([]byte(keySnapshot), data)
}

// guardedSink keeps its first error. Raft's sink reports success when it is closed a second
// time or after Cancel, and raft would then discard the log that the snapshot was to replace.
type guardedSink struct {
	raft.SnapshotSink
	guard  *snapshotGuard
	record snapshotRecord
	term   uint64
	// routine means that the snapshot is of this node's FSM, and comes from neither a leader nor a backup.
	routine bool
	done    bool
	err     error
}

func (s *guardedSink) Write(p []byte) (n int, err error) {
	if s.err == nil {
		s.err = contain(func() (err error) {
			n, err = s.SnapshotSink.Write(p)
			return err
		})
	}
	return n, s.err
}

func (s *guardedSink) Close() error {
	if s.done {
		return s.err
	}
	s.guard.finishing.Lock()
	defer s.guard.finishing.Unlock()
	// Raft takes the snapshot that is completed last for the newest, and would lose track of the other.
	if newest := s.guard.newestIndex(); s.err == nil && s.routine && s.record.Index < newest {
		s.err = fmt.Errorf("it was superseded by the snapshot at index %d", newest)
	}
	if s.err == nil {
		s.err = contain(s.SnapshotSink.Close)
	}
	if s.err != nil {
		return errors.Join(s.err, s.Cancel())
	}
	s.done = true
	s.err = s.guard.remember(s.record, s.term)
	return s.err
}

func (s *guardedSink) Cancel() error {
	if s.done {
		return nil
	}
	s.done = true
	if s.err == nil {
		s.err = errors.New("the snapshot was cancelled")
	}
	// On a full disk raft's Cancel fails to flush, and leaves the files that fill it.
	_ = contain(s.SnapshotSink.Cancel)
	return os.RemoveAll(filepath.Join(s.guard.dir, s.record.ID+tmpSuffix))
}

// inspect checks the snapshots on disk at start-up. It returns the newest, or nil,
// and the index that this directory is known to have reached.
func (g *snapshotGuard) inspect() (newest *raft.SnapshotMeta, reached uint64, err error) {
	var record snapshotRecord
	data, err := get(g.stable, keySnapshot)
	if err == nil && data != nil {
		err = json.Unmarshal(data, &record)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("reading the record of the last snapshot: %w", err)
	}
	metas, err := g.List()
	if err != nil {
		return nil, 0, fmt.Errorf("listing snapshots: %w", err)
	}
	if len(metas) > 0 {
		newest = metas[0]
		g.newest = position{newest.Index, newest.Term}
		if !strings.HasPrefix(newest.ID, fmt.Sprintf("%d-%d-", newest.Term, newest.Index)) ||
			newest.ID == record.ID && !slices.Equal(newest.Configuration.Servers, record.Servers) {
			return nil, 0, g.damaged(newest.ID, errors.New("its meta.json was altered"))
		}
	}
	// Raft's list leaves out a snapshot whose description it cannot read.
	if record.ID != "" && (newest == nil || newest.ID != record.ID && newest.Index <= record.Index) {
		if _, err := os.Stat(filepath.Join(g.dir, record.ID)); err == nil {
			return nil, 0, g.damaged(record.ID, errors.New("its meta.json is missing or damaged"))
		}
	}
	return newest, record.Index, nil
}
