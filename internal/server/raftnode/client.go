package raftnode

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// errNotSent means that a request did not leave this server.
var errNotSent = errors.New("the request was not sent")

// client makes calls to other servers, over connections that it reuses. Each carries one
// call at a time, so there are as many as there have been calls at once, which the callers bound.
type client struct {
	network *network

	mu   sync.Mutex
	idle map[string][]*callConn
}

type callConn struct {
	net.Conn
	r *bufio.Reader
	w *bufio.Writer
}

func newCallConn(conn net.Conn) *callConn {
	return &callConn{Conn: conn, r: bufio.NewReader(conn), w: bufio.NewWriter(conn)}
}

// call returns the callee's answer, errNotSent, or ErrUnknownOutcome if the answer was lost.
func (c *client) call(ctx context.Context, address string, op wire.Op, request []byte) ([]byte, error) {
	if conn := c.take(address); conn != nil {
		response, err := c.exchange(ctx, address, conn, op, request)
		if !errors.Is(err, errNotSent) || ctx.Err() != nil {
			return response, err
		}
		c.discard(address) // The server has restarted or gone, so the others are stale too.
	}
	conn, err := c.network.dial(ctx, address, wire.Calls)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotSent, err)
	}
	return c.exchange(ctx, address, newCallConn(conn), op, request)
}

func (c *client) exchange(ctx context.Context, address string, conn *callConn, op wire.Op, request []byte) ([]byte, error) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply, err := conn.offer(ctx, op, len(request))
	sent := err == nil && reply.Status == wire.OK
	if sent {
		reply, err = conn.send(request)
	}
	if keep() && err == nil {
		c.put(address, conn)
	} else {
		_ = conn.Close()
	}
	if err == nil {
		return resultOf(reply)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if sent {
		return nil, unknownOutcome(fmt.Errorf("no answer from %q: %w", address, err))
	}
	return nil, fmt.Errorf("%w to %q: %w", errNotSent, address, err)
}

func (c *callConn) offer(ctx context.Context, op wire.Op, size int) (wire.Reply, error) {
	offer := wire.Offer{Op: op, Size: uint32(size)}
	if deadline, ok := ctx.Deadline(); ok {
		offer.Timeout = max(time.Until(deadline), 1)
	}
	if err := errors.Join(c.SetDeadline(time.Now().Add(ioTimeout)), offer.Write(c.Conn)); err != nil {
		return wire.Reply{}, err
	}
	reply, err := wire.ReadReply(c.r)
	return reply, errors.Join(err, ctx.Err(), c.SetDeadline(time.Time{}))
}

func (c *callConn) send(request []byte) (wire.Reply, error) {
	if _, err := c.Write(request); err != nil {
		return wire.Reply{}, err
	}
	return wire.ReadReply(c.r)
}

func (c *callConn) reply(response []byte, err error) error {
	return errors.Join(replyOf(response, err).Write(c.w), c.w.Flush())
}

func (c *client) take(address string) *callConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := c.idle[address]
	if len(idle) == 0 {
		return nil
	}
	c.idle[address] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (c *client) put(address string, conn *callConn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle[address] = append(c.idle[address], conn)
}

func (c *client) discard(address string) {
	c.mu.Lock()
	idle := c.idle[address]
	delete(c.idle, address)
	c.mu.Unlock()
	for _, conn := range idle {
		_ = conn.Close()
	}
}
