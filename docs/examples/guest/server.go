package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// server is one of the orchestrator's raft servers.
type server struct {
	host  *hostFSM
	log   *raftboltdb.BoltStore
	raft  *raft.Raft
	guest *volclaim.Guest
}

func newServer(dir string, transport raft.Transport, drivers *storage) (*server, error) {
	s := &server{host: &hostFSM{claims: fsm.New()}}
	s.host.table.Store(&table{Tasks: map[string]structs.Allocation{}})

	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = raft.ServerID(transport.LocalAddr()), io.Discard
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return nil, err
	}
	if s.log, err = raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db")); err != nil {
		return nil, err
	}
	if s.raft, err = raft.NewRaft(config, s.host, s.log, s.log, snapshots, transport); err != nil {
		return nil, errors.Join(err, s.log.Close())
	}
	s.guest, err = volclaim.NewGuest(volclaim.GuestConfig{
		Config: volclaim.Config{NodeDriver: drivers},
		FSM:    s.host.claims,
		Raft:   s.raft,
		Wrap:   func(data []byte) ([]byte, error) { return json.Marshal(entry{Volclaim: data}) },
	})
	return s, err
}

// commit writes a task to our table and commands for volclaim in one entry.
func (s *server) commit(ctx context.Context, task structs.Allocation, commands ...structs.Command) error {
	claims, err := s.guest.Encode(ctx, commands...)
	if err != nil {
		return err
	}
	data, err := json.Marshal(entry{Tasks: map[string]structs.Allocation{task.ID: task}, Volclaim: claims})
	if err != nil {
		return err
	}
	future := s.raft.Apply(data, time.Second)
	if err := future.Error(); err != nil {
		return err
	}
	if outcomes, ok := future.Response().([]state.Outcome); ok {
		return outcomes[0].Err()
	}
	return future.Response().(error)
}

// restore takes volclaim back to a backup, in maintenance. The orchestrator keeps its
// own table here; it could as well take that from a backup too.
func (s *server) restore(ctx context.Context, backup *state.Snapshot, decision structs.Decision) error {
	present, err := s.guest.Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return err
	}
	restored, err := backup.ForRestore(present, time.Now(), &decision)
	if err != nil {
		return err
	}
	var stream bytes.Buffer
	if err := (image{s.host.table.Load(), restored}).write(&stream); err != nil {
		return err
	}
	// Raft goes on from beyond Index, so no entry can come before the restored state.
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: restored.Index(), Size: int64(stream.Len())}
	return s.raft.Restore(meta, &stream, 10*time.Second)
}

// stop closes the guest before raft.
func (s *server) stop() error {
	return errors.Join(s.guest.Close(), s.raft.Shutdown().Error(), s.log.Close())
}
