package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const anyPort = "127.0.0.1:0"

type cluster struct {
	dir     string
	storage *storagesim.Storage
	servers []*volclaim.Server // those that run

	electionTimeout time.Duration

	// killed is the ID of the server that does not, and vacancy holds its port.
	killed  string
	vacancy net.Listener
}

// start opens a server, and returns once it is a voter that has caught up.
func (c *cluster) start(ctx context.Context, id string, listener net.Listener) (*volclaim.Server, error) {
	cfg := volclaim.ServerConfig{
		Config: volclaim.Config{
			ControllerDriver: c.storage, NodeDriver: c.storage, AuditInterval: time.Second, Logger: slog.New(slog.DiscardHandler),
		},
		ID: id, Dir: filepath.Join(c.dir, id), Listener: listener,
		Bootstrap: len(c.servers) == 0, ElectionTimeout: c.electionTimeout,
	}
	if listener == nil {
		cfg.Listen = anyPort
	}
	for _, s := range c.servers {
		cfg.Join = append(cfg.Join, s.Self().Address)
	}
	s, err := volclaim.Open(cfg)
	if err != nil {
		return nil, err
	}
	c.servers = append(c.servers, s)
	return s, s.WaitReady(ctx)
}

// entrance returns a server that runs. It need not lead: calls are forwarded.
func (c *cluster) entrance() *volclaim.Server { return c.servers[len(c.servers)-1] }

func (c *cluster) leader(ctx context.Context) (*volclaim.Server, error) {
	members, err := c.entrance().Members(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range c.servers {
		if slices.ContainsFunc(members, func(m volclaim.Member) bool { return m.Leader && m.Peer == s.Self() }) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no running server leads the members %v", members)
}

// kill stops a server with no word to the others.
func (c *cluster) kill(victim *volclaim.Server) error {
	c.servers = slices.DeleteFunc(c.servers, func(s *volclaim.Server) bool { return s == victim })
	c.killed = victim.Self().ID
	err := victim.Close()
	c.vacancy, _ = net.Listen("tcp", victim.Self().Address) // failing that, it returns on another port
	return err
}

func (c *cluster) restart(ctx context.Context) (*volclaim.Server, error) {
	listener := c.vacancy
	c.vacancy = nil
	return c.start(ctx, c.killed, listener)
}

// apply commits commands, and repeats them if an election leaves that in doubt.
func (c *cluster) apply(ctx context.Context, commands ...structs.Command) error {
	for {
		if _, err := c.entrance().Apply(ctx, commands...); !errors.Is(err, volclaim.ErrUnknownOutcome) || ctx.Err() != nil {
			return err
		}
	}
}

func (c *cluster) close() (err error) {
	for _, s := range c.servers {
		err = errors.Join(err, s.Close())
	}
	if c.vacancy != nil {
		err = errors.Join(err, c.vacancy.Close())
	}
	return err
}

// readAtOneIndex returns each server's state. A late election adds an entry, and
// only states of one index can be compared.
func (c *cluster) readAtOneIndex(ctx context.Context) ([]*state.Snapshot, error) {
	slices.SortFunc(c.servers, func(a, b *volclaim.Server) int { return cmp.Compare(a.Self().ID, b.Self().ID) })
	var snaps []*state.Snapshot
	for len(snaps) < len(c.servers) {
		snap, err := c.servers[len(snaps)].Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return nil, err
		}
		snaps = append(snaps, snap)
		if snap.Index() != snaps[0].Index() {
			snaps = nil
		}
	}
	return snaps, nil
}
