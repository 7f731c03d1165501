package volclaim

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/structs"
)

// ErrDirInUse says that another server, in any process, has the directory open.
var ErrDirInUse = raftnode.ErrDirInUse

// ServerConfig describes a server with a raft node of its own. With nothing but
// Dir it is a cluster of one, and opens no socket.
type ServerConfig struct {
	Config

	// Dir holds the log and the snapshots. It is created if it is missing.
	Dir string

	// ID names the server for the life of Dir. The default is the one that Dir
	// has, or else a random one.
	ID string

	// Listen is the host:port for the other servers. Listener, if set, is used
	// in its place, and is closed with the server or if Open fails.
	Listen   string
	Listener net.Listener

	// Advertise is the host:port that the others dial, if not the one above.
	Advertise string

	// TLS turns on mutual TLS. It needs a certificate, RootCAs, ClientCAs and
	// [tls.RequireAndVerifyClientCert]. Whoever has a certificate of those
	// authorities is trusted as a server, unless it is a node's or an operator's.
	TLS *tls.Config

	// InsecureAllowPlaintext permits listening beyond loopback without TLS.
	// Anyone who can reach the port can then read and write everything.
	InsecureAllowPlaintext bool

	// Bootstrap founds a cluster, at the newest format level, if Dir is empty.
	// Set it on one server only.
	//
	// Join lists addresses of a cluster that this server asks to be let into.
	// A server that listens and has neither waits for [Server.Join].
	Bootstrap bool
	Join      []string

	// HoldFormatLevel keeps this server, when it leads, from raising the cluster's format
	// level once every member understands a newer one. Set it on all of them to keep
	// a way back to the last release. A [structs.RaiseFormat] still raises the level.
	HoldFormatLevel bool

	// ElectionTimeout is how long servers go without contact before they elect
	// a new leader. The default is a second.
	ElectionTimeout time.Duration

	// SnapshotEntries is how many entries are applied between snapshots, unless
	// they reach 64 MiB first. The default is 32,768.
	SnapshotEntries uint64

	seams
}

// seams lets this module's fault tests reach under a server.
type seams = raftnode.Seams

func (cfg ServerConfig) node(machine *fsm.FSM) raftnode.Config {
	hooks := *raftnode.HooksOf(&cfg.seams)
	return raftnode.Config{
		Dir: cfg.Dir, FSM: machine, ID: cfg.ID, Logger: cfg.Logger,
		Listen: cfg.Listen, Listener: cfg.Listener, Advertise: cfg.Advertise,
		TLS: cfg.TLS, InsecureAllowPlaintext: cfg.InsecureAllowPlaintext,
		Bootstrap: cfg.Bootstrap, Join: cfg.Join,
		ElectionTimeout: cfg.ElectionTimeout, SnapshotEntries: cfg.SnapshotEntries,
		Level:        cmp.Or(hooks.Level, structs.FormatLevel),
		CurrentLevel: func() int { return currentLevel(machine.Store()) },
		Hooks:        hooks,
	}
}

// Server is an engine with a durable raft node of its own. Its watcher starts
// and stops with its leadership.
type Server struct {
	*Engine
	node    *raftnode.Node
	monitor sync.WaitGroup
	failed  chan struct{}
}

// Open starts a server, with all that its directory holds. It does not wait for
// a leader: each call does that, until its context ends.
func Open(cfg ServerConfig) (*Server, error) {
	machine, log, opened := fsm.New(), new(ownLog), make(chan struct{})
	nodeConfig := cfg.node(machine)
	e, err := newEngine(machine.Store(), log, cfg.Config)
	if err == nil {
		nodeConfig.FirstEntry, err = fsm.Encode(e.now(), structs.RaiseFormat{Level: nodeConfig.Level})
	}
	if err != nil {
		if cfg.Listener != nil {
			err = errors.Join(err, cfg.Listener.Close())
		}
		return nil, err
	}
	log.engine = e
	nodeConfig.Handle = log.handle
	s := &Server{Engine: e, failed: make(chan struct{})}
	nodeConfig.Lead = func(ctx context.Context) {
		select {
		case <-opened:
		case <-ctx.Done():
			return
		}
		var raising sync.WaitGroup
		defer raising.Wait()
		if !cfg.HoldFormatLevel {
			raising.Go(func() { s.raiseByItself(ctx, nodeConfig.Level) })
		}
		_ = e.lead(ctx) // closed or halted, and watchFailure tells of a halt
	}
	s.node, err = raftnode.Open(nodeConfig)
	if err != nil {
		e.close()
		return nil, err
	}
	log.node = s.node
	close(opened)
	s.monitor.Go(s.watchFailure)
	return s, nil
}

// watchFailure tells each half of the server when the other can do no more.
func (s *Server) watchFailure() {
	select {
	case <-s.ctx.Done():
		return
	case <-s.store.Halted():
		_, cause := s.store.Snapshot()
		s.node.Halt(cause)
	case <-s.node.Failed():
	}
	s.stop(fmt.Errorf("%w: %w", ErrClosed, s.node.Err()))
	close(s.failed)
}

// Failed returns a channel that is closed if the server's disk fails or its FSM
// halts. It then refuses every call, and must still be closed.
func (s *Server) Failed() <-chan struct{} { return s.failed }

// Err returns why the server has failed, or nil.
func (s *Server) Err() error { return s.node.Err() }

// Close ends every call in progress, stops the server and frees its directory.
// To spare the others an election, call [Server.TransferLeadership] first.
func (s *Server) Close() error {
	s.close()
	s.monitor.Wait()
	return s.node.Close()
}
