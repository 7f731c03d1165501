package raftnode

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
	"github.com/volclaim/volclaim/internal/server/role"
)

// noAddress stands in raft's configuration, which wants an address, for a server that does not listen.
const noAddress = "none"

// network owns the node's one port and every connection, so that it can cut them all at once.
type network struct {
	listener net.Listener // nil if the node does not listen
	address  string
	tls      *tls.Config
	rawDial  func(ctx context.Context, address string) (net.Conn, error)
	identity *identity
	log      *logger
	refusals role.RefusalLog
	failStop *failStop
	serve    map[wire.Stream]func(net.Conn, wire.Hello)

	ctx     context.Context // ends when the network is sealed
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	conns map[*trackedConn]struct{}
	muted bool // no connection is dialled any more
}

func newNetwork(cfg Config, listener net.Listener, store *storage, log *logger) *network {
	nw := &network{
		listener: listener,
		address:  noAddress,
		tls:      role.Harden(cfg.TLS),
		rawDial:  cfg.Hooks.Dial,
		identity: store.identity,
		failStop: store.failStop,
		log:      log,
		refusals: role.RefusalLog{Logger: log.out},
		conns:    map[*trackedConn]struct{}{},
	}
	nw.ctx, nw.cancel = context.WithCancel(context.Background())
	if cfg.Advertise != "" {
		nw.address = cfg.Advertise
	} else if listener != nil {
		nw.address = listener.Addr().String()
	}
	return nw
}

// start begins to accept connections.
func (nw *network) start(serve map[wire.Stream]func(net.Conn, wire.Hello)) {
	nw.serve = serve
	if nw.listener != nil {
		nw.workers.Go(nw.acceptLoop)
	}
}

// mute cuts all that this server dialled, for good. It can still answer, so it
// votes and stores entries; but it cannot ask for a vote or keep up a leader's heartbeat.
func (nw *network) mute() {
	nw.cut(func(c *trackedConn) bool { return c.dialled })
}

// seal cuts everything, for good. Once it returns, no byte leaves this server.
func (nw *network) seal() {
	nw.cancel()
	nw.cut(func(*trackedConn) bool { return true })
	if nw.listener != nil {
		_ = nw.listener.Close()
	}
}

func (nw *network) cut(match func(*trackedConn) bool) {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	nw.muted = true
	for c := range nw.conns {
		if match(c) {
			_ = c.Conn.Close()
			delete(nw.conns, c)
		}
	}
}

// trackedConn lies beneath TLS, whose Close would wait to send the peer a last alert.
type trackedConn struct {
	net.Conn
	nw      *network
	dialled bool
}

func (c *trackedConn) Close() error {
	c.nw.mu.Lock()
	defer c.nw.mu.Unlock()
	delete(c.nw.conns, c)
	return c.Conn.Close()
}

func (nw *network) track(raw net.Conn, dialled bool) (net.Conn, error) {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	if nw.ctx.Err() != nil || dialled && nw.muted {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	c := &trackedConn{Conn: raw, nw: nw, dialled: dialled}
	nw.conns[c] = struct{}{}
	return c, nil
}

// dial returns a connection on which the peer has accepted us.
func (nw *network) dial(ctx context.Context, address string, stream wire.Stream) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	defer context.AfterFunc(nw.ctx, cancel)()

	raw, err := nw.rawDial(ctx, address)
	if err != nil {
		return nil, err
	}
	tracked, err := nw.track(raw, true)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = tracked.Close() })
	conn := tracked
	if nw.tls != nil {
		config := nw.tls.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		conn = tls.Client(conn, config)
	}
	err = nw.greet(conn, stream)
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = tracked.Close()
		return nil, fmt.Errorf("connecting to %q: %w", address, err)
	}
	return conn, nil
}

func (nw *network) greet(conn net.Conn, stream wire.Stream) error {
	if err := requireServer(conn); err != nil {
		return err
	}
	if err := (wire.Hello{Stream: stream, Cluster: nw.identity.clusterID()}).Write(conn); err != nil {
		return err
	}
	reply, err := wire.ReadReply(conn)
	switch {
	case err != nil && nw.tls == nil:
		return fmt.Errorf("no greeting (does the peer use TLS?): %w", err)
	case err != nil:
		return err
	case reply.Status == statusLeftBehind:
		// With the others that were lost it could form a quorum, and act on storage beside the survivors.
		return nw.failStop.stop(errLeftBehind)
	case reply.Status != wire.OK:
		return fmt.Errorf("refused: %.200q", reply.Body)
	}
	return nil
}

func (nw *network) acceptLoop() {
	for {
		raw, err := nw.listener.Accept()
		if err == nil {
			nw.workers.Go(func() { nw.route(raw) })
			continue
		}
		if nw.ctx.Err() != nil {
			return
		}
		nw.log.failure("accept", "cannot accept connections", "error", err)
		pause(nw.ctx, 100*time.Millisecond)
	}
}

// route serves an accepted connection according to what it carries.
func (nw *network) route(raw net.Conn) {
	tracked, err := nw.track(raw, false)
	if err != nil {
		return
	}
	defer func() { _ = tracked.Close() }()
	conn := tracked
	if nw.tls != nil {
		conn = tls.Server(conn, nw.tls)
	}
	hello, err := nw.welcome(conn)
	if err != nil {
		nw.refusals.Note(raw.RemoteAddr(), err)
		return
	}
	nw.serve[hello.Stream](conn, hello)
}

func (nw *network) welcome(conn net.Conn) (wire.Hello, error) {
	if err := conn.SetDeadline(time.Now().Add(ioTimeout)); err != nil {
		return wire.Hello{}, err
	}
	hello, err := wire.ReadHello(conn)
	if err == nil {
		err = requireServer(conn)
	}
	if err == nil {
		err = nw.identity.admit(hello)
	}
	if err := errors.Join(err, replyOf(nil, err).Write(conn)); err != nil {
		return wire.Hello{}, err
	}
	return hello, conn.SetDeadline(time.Time{})
}
