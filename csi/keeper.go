package csi

import (
	"context"
	"sync"
	"time"
)

// idleTime is how long a connection outlasts its last user. It is short because
// nobody has to close a [Client], not even for a test that looks for leaks. Calls
// that are further apart hardly notice the milliseconds that connecting takes.
const idleTime = 250 * time.Millisecond

// keeper keeps a client's connection from one call to the next.
//
// Invariant: a connection is open only while it is kept or has users. So one
// that is replaced stays open for the calls in flight on it, and no longer.
type keeper struct {
	mu   sync.Mutex
	kept *connection
	idle *time.Timer // runs while kept has no user
}

// open returns a connection for one call, which must release it.
func (c *Client) open(ctx context.Context) (*connection, error) {
	if err := ctx.Err(); err != nil {
		return nil, unsent(err)
	}
	if conn := c.keeper.acquire(); conn != nil {
		return conn, nil
	}
	conn, err := c.connect(ctx, false)
	if err != nil {
		return nil, err
	}
	c.keeper.keep(conn)
	return conn, nil
}

// acquire returns the kept connection, or nil if there is none that is current.
func (k *keeper) acquire() *connection {
	k.mu.Lock()
	conn := k.kept
	if conn != nil {
		conn.users++
	}
	k.mu.Unlock()
	if conn == nil || conn.current() {
		return conn
	}
	k.discard(conn)
	k.release(conn)
	return nil
}

// keep makes a new connection the kept one, with the caller as its user.
func (k *keeper) keep(conn *connection) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dropKept()
	k.kept, conn.users = conn, 1
	go func() {
		conn.awaitEnd(context.Background())
		k.discard(conn)
	}()
}

func (k *keeper) release(conn *connection) {
	k.mu.Lock()
	defer k.mu.Unlock()
	conn.users--
	switch {
	case conn.users > 0:
	case conn != k.kept:
		conn.close()
	case k.idle == nil:
		k.idle = time.AfterFunc(idleTime, k.closeIdle)
	default:
		k.idle.Reset(idleTime)
	}
}

// discard sees to it that no later call gets conn.
func (k *keeper) discard(conn *connection) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if conn == k.kept {
		k.dropKept()
	}
}

// drop discards whichever connection is kept.
func (k *keeper) drop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dropKept()
}

func (k *keeper) closeIdle() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kept != nil && k.kept.users == 0 {
		k.dropKept()
	}
}

// dropKept needs the mutex.
func (k *keeper) dropKept() {
	if k.kept != nil && k.kept.users == 0 {
		k.kept.close()
	}
	k.kept = nil
}
