package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// backUp keeps volclaim's state while version 1 still runs.
func (c *cluster) backUp(ctx context.Context) error {
	return c.onLeader(ctx, func(ctx context.Context, s *server) error {
		snap, err := s.guest.Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		var backup bytes.Buffer
		err = fsm.WriteSnapshot(&backup, snap)
		c.backup = backup.Bytes()
		return err
	})
}

// restore takes volclaim back to the backup, in maintenance. The orchestrator
// keeps its own tables here; it could as well take those from a backup too.
// Nothing else may write meanwhile, and the update is over.
func (c *cluster) restore(ctx context.Context) error {
	backup, err := fsm.ReadSnapshot(bytes.NewReader(c.backup))
	if err != nil {
		return err
	}
	c.log.Print("restoring volclaim's backup, in which version 1 has the volumes")
	return c.onLeader(ctx, func(ctx context.Context, s *server) error {
		present, err := s.guest.Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		restored, err := backup.ForRestore(present, time.Now(), &structs.Decision{By: "example", Why: "to show a restore"})
		if err != nil {
			return err
		}
		t, _ := s.host.read()
		var stream bytes.Buffer
		if err := (image{t, restored}).write(&stream); err != nil {
			return err
		}
		// Raft goes on from beyond Index, so no entry can come before the restored state.
		meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: restored.Index(), Size: int64(stream.Len())}
		return s.raft.Restore(meta, &stream, 10*time.Second)
	})
}

// catchUp tells the restored records what runs by now. Only then does it let the
// watcher act on them.
func (c *cluster) catchUp(ctx context.Context) error {
	err := c.onLeader(ctx, func(ctx context.Context, s *server) error {
		snap, err := s.guest.Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		if _, on := snap.Maintenance(); !on {
			return errors.New("the restored cluster is not in maintenance")
		}

		// The backup has the first disk on n1, which it has left since. It can be
		// adopted on its new node only once that record is gone.
		t, _ := s.host.read()
		moved := structs.ForceRelease{
			Volume: volume(0), Node: "n1", Detached: true, Decision: structs.Decision{By: "example", Why: "storage has it on another node"},
		}
		if _, err := s.guest.Apply(ctx, t.sync(), moved); err != nil {
			return err
		}
		return s.guest.WaitFree(ctx, volclaim.FreeQuery{Volume: moved.Volume})
	})
	if err != nil {
		return fmt.Errorf("syncing after the restore: %w", err)
	}

	var commands []structs.Command
	for i := range nodes {
		id := newTask(i, 2).ID
		commands = append(commands, structs.Adopt{Allocation: id, Volume: data, TargetPath: c.storage.pathOf(id)})
	}
	end := structs.EndMaintenance{Decision: structs.Decision{By: "example", Why: "the records are true again"}}
	if err := c.apply(ctx, append(commands, end)...); err != nil {
		return fmt.Errorf("adopting after the restore: %w", err)
	}
	c.log.Print("synced, adopted version 2, and ended maintenance")

	// The watcher now unmounts version 1 a second time, which does no harm.
	return c.onLeader(ctx, func(ctx context.Context, s *server) error {
		_, err := s.guest.Wait(ctx, func(snap *state.Snapshot) bool {
			left, err := snap.Leftovers(state.Paging{Limit: 1})
			return err == nil && len(left.Items) == 0
		})
		return err
	})
}
