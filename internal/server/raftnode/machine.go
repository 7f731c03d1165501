package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// notApplied answers an entry that the FSM of a failed node did not finish.
type notApplied struct{}

// machine stands between raft and the user's FSM. It contains the FSM's panics, keeps entries from it
// once the node is stopped, and knows what was really applied, which raft does not say.
type machine struct {
	fsm       raft.FSM
	failStop  *failStop
	snapshots *snapshotGuard
	limit     logSize // how much is applied between snapshots

	// applied is the index of the last entry or snapshot that the FSM has finished. Barriers and no-ops do not count.
	applied atomic.Uint64
	// halted means that the FSM may lack entries, so that no snapshot of it may replace them.
	halted atomic.Bool

	mu    sync.Mutex // held while the FSM is called, as Backup calls it beside raft
	since logSize    // applied since compact last took a snapshot
}

type logSize struct{ entries, bytes uint64 }

func (s logSize) reaches(limit logSize) bool {
	return s.entries >= limit.entries || s.bytes >= limit.bytes
}

func (m *machine) Apply(entry *raft.Log) any { return m.ApplyBatch([]*raft.Log{entry})[0] }

func (m *machine) ApplyBatch(entries []*raft.Log) []any {
	m.mu.Lock()
	defer m.mu.Unlock()
	var responses []any
	err := m.failStop.run("applying the log", func() error {
		responses = m.apply(entries)
		if len(responses) != len(entries) {
			return fmt.Errorf("the FSM gave %d responses to %d entries", len(responses), len(entries))
		}
		return nil
	})
	if err != nil {
		responses = make([]any, len(entries))
		for i := range responses {
			responses[i] = notApplied{}
		}
		return responses
	}
	for _, entry := range entries {
		m.since.entries++
		m.since.bytes += uint64(len(entry.Data))
	}
	m.applied.Store(entries[len(entries)-1].Index)
	if m.since.reaches(m.limit) {
		m.snapshots.request()
	}
	return responses
}

func (m *machine) apply(entries []*raft.Log) []any {
	if batching, ok := m.fsm.(raft.BatchingFSM); ok {
		return batching.ApplyBatch(entries)
	}
	responses := make([]any, len(entries))
	for i, entry := range entries {
		if entry.Type == raft.LogCommand {
			responses[i] = m.fsm.Apply(entry)
		}
	}
	return responses
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.failStop.err(); err != nil {
		return nil, err
	}
	if m.halted.Load() {
		return nil, errors.New("the FSM has halted")
	}
	var snapshot containedSnapshot
	err := contain(func() (err error) {
		snapshot.inner, err = m.fsm.Snapshot()
		return err
	})
	if err != nil {
		return nil, err
	}
	return snapshot, nil
}

// Restore fails the node if the FSM fails: the snapshot is on disk by now, and the FSM no longer matches it.
func (m *machine) Restore(data io.ReadCloser) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.halted.Load() && !m.snapshots.restoring.Load() {
		return nil // It would fail, and end the node's last use: to store what the leader sends.
	}
	err := m.failStop.run("restoring a snapshot", func() error { return m.fsm.Restore(data) })
	if err == nil {
		m.applied.Store(m.snapshots.newestIndex())
	}
	if m.snapshots.restoring.Load() {
		return nil
	}
	return err
}

type containedSnapshot struct{ inner raft.FSMSnapshot }

func (s containedSnapshot) Persist(sink raft.SnapshotSink) error {
	if guarded, ok := sink.(*guardedSink); ok {
		guarded.routine = true
	}
	return contain(func() error { return s.inner.Persist(sink) })
}

func (s containedSnapshot) Release() {
	_ = contain(func() error { // The snapshot is complete or abandoned either way.
		s.inner.Release()
		return nil
	})
}

// takeTally returns what was applied since it was last called, and withdraws the request that this led to.
func (m *machine) takeTally() logSize {
	m.mu.Lock()
	defer m.mu.Unlock()
	select {
	case <-m.snapshots.due:
	default:
	}
	tally := m.since
	m.since = logSize{}
	return tally
}

// compact takes a snapshot whenever one is due. Raft looks only every few
// minutes and counts only entries, so large ones would fill the disk.
func (n *Node) compact() {
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.store.snapshots.due:
		}
		// Raft also keeps a tail of the log by count. Keep as many as fit the limit at their recent size.
		tally, settings := n.store.machine.takeTally(), n.raft.ReloadableConfig()
		entrySize := max(tally.bytes/max(tally.entries, 1), 1)
		settings.TrailingLogs = min(n.cfg.SnapshotEntries, n.cfg.SnapshotBytes/entrySize)
		if err := n.raft.ReloadConfig(settings); err != nil {
			n.log.failure("trailing", "cannot set how much log is kept", "error", err)
		}
		// Raft logs a failure.
		for delay := n.cfg.ElectionTimeout; n.raft.Snapshot().Error() != nil; delay = min(2*delay, time.Minute) {
			if !pause(n.ctx, delay) {
				return
			}
		}
	}
}

// hasApplied reports whether the FSM has finished every command up to index, which must be committed.
func (n *Node) hasApplied(index uint64) bool {
	if n.raft.AppliedIndex() < index {
		return false
	}
	// Raft has handed them over. The FSM's own index falls short for ever if the last ones are not for it.
	for ; index > n.store.machine.applied.Load(); index-- {
		var entry raft.Log
		if err := n.store.logs.GetLog(index, &entry); err != nil {
			break // A snapshot of this FSM has replaced it.
		}
		if entry.Type == raft.LogCommand {
			return false
		}
	}
	return n.ctx.Err() == nil
}

// pause reports whether d went by before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
