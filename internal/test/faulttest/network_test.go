package faulttest

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// addressOf is what a server advertises. Only a network resolves it, so a
// server can come back on any port, and a port that it gave up is never dialled.
func addressOf(id string) string { return id + ":1" }

// partition reports whether bytes from one server fail to reach another.
type partition func(from, to string) bool

// network connects servers over loopback. What is sent across a partition is
// held up, as by TCP, and arrives late once that heals.
type network struct {
	mu      sync.Mutex
	sockets map[string]string // by ID
	cut     partition
	changed chan struct{} // closed when cut changes

	rate      int                     // bytes a second from one server to another; zero is no limit
	busyUntil map[[2]string]time.Time // by sender and receiver
}

func newNetwork() *network {
	return &network{sockets: map[string]string{}, changed: make(chan struct{}), busyUntil: map[[2]string]time.Time{}}
}

// plug says where a server listens, or with "" that it does not.
func (n *network) plug(id, socket string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sockets[id] = socket
}

// split replaces the partition. Nil heals it.
func (n *network) split(cut partition) {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.changed)
	n.cut, n.changed = cut, make(chan struct{})
}

// throttle limits every link to so many bytes a second in each direction. Zero lifts the limit.
func (n *network) throttle(rate int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rate = rate
}

// transmit returns how long a packet takes, behind those of all the connections on its link.
func (n *network) transmit(from, to string, size int) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.rate == 0 {
		return 0
	}
	ends := [2]string{from, to}
	delay := max(time.Until(n.busyUntil[ends]), 0) + time.Duration(size)*time.Second/time.Duration(n.rate)
	n.busyUntil[ends] = time.Now().Add(delay)
	return delay
}

func (n *network) route(from, to string) (socket string, open bool, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sockets[to], n.cut == nil || !n.cut(from, to), n.changed
}

func (n *network) dialer(from string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		to, _, _ := net.SplitHostPort(address)
		socket, open, _ := n.route(from, to)
		if !open || socket == "" {
			return nil, errors.New("no route")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", socket)
		if err != nil {
			return nil, err
		}
		l := &link{Conn: conn, network: n, from: from, to: to}
		l.life, l.end = context.WithCancel(context.Background())
		return l, nil
	}
}

// link is the dialling end of a connection, and holds up both directions.
type link struct {
	net.Conn
	network  *network
	from, to string
	life     context.Context
	end      context.CancelFunc
}

const packetSize = 16 << 10

// await returns when a packet has crossed the link.
func (l *link) await(from, to string, size int) error {
	time.Sleep(l.network.transmit(from, to, size))
	for {
		_, open, changed := l.network.route(from, to)
		if open {
			return nil
		}
		select {
		case <-changed:
		case <-l.life.Done():
			return net.ErrClosed
		}
	}
}

func (l *link) Write(p []byte) (written int, _ error) {
	for packet := range slices.Chunk(p, packetSize) {
		if err := l.await(l.from, l.to, len(packet)); err != nil {
			return written, err
		}
		n, err := l.Conn.Write(packet)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p[:min(len(p), packetSize)])
	if err := l.await(l.to, l.from, n); err != nil {
		return 0, err
	}
	return n, err
}

func (l *link) Close() error {
	l.end()
	return l.Conn.Close()
}
