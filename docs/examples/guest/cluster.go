package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/structs"
)

const electionTimeout = 300 * time.Millisecond

var serverIDs = []string{"s1", "s2", "s3"}

func members() (c raft.Configuration) {
	for _, id := range serverIDs {
		c.Servers = append(c.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	return c
}

// cluster holds the servers and agents in one process, and stands in for their network.
type cluster struct {
	backup []byte // a snapshot, taken before the update

	dir     string
	log     *log.Logger
	storage *storage
	agents  sync.WaitGroup
	blocked atomic.Pointer[server] // whose scheduler last had to wait

	mu         sync.Mutex
	servers    map[string]*server
	transports map[string]*raft.InmemTransport
}

func newCluster(dir string, log *log.Logger) *cluster {
	return &cluster{
		dir: dir, log: log, storage: newStorage(),
		servers: map[string]*server{}, transports: map[string]*raft.InmemTransport{},
	}
}

func (c *cluster) start(id string) (*server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	address, transport := raft.NewInmemTransport(raft.ServerAddress(id))
	for _, other := range c.transports {
		transport.Connect(other.LocalAddr(), other)
		other.Connect(address, transport)
	}
	s, err := newServer(c, id, transport)
	if err == nil {
		c.servers[id], c.transports[id] = s, transport
	}
	return s, err
}

func (c *cluster) stop(s *server) error {
	c.mu.Lock()
	delete(c.servers, s.id)
	delete(c.transports, s.id)
	for _, other := range c.transports {
		other.Disconnect(raft.ServerAddress(s.id))
	}
	c.mu.Unlock()
	return s.stop()
}

// close expects the agents' context to have ended.
func (c *cluster) close() (err error) {
	c.agents.Wait()
	for _, s := range c.running() {
		err = errors.Join(err, c.stop(s))
	}
	return err
}

func (c *cluster) running() []*server {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.servers))
}

// onLeader calls the leader, again and again through elections, until the call
// succeeds or is refused. That is sound because every command is safe to repeat.
func (c *cluster) onLeader(ctx context.Context, call func(context.Context, *server) error) error {
	err := errors.New("no server leads")
	for {
		for _, s := range c.running() {
			if s.raft.State() != raft.Leader {
				continue
			}
			connection, hangUp := context.WithCancel(ctx)
			unhook := context.AfterFunc(s.ctx, hangUp)
			err = call(connection, s)
			unhook()
			hangUp()
			if _, refused := errors.AsType[*structs.Refusal](err); err == nil || refused {
				return err
			}
		}
		if !pause(ctx) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// apply sends commands that have no counterpart in the orchestrator's tables.
func (c *cluster) apply(ctx context.Context, commands ...structs.Command) error {
	return c.onLeader(ctx, func(ctx context.Context, s *server) error {
		_, err := s.guest.Apply(ctx, commands...)
		return err
	})
}

// write commits an entry that volclaim never sees.
func (c *cluster) write(ctx context.Context, e entry) error {
	return c.onLeader(ctx, func(ctx context.Context, s *server) error {
		_, err := s.propose(ctx, e)
		return err
	})
}

// eventually waits until check passes.
func eventually(ctx context.Context, check func() error) error {
	for {
		if err := check(); err == nil || !pause(ctx) {
			return err
		}
	}
}

// pause paces a retry, and reports whether ctx still lasts.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(10 * time.Millisecond):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
