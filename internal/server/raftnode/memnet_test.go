package raftnode

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// memNet is a network in memory, for clusters that run on synctest's clock. A server's address is its ID and ":1".
type memNet struct {
	mu        sync.Mutex
	listeners map[string]*memListener
	isolated  string
	rate      int                       // bytes a second that each server can send and receive; zero is no limit
	busyUntil map[string]time.Time      // by server: when its link is next free
	quota     int                       // bytes after which a connection breaks; zero is no limit
	dials     map[string]int            // by the server that dialled
	onWrite   func(to string, sent int) // called with the bytes that a connection has carried
}

// onMemNet runs a test on synctest's clock.
func onMemNet(t *testing.T, test func(*testing.T, *memNet)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &memNet{listeners: map[string]*memListener{}, busyUntil: map[string]time.Time{}, dials: map[string]int{}})
	})
}

func (m *memNet) set(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// isolate makes all that is sent to or by a server vanish. The empty ID heals the network.
func (m *memNet) isolate(id string) { m.set(func() { m.isolated = id }) }

// option must come after the one that gives the ID.
func (m *memNet) option(c *Config) {
	from := c.ID
	l := &memListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	m.set(func() { m.listeners[from] = l })
	c.Listen, c.Listener, c.Advertise, c.ElectionTimeout = "", l, from+":1", time.Second
	c.Hooks.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		return m.dial(ctx, from, strings.TrimSuffix(address, ":1"))
	}
}

func (m *memNet) dial(ctx context.Context, from, to string) (net.Conn, error) {
	m.mu.Lock()
	m.dials[from]++
	l, cut := m.listeners[to], m.isolated == from || m.isolated == to
	m.mu.Unlock()
	if cut {
		return nil, errors.New("no route")
	}
	near, far := net.Pipe()
	select {
	case l.conns <- &memConn{Conn: far, net: m, from: to, to: from}:
		return &memConn{Conn: near, net: m, from: from, to: to}, nil
	case <-l.closed:
		return nil, errors.New("connection refused")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type memListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *memListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *memListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

type memConn struct {
	net.Conn
	net      *memNet
	from, to string
	sent     int
	lossy    bool // once bytes have vanished, no later ones arrive
}

// Write sends packets, which take turns on the sender's link with those of its other connections.
func (c *memConn) Write(p []byte) (written int, _ error) {
	for packet := range slices.Chunk(p, 16<<10) {
		m, arrival := c.net, time.Now()
		m.mu.Lock()
		c.sent += len(packet)
		if m.onWrite != nil {
			m.onWrite(c.to, c.sent)
		}
		c.lossy = c.lossy || m.isolated == c.from || m.isolated == c.to
		broken := m.quota > 0 && c.sent > m.quota
		if m.rate > 0 {
			arrival = arrival.Add(max(time.Until(m.busyUntil[c.from]), 0) + time.Duration(len(packet))*time.Second/time.Duration(m.rate))
			m.busyUntil[c.from] = arrival
		}
		m.mu.Unlock()
		if broken {
			return written, errors.Join(errors.New("connection reset"), c.Conn.Close())
		}
		time.Sleep(time.Until(arrival))
		if !c.lossy {
			if _, err := c.Conn.Write(packet); err != nil {
				return written, err
			}
		}
		written += len(packet)
	}
	return written, nil
}

// Close is not noticed across a partition.
func (c *memConn) Close() error {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	if c.net.isolated == c.from {
		return c.SetDeadline(time.Now())
	}
	return c.Conn.Close()
}
