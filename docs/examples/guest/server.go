package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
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
	id      string
	cluster *cluster
	host    *hostFSM
	guest   *volclaim.Guest
	raft    *raft.Raft
	store   *raftboltdb.BoltStore

	ctx     context.Context // ends when the server stops
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newServer(c *cluster, id string, transport raft.Transport) (_ *server, err error) {
	s := &server{id: id, cluster: c, host: newHostFSM()} // the FSM comes before raft
	s.guest, err = volclaim.NewGuest(volclaim.GuestConfig{
		Config: volclaim.Config{ControllerDriver: c.storage, NodeDriver: c.storage},
		FSM:    s.host.claims,
		Propose: func(ctx context.Context, data []byte) ([]state.Outcome, error) {
			return s.propose(ctx, entry{Volclaim: data})
		},
		Barrier: s.barrier,
	})
	if err != nil {
		return nil, err
	}
	if err := s.startRaft(filepath.Join(c.dir, id), transport); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.running.Go(s.followElections)
	return s, nil
}

func (s *server) startRaft(dir string, transport raft.Transport) error {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = raft.ServerID(s.id), io.Discard
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	config.CommitTimeout = 5 * time.Millisecond
	config.TrailingLogs = 0 // whoever is behind a snapshot has to restore it

	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return err
	}
	s.store, err = raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	if err != nil {
		return err
	}
	err = raft.BootstrapCluster(config, s.store, s.store, snapshots, transport, members())
	if err == nil || errors.Is(err, raft.ErrCantBootstrap) {
		s.raft, err = raft.NewRaft(config, s.host, s.store, s.store, snapshots, transport)
	}
	if err != nil {
		return errors.Join(err, s.store.Close())
	}
	return nil
}

// followElections owns raft's leader channel, which volclaim never takes.
func (s *server) followElections() {
	endTerm := func() {}
	for {
		select {
		case leading := <-s.raft.LeaderCh():
			endTerm() // also before a second true: the channel drops transitions
			if leading {
				endTerm = s.beginTerm()
			}
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *server) beginTerm() context.CancelFunc {
	term, end := context.WithCancel(s.ctx)
	s.running.Go(func() { s.schedule(term) })
	s.running.Go(func() {
		if err := s.guest.Lead(term); errors.Is(err, state.ErrHalted) {
			s.cluster.log.Printf("%s gives up leadership: %v", s.id, err)
			s.raft.LeadershipTransfer()
		}
	})
	return end
}

// commit writes a change to our tables and commands for volclaim in one entry.
func (s *server) commit(ctx context.Context, e entry, commands ...structs.Command) error {
	// This entry does not pass through the engine, which would keep out a command
	// that servers of an older release cannot read.
	snap, err := s.host.claims.Store().Snapshot()
	if err != nil {
		return err
	}
	if _, err := snap.Check(commands...); errors.Is(err, structs.ReasonFormatLevel) {
		return err
	}
	e.Volclaim, err = fsm.Encode(time.Now(), commands...)
	if err != nil {
		return err
	}
	outcomes, err := s.propose(ctx, e)
	if err != nil {
		return err
	}
	return outcomes[0].Err()
}

func (s *server) propose(ctx context.Context, e entry) ([]state.Outcome, error) {
	data, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	future := s.raft.Apply(data, time.Second)
	if err := await(ctx, future); err != nil {
		return nil, err
	}
	r := future.Response().(response)
	return r.outcomes, r.err
}

// barrier works on the leader only. To read linearizably on a follower, ask the
// leader for its index here, and wait for that.
func (s *server) barrier(ctx context.Context) error { return await(ctx, s.raft.Barrier(time.Second)) }

// await has a way out, as a future may stay open for ever once raft shuts down.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *server) stop() error {
	s.cancel()
	err := s.guest.Close() // before raft
	s.running.Wait()
	return errors.Join(err, s.raft.Shutdown().Error(), s.store.Close())
}
