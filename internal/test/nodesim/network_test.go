package nodesim

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
)

// network carries the agents' connections. A cut loses nothing: as with TCP, what was
// sent arrives once it has healed, and neither end learns of the other's close before.
type network struct {
	cuts   map[route]int // how many faults cut each
	healed signal
}

type route struct {
	from *machine
	to   *server
}

// cut keeps machines from servers until heal is called.
func (w *world) cut(machines []*machine, servers []*server) (heal func()) {
	add := func(n int) {
		for _, m := range machines {
			for _, s := range servers {
				w.network.cuts[route{m, s}] += n
			}
		}
		w.network.healed.raise()
	}
	add(1)
	return func() { add(-1) }
}

func (w *world) awaitRoute(ctx context.Context, r route) bool {
	return w.block(ctx, &w.network.healed, func() bool { return w.network.cuts[r] > 0 })
}

// dial connects an agent to a hub.
func (p *agentProcess) dial(ctx context.Context, address string) (net.Conn, error) {
	w := p.machine.world
	defer w.enter()()
	r := route{p.machine, w.cluster.serverAt(address)}
	if !w.awaitRoute(ctx, r) || p.killed() {
		return nil, errors.New("no route to host")
	}
	if r.to.process == nil {
		return nil, errors.New("connection refused")
	}
	agentEnd, near := net.Pipe()
	far, hubEnd := net.Pipe()
	w.actors.Go(func() { p.relay(r, near, far) })
	w.actors.Go(func() { p.relay(r, far, near) })
	// A machine that goes off says nothing, and the kernel of one that is on closes a dead process's sockets.
	context.AfterFunc(p.life, func() { _ = near.Close() })
	listener := r.to.process.listener
	w.outside(func() {
		select {
		case listener.incoming <- hubEnd:
		case <-listener.closed:
			_ = hubEnd.Close()
		}
	})
	return agentEnd, nil
}

func (p *agentProcess) relay(r route, from, to net.Conn) {
	w := p.machine.world
	buffer := make([]byte, 4<<10)
	for {
		n, err := from.Read(buffer)
		w.mu.Lock()
		open := w.awaitRoute(w.ctx, r)
		silent := p.boot != p.machine.boot
		w.mu.Unlock()
		if silent {
			stop := context.AfterFunc(w.ctx, func() { _ = from.Close() })
			_, _ = io.Copy(io.Discard, from)
			stop()
			return
		}
		if err != nil || !open {
			_ = to.Close()
			return
		}
		_, _ = to.Write(buffer[:n]) // If that end is closed, the other relay passes it on.
	}
}

type listener struct {
	incoming chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func newListener() *listener {
	return &listener{incoming: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return &net.TCPAddr{} }
