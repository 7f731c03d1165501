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
	"github.com/volclaim/volclaim/structs"
)

// Backup writes a snapshot of the cluster's state to w, with every write that
// was acknowledged before. It holds the volumes' mount flags.
func (s *Server) Backup(ctx context.Context, w io.Writer) error { return s.node.Backup(ctx, w) }

// RestoreInMaintenance replaces the state of the whole cluster with a backup,
// and in the same step starts maintenance, as [structs.StartMaintenance] does.
// The members stay as they are. On any server but the leader it gives
// [ErrNotLeader]. The backup is verified first, and a bad one changes nothing: it
// is refused as [structs.ReasonInvalid].
//
// Storage is not taken back in time. So [structs.EndMaintenance] is refused until every
// node has reported its mounts or been fenced, those of the state that is replaced too,
// and each of those mounts is adopted or given up. See [state.Snapshot.Maintenance].
//
// The cluster's format level rises to the backup's, if that is higher. That is refused
// as [structs.ReasonFormatLevel] unless every member understands the level. The
// decision's AsOf is ignored.
func (s *Server) RestoreInMaintenance(ctx context.Context, r io.Reader, decision structs.Decision) error {
	err := s.node.Restore(ctx, r, func(r io.Reader) (raftnode.Backup, error) {
		backup, err := readBackup(r)
		if err != nil {
			invalid := &structs.Refusal{Reason: structs.ReasonInvalid, Message: "the backup is not valid"}
			return raftnode.Backup{}, fmt.Errorf("%w: %w", invalid, err)
		}
		// A trial shows what the restore would refuse, and its level, while the cluster still runs undisturbed.
		trial, err := backup.ForRestore(nil, s.now(), &decision)
		if err != nil {
			return raftnode.Backup{}, err
		}
		return raftnode.Backup{Level: trial.FormatLevel(), Write: func(w io.Writer) (uint64, error) {
			present, err := s.snapshot()
			if err != nil {
				return 0, err
			}
			restored, err := backup.ForRestore(present, s.now(), &decision)
			if err != nil {
				return 0, err
			}
			return restored.Index(), fsm.WriteSnapshot(w, restored)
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
