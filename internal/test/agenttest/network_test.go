package agenttest

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// network relays TCP between named hosts. What an isolated host sends or is sent is
// held up with no error, as in a real partition, and arrives late once that heals.
type network struct {
	t      testing.TB
	relays sync.WaitGroup

	mu        sync.Mutex
	sockets   map[port]string
	entrances map[route]string
	isolated  map[string]bool
	dialled   map[route]int
	changed   chan struct{}
}

type port struct{ host, service string }

type route struct {
	from string
	to   port
}

func newNetwork(t testing.TB) *network {
	n := &network{t: t, sockets: map[port]string{}, entrances: map[route]string{}, isolated: map[string]bool{}, dialled: map[route]int{}, changed: make(chan struct{})}
	t.Cleanup(n.relays.Wait)
	return n
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	return listener
}

// open returns a listener for a port, in place of any earlier one.
func (n *network) open(p port) net.Listener {
	listener := listen(n.t)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sockets[p] = listener.Addr().String()
	return listener
}

// unplug keeps a host's old sockets from being dialled once they are given up.
func (n *network) unplug(ports ...port) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range ports {
		delete(n.sockets, p)
	}
}

func (n *network) isolate(host string, isolated bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isolated[host] = isolated
	close(n.changed)
	n.changed = make(chan struct{})
}

// entrance returns the address that a host dials to take a route.
func (n *network) entrance(r route) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.entrances[r] == "" {
		listener := listen(n.t)
		context.AfterFunc(n.t.Context(), func() { _ = listener.Close() })
		n.entrances[r] = listener.Addr().String()
		n.relays.Go(func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				n.relays.Go(func() { n.relay(r, conn) })
			}
		})
	}
	return n.entrances[r]
}

func (n *network) relay(r route, near net.Conn) {
	defer func() { _ = near.Close() }()
	n.mu.Lock()
	n.dialled[r]++
	n.mu.Unlock()
	socket := n.await(r)
	if socket == "" {
		return
	}
	far, err := net.Dial("tcp", socket)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = near.Close(), far.Close() }
	defer context.AfterFunc(n.t.Context(), hangUp)()
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(to, heldReader{from, func() { n.await(r) }})
		hangUp()
	}
	n.relays.Go(func() { carry(near, far) })
	carry(far, near)
}

// dials counts the connections that were begun on a route.
func (n *network) dials(r route) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dialled[r]
}

// await returns the socket at the end of a route once the route is open, or "" if there is none.
func (n *network) await(r route) string {
	for n.t.Context().Err() == nil {
		n.mu.Lock()
		socket, cut, changed := n.sockets[r.to], n.isolated[r.from] || n.isolated[r.to.host], n.changed
		n.mu.Unlock()
		if !cut {
			return socket
		}
		select {
		case <-changed:
		case <-n.t.Context().Done():
		}
	}
	return ""
}

type heldReader struct {
	from io.Reader
	hold func()
}

func (r heldReader) Read(p []byte) (int, error) {
	defer r.hold()
	return r.from.Read(p)
}
