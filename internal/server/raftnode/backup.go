package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/raft"
)

const spoolPrefix = "restore-"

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

// Restore replaces the state of the whole cluster with a backup; the members stay as they are.
// It is not forwarded: on a follower it returns [ErrNotLeader] before it reads r.
//
// The backup is copied into Dir and checked with Config.VerifySnapshot, and one that fails
// changes nothing. Then the run of Config.Lead ends, and a new one begins on the restored state.
// Proposals in flight get [ErrUnknownOutcome], as does Restore if it is interrupted after the check.
func (n *Node) Restore(ctx context.Context, r io.Reader) error {
	if err := n.restore(ctx, r); err != nil {
		return fmt.Errorf("restoring: %w", err)
	}
	return nil
}

func (n *Node) restore(ctx context.Context, r io.Reader) error {
	if n.cfg.VerifySnapshot == nil {
		return errors.New("there is no Config.VerifySnapshot to check the backup with")
	}
	if err := n.awaitLeading(ctx); err != nil {
		return err
	}
	spool, err := os.CreateTemp(n.cfg.Dir, spoolPrefix+"*"+tmpSuffix)
	if err != nil {
		return err
	}
	defer func() {
		_ = spool.Close()
		_ = os.Remove(spool.Name()) // Open removes one that is left.
	}()
	size, err := io.Copy(&backupSink{w: spool, interrupted: func() error { return n.interrupted(ctx) }}, r)
	if err != nil {
		return fmt.Errorf("copying the backup: %w", err)
	}
	var index uint64
	err = contain(func() (err error) {
		index, err = n.cfg.VerifySnapshot(io.NewSectionReader(spool, 0, size))
		return err
	})
	if err != nil {
		return fmt.Errorf("the backup is not valid, and nothing was changed: %w", err)
	}
	if err := n.awaitLeading(ctx); err != nil {
		return err
	}
	done := make(chan error, 1)
	n.spawn(func() {
		done <- n.reconfigure(ctx, func() error { return n.install(ctx, io.NewSectionReader(spool, 0, size), index) })
	})
	select {
	case err = <-done:
	case <-ctx.Done():
		err = unknownOutcome(ctx.Err())
	case <-n.ctx.Done():
		err = unknownOutcome(context.Cause(n.ctx))
	}
	if err == nil {
		// The restore has succeeded; this only spares the caller's next proposal an ErrNotLeader.
		_ = n.awaitLeading(ctx)
	}
	return err
}

// install holds off raft's shutdown, which would make raft.Restore panic.
func (n *Node) install(ctx context.Context, backup *io.SectionReader, index uint64) error {
	n.installing.Lock()
	defer n.installing.Unlock()
	if err := n.interrupted(ctx); err != nil {
		return err
	}
	n.changeLeadership(func(l *leadership) { l.suspended = true })
	defer n.changeLeadership(func(l *leadership) { l.suspended = false })
	n.store.snapshots.restoring.Store(true)
	defer n.store.snapshots.restoring.Store(false)

	err := n.raft.Restore(&raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: index, Size: backup.Size()}, backup, 0)
	if failure := n.Err(); failure != nil {
		return unknownOutcome(failure)
	}
	if err != nil {
		return unknownOutcome(err) // Even raft.ErrNotLeader may come from its last step.
	}
	return nil
}

// awaitLeading waits out an election or a barrier, and fails if another server leads.
func (n *Node) awaitLeading(ctx context.Context) error {
	for !n.Leading() {
		if leader, known := n.Leader(); known && leader.ID != n.ID() && n.ctx.Err() == nil {
			return fmt.Errorf("%w: %q at %q is", ErrNotLeader, leader.ID, leader.Address)
		}
		if err := n.sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return n.interrupted(ctx)
}
