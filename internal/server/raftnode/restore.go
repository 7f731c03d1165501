package raftnode

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/raft"
)

const (
	spoolPrefix = "restore-"

	// restoreGap is how many indexes a restore skips. A deposed leader may have entries that were
	// never committed, and a server of the first release cannot install a snapshot among them.
	// A recovery skips as many, so the state that it makes may be that far ahead of the log.
	restoreGap = 1 << 20
)

// Backup is a backup that has been read and verified.
type Backup struct {
	// Level is the format level that the members must understand to restore it.
	Level int
	// Write writes the snapshot that replaces the FSM's state, and returns the greatest index that it mentions.
	// It is called once the FSM has stopped taking writes, so it may also read the state that is being replaced.
	Write func(io.Writer) (index uint64, err error)
}

// Restore replaces the state of the whole cluster with the backup that read finds in r. The members
// stay as they are. It is not forwarded: on a follower it returns [ErrNotLeader] before it reads r.
//
// An error of read changes nothing, and neither does a [*LevelError]. Otherwise the run of Config.Lead ends, and a new
// one begins on the restored state. Proposals in flight get [ErrUnknownOutcome], as does Restore if it is interrupted by then.
func (n *Node) Restore(ctx context.Context, r io.Reader, read func(io.Reader) (Backup, error)) error {
	if err := n.restore(ctx, r, read); err != nil {
		return fmt.Errorf("restoring: %w", err)
	}
	return nil
}

func (n *Node) restore(ctx context.Context, r io.Reader, read func(io.Reader) (Backup, error)) error {
	if err := n.awaitLeading(ctx); err != nil {
		return err
	}
	var backup Backup
	readErr := contain(func() (err error) {
		backup, err = read(interruptibleReader{r, func() error { return n.interrupted(ctx) }})
		return err
	})
	if err := n.interrupted(ctx); err != nil {
		return err
	}
	if readErr != nil {
		return fmt.Errorf("nothing was changed: %w", readErr)
	}
	if err := n.awaitLeading(ctx); err != nil {
		return err
	}
	if err := n.RaiseLevel(ctx, backup.Level, func(context.Context) error { return n.install(ctx, backup) }); err != nil {
		return err
	}
	// The restore has succeeded; this only spares the caller's next proposal an ErrNotLeader.
	_ = n.awaitLeading(ctx)
	return nil
}

type interruptibleReader struct {
	r           io.Reader
	interrupted func() error
}

func (r interruptibleReader) Read(p []byte) (int, error) {
	if err := r.interrupted(); err != nil {
		return 0, err
	}
	return r.r.Read(p)
}

// install stops the writes, and hands raft the backup.
func (n *Node) install(ctx context.Context, backup Backup) error {
	// Raft needs the size before the bytes.
	spool, err := os.CreateTemp(n.cfg.Dir, spoolPrefix+"*"+tmpSuffix)
	if err != nil {
		return err
	}
	defer func() {
		_ = spool.Close()
		_ = os.Remove(spool.Name()) // Open removes one that is left.
	}()

	n.changeLeadership(func(l *leadership) { l.suspended = true })
	defer n.changeLeadership(func(l *leadership) { l.suspended = false })
	if err := n.barrier(ctx); err != nil {
		return err
	}
	meta := raft.SnapshotMeta{Version: raft.SnapshotVersionMax}
	err = contain(func() (err error) {
		meta.Index, err = backup.Write(spool)
		return err
	})
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	meta.Index = max(meta.Index, n.raft.LastIndex()) + restoreGap
	meta.Size, err = spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	// Raft restores here before it asks anyone, so make sure once more that the others still follow. See checkHistory.
	if err := n.barrier(ctx); err != nil {
		return err
	}

	n.installing.Lock() // A shutdown would make raft.Restore panic.
	defer n.installing.Unlock()
	if err := n.interrupted(ctx); err != nil {
		return err
	}
	n.store.snapshots.restoring.Store(true)
	defer n.store.snapshots.restoring.Store(false)
	err = n.raft.Restore(&meta, io.NewSectionReader(spool, 0, meta.Size), 0)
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
