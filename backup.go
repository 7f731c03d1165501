package volclaim

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
)

// Backup writes a snapshot of the cluster's state to w, with every write that
// was acknowledged before. It holds the volumes' mount flags.
func (s *Server) Backup(ctx context.Context, w io.Writer) error {
	if err := s.opened(ctx); err != nil {
		return err
	}
	if w == nil {
		return errors.New("the writer is nil")
	}
	return s.node.Backup(ctx, w)
}

// Restore replaces the state of the whole cluster with a backup, and leaves its
// members as they are. On any server but the leader it gives [ErrNotLeader].
// The backup is verified first, and a bad one changes nothing.
//
// Storage is not taken back in time. Audit it, and adopt what was attached since.
func (s *Server) Restore(ctx context.Context, r io.Reader) error {
	if err := s.opened(ctx); err != nil {
		return err
	}
	if r == nil {
		return errors.New("the reader is nil")
	}
	err := s.node.Restore(ctx, r, func(r io.Reader) (raftnode.Backup, error) {
		backup, err := readBackup(r)
		if err != nil {
			return raftnode.Backup{}, fmt.Errorf("the backup is not valid: %w", err)
		}
		return raftnode.Backup{Level: levelOf(backup), Write: func(w io.Writer) (uint64, error) {
			return backup.Index(), fsm.WriteSnapshot(w, backup)
		}}, nil
	})
	if refusal := levelRefusal(err); refusal != nil {
		return refusal
	}
	return err
}

func readBackup(r io.Reader) (*state.Snapshot, error) {
	buffered := bufio.NewReader(r)
	snap, err := fsm.ReadSnapshot(buffered)
	if err != nil {
		return nil, err
	}
	if _, err := buffered.ReadByte(); !errors.Is(err, io.EOF) {
		return nil, errors.Join(errors.New("there is more after the end of the snapshot"), err)
	}
	return snap, snap.Verify()
}
