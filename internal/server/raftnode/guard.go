package raftnode

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// failStop stops a node whose storage or FSM has failed.
//
// Raft panics if it cannot save its term, read a committed entry or restore a user's snapshot.
// There the guards stop the node and report success. That lie is harmless because, once stop returns,
// the network is sealed, no write reaches the disk and no entry reaches the FSM.
type failStop struct {
	onStop func(cause error) // set, if at all, before raft starts
	once   sync.Once
	cause  atomic.Pointer[error]
}

// stop returns the first cause that it was given.
func (b *failStop) stop(cause error) error {
	b.once.Do(func() {
		b.cause.Store(&cause)
		if b.onStop != nil {
			b.onStop(cause)
		}
	})
	return b.err()
}

func (b *failStop) err() error {
	if cause := b.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// run does f unless the node is stopped, and stops it if f fails.
func (b *failStop) run(what string, f func() error) error {
	if err := b.err(); err != nil {
		return b.stop(err) // Waits for the seal, if another goroutine is still at it.
	}
	if err := contain(f); err != nil {
		return b.stop(fmt.Errorf("%s: %w", what, err))
	}
	return nil
}

// logGuard stops the node on any failure of the log.
type logGuard struct {
	store     raft.LogStore
	failStop  *failStop
	snapshots *snapshotGuard

	mu   sync.Mutex // held while the log changes
	last uint64     // the last index stored
}

func (g *logGuard) FirstIndex() (uint64, error) { return g.bound(g.store.FirstIndex) }
func (g *logGuard) LastIndex() (uint64, error)  { return g.bound(g.store.LastIndex) }

func (g *logGuard) bound(read func() (uint64, error)) (index uint64, err error) {
	err = g.failStop.run("reading the log", func() (err error) {
		index, err = read()
		return err
	})
	return index, err
}

// GetLog fails only with [raft.ErrLogNotFound], for an entry that may be absent.
// For one that it cannot read, it gives a no-op.
func (g *logGuard) GetLog(index uint64, entry *raft.Log) error {
	absent := false
	err := g.failStop.run("reading the log", func() (err error) {
		absent, err = g.read(index, entry)
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		return nil
	})
	if err != nil {
		*entry = raft.Log{Index: index, Type: raft.LogNoop}
	} else if absent {
		return raft.ErrLogNotFound
	}
	return nil
}

func (g *logGuard) read(index uint64, entry *raft.Log) (absent bool, err error) {
	err = g.store.GetLog(index, entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if index <= g.snapshots.newestIndex() || index > g.last {
			return true, nil
		}
		// Either the log has a hole, or its end was being rewritten.
		err = g.store.GetLog(index, entry)
	}
	if err != nil {
		return false, err
	}
	return false, checkEntry(index, entry)
}

// checkEntry finds the damage that raft would panic on.
func checkEntry(index uint64, entry *raft.Log) error {
	if entry.Index != index {
		return fmt.Errorf("it is damaged: it calls itself entry %d", entry.Index)
	}
	switch entry.Type {
	case raft.LogCommand, raft.LogNoop, raft.LogBarrier:
		return nil
	case raft.LogConfiguration:
		return contain(func() error {
			raft.DecodeConfiguration(entry.Data)
			return nil
		})
	default:
		return fmt.Errorf("it is damaged: its type is %d", entry.Type)
	}
}

func (g *logGuard) StoreLog(entry *raft.Log) error { return g.StoreLogs([]*raft.Log{entry}) }

func (g *logGuard) StoreLogs(entries []*raft.Log) error {
	return g.failStop.run("appending to the log", func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if len(entries) > 0 {
			g.last = entries[len(entries)-1].Index
		}
		return g.store.StoreLogs(entries)
	})
}

func (g *logGuard) DeleteRange(first, last uint64) error {
	return g.failStop.run("truncating the log", func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if last >= g.last {
			g.last = max(first, 1) - 1
		}
		return g.store.DeleteRange(first, last)
	})
}

// dropUnlessAt deletes the log up to a snapshot, unless it has the entry at which that was taken.
// Its entries may then be a deposed leader's, and must never be sent to a follower.
func (g *logGuard) dropUnlessAt(snapshot position) error {
	first, err := g.FirstIndex()
	if err != nil || first == 0 || first > snapshot.index {
		return err
	}
	var entry raft.Log
	if g.GetLog(snapshot.index, &entry) == nil && positionOf(&entry) == snapshot {
		return nil
	}
	return g.DeleteRange(first, snapshot.index)
}

// stableGuard stops the node on any failure of the stable store.
type stableGuard struct {
	store    raft.StableStore
	failStop *failStop
}

func (g stableGuard) Set(key, value []byte) error {
	return g.failStop.run("saving "+string(key), func() error { return g.store.Set(key, value) })
}

func (g stableGuard) SetUint64(key []byte, value uint64) error {
	err := g.failStop.run("saving "+string(key), func() error { return g.store.SetUint64(key, value) })
	if string(key) == keyTerm {
		return nil
	}
	return err
}

func (g stableGuard) Get(key []byte) ([]byte, error) { return readKey(g.failStop, key, g.store.Get) }

func (g stableGuard) GetUint64(key []byte) (uint64, error) {
	return readKey(g.failStop, key, g.store.GetUint64)
}

func readKey[V []byte | uint64](b *failStop, key []byte, read func([]byte) (V, error)) (value V, err error) {
	var missing error
	err = b.run("reading "+string(key), func() (err error) {
		value, err = read(key)
		if errors.Is(err, raftboltdb.ErrKeyNotFound) {
			missing, err = raftboltdb.ErrKeyNotFound, nil
		}
		return err
	})
	if err != nil {
		return value, err
	}
	return value, missing
}
