package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

const servers = 3

// stock is the baseline: hashicorp/raft with its default configuration and an
// FSM that does nothing, on bolt with fsync, three servers on loopback.
type stock struct {
	nodes  []*raft.Raft
	stores []*raftboltdb.BoltStore
	leader *raft.Raft
}

type noop struct{}

func (noop) Apply(*raft.Log) any                  { return nil }
func (noop) Snapshot() (raft.FSMSnapshot, error)  { return noop{}, nil }
func (noop) Restore(io.ReadCloser) error          { return nil }
func (noop) Persist(sink raft.SnapshotSink) error { return sink.Close() }
func (noop) Release()                             {}

func startStock(root string) *stock {
	s := new(stock)
	var members raft.Configuration
	for i := range servers {
		dir := filepath.Join(root, fmt.Sprint("stock-", i))
		check(os.MkdirAll(dir, 0o700))
		config := raft.DefaultConfig()
		config.LocalID, config.LogOutput = raft.ServerID(fmt.Sprint(i)), io.Discard
		store := must(raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db")))
		transport := must(raft.NewTCPTransport("127.0.0.1:0", nil, 3, 10*time.Second, io.Discard))
		snapshots := must(raft.NewFileSnapshotStore(dir, 1, io.Discard))
		s.nodes = append(s.nodes, must(raft.NewRaft(config, noop{}, store, store, snapshots, transport)))
		s.stores = append(s.stores, store)
		members.Servers = append(members.Servers, raft.Server{ID: config.LocalID, Address: transport.LocalAddr()})
	}
	check(s.nodes[0].BootstrapCluster(members).Error())
	for deadline := time.Now().Add(time.Minute); s.leader == nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			check(errors.New("stock raft elected no leader"))
		}
		for _, node := range s.nodes {
			if node.State() == raft.Leader {
				s.leader = node
			}
		}
	}
	s.commit()
	return s
}

// commit commits an entry of about the size of a plan.
func (s *stock) commit() { check(s.leader.Apply(make([]byte, 150), 0).Error()) }

// latencies times so many commits in a row.
func (s *stock) latencies(samples int) []time.Duration {
	return sample(samples, func(int) time.Duration { return timed(s.commit) })
}

// burst returns how long the callers take to commit n entries between them.
func (s *stock) burst(n int) time.Duration {
	return timed(func() { together(callers, n, func(int) { s.commit() }) })
}

func (s *stock) close() {
	for i, node := range s.nodes {
		check(node.Shutdown().Error())
		check(s.stores[i].Close())
	}
}
