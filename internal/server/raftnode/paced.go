package raftnode

import (
	"net"
	"slices"
	"time"
)

const (
	// writeChunk is how much a connection must take within ioTimeout to count as alive.
	writeChunk = 32 << 10
	// minPeerRate is how many bytes a second a peer is expected to drain from the
	// sockets' buffers and store, between our last write and its answer.
	minPeerRate = 256 << 10
)

// pacedConn gives up on a peer that makes no progress, however long a large
// message takes. One goroutine at a time may use it.
type pacedConn struct {
	net.Conn
	unanswered int64 // bytes written since the last read
	// idle means that the peer owes us nothing, so that a read has no time limit.
	idle bool
}

func (c *pacedConn) Write(p []byte) (written int, _ error) {
	for chunk := range slices.Chunk(p, writeChunk) {
		if err := c.SetWriteDeadline(time.Now().Add(ioTimeout)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(chunk)
		written += n
		c.unanswered += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *pacedConn) Read(p []byte) (int, error) {
	var deadline time.Time
	if !c.idle {
		deadline = time.Now().Add(ioTimeout + time.Duration(c.unanswered/minPeerRate)*time.Second)
	}
	c.unanswered = 0
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
