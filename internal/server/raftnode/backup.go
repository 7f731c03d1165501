package raftnode

import (
	"context"
	"fmt"
	"io"
)

// Backup writes the FSM's snapshot to w, with nothing around it. It works on any member while the
// cluster has a leader, and holds every entry that was acknowledged before the call. It needs no disk space.
func (n *Node) Backup(ctx context.Context, w io.Writer) error {
	if err := n.backup(ctx, w); err != nil {
		return fmt.Errorf("backing up: %w", err)
	}
	return nil
}

func (n *Node) backup(ctx context.Context, w io.Writer) error {
	if err := n.awaitCurrent(ctx); err != nil {
		return err
	}
	snapshot, err := n.store.machine.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Release()
	sink := &backupSink{w: w, interrupted: func() error { return n.interrupted(ctx) }}
	if err := snapshot.Persist(sink); err != nil {
		return err
	}
	return sink.err
}

// awaitCurrent waits until this node's FSM has every entry that was acknowledged before the call.
func (n *Node) awaitCurrent(ctx context.Context) error {
	index, err := askLeader[uint64](ctx, n, opReadIndex, nothing{})
	for err == nil && !n.hasApplied(index) {
		err = n.sleep(ctx, pollInterval)
	}
	return err
}

func (n *Node) serveReadIndex(ctx context.Context, _ nothing) (uint64, error) {
	err := n.VerifyLeader(ctx)
	return n.raft.CommitIndex(), err
}

// backupSink lets an FSM persist to a writer that is not its to close.
type backupSink struct {
	w           io.Writer
	interrupted func() error
	err         error
}

func (s *backupSink) Write(p []byte) (n int, err error) {
	if s.err == nil {
		s.err = s.interrupted()
	}
	if s.err == nil {
		n, s.err = s.w.Write(p)
	}
	return n, s.err
}

func (s *backupSink) ID() string    { return "backup" }
func (s *backupSink) Close() error  { return s.err }
func (s *backupSink) Cancel() error { return nil }
