package raftnode

import (
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// maxAppendBytes bounds the entries of one message to a follower. A larger entry travels alone.
const maxAppendBytes = 1 << 20

// transport carries raft's messages, in raft's own encoding. It sends them
// through a [raft.NetworkTransport], and [Node.serveRaft] receives them.
type transport struct {
	*raft.NetworkTransport
	received  chan raft.RPC
	heartbeat atomic.Pointer[func(raft.RPC)] // set by raft before it starts

	mu        sync.Mutex
	followers map[raft.ServerID]progress
}

// progress is what a leader knows of a follower.
type progress struct {
	// term is the leader's. What was learnt in another term says nothing.
	term        uint64
	lastContact time.Time
	// stored is the last entry of the leader's log that the follower is known to have.
	stored position
}

// position identifies a log entry, and with it all the entries before.
type position struct{ index, term uint64 }

func positionOf(entry *raft.Log) position { return position{entry.Index, entry.Term} }

func newTransport(nw *network) *transport {
	return &transport{
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream:  raftDialer{nw: nw, closed: make(chan struct{})},
			Logger:  nw.log.forRaft(),
			MaxPool: 3,
			// No limit on a whole exchange, which on a slow link can take minutes. See pacedConn.
			Timeout: 0,
			// No pipelining: when a follower rejects an append, raft stops reading the
			// pipeline's responses, and a send that races with that blocks for ever, as Shutdown then does.
			MaxRPCsInFlight: 1,
		}),
		received:  make(chan raft.RPC),
		followers: map[raft.ServerID]progress{},
	}
}

func (t *transport) Consumer() <-chan raft.RPC { return t.received }

func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) { t.heartbeat.Store(&handle) }

// AppendEntries sends a request in parts, since raft bounds only the number of its
// entries. If a part fails, raft repeats the whole request, and the parts that did arrive are skipped.
func (t *transport) AppendEntries(id raft.ServerID, address raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	previous, unsent := position{request.PrevLogEntry, request.PrevLogTerm}, request.Entries
	stored := t.progressOf(id, request.Term).stored
	if i := slices.IndexFunc(unsent, func(entry *raft.Log) bool { return positionOf(entry) == stored }); i >= 0 {
		previous, unsent = stored, unsent[i+1:]
	}
	for {
		part := *request
		part.PrevLogEntry, part.PrevLogTerm = previous.index, previous.term
		part.Entries = unsent[:countWithin(unsent, maxAppendBytes)]
		limitCommitIndex(&part)
		if err := t.NetworkTransport.AppendEntries(id, address, &part, response); err != nil {
			return err
		}
		if sent := len(part.Entries); sent > 0 {
			previous, unsent = positionOf(unsent[sent-1]), unsent[sent:]
		}
		t.noteAnswer(id, request.Term, previous, response.Success)
		if !response.Success || len(unsent) == 0 {
			return nil
		}
	}
}

// countWithin returns how many of the first entries fit a number of bytes. The first always fits.
func countWithin(entries []*raft.Log, bytes int) int {
	for i, entry := range entries {
		bytes -= len(entry.Data)
		if bytes < 0 {
			return max(i, 1)
		}
	}
	return len(entries)
}

// limitCommitIndex keeps a request from committing beyond its own entries. Raft's follower would
// go on to the end of its log, where it may still have entries of a deposed leader.
func limitCommitIndex(request *raft.AppendEntriesRequest) {
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, request.PrevLogEntry+uint64(len(request.Entries)))
}

func (t *transport) InstallSnapshot(id raft.ServerID, address raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	if err := t.NetworkTransport.InstallSnapshot(id, address, request, response, data); err != nil {
		return err
	}
	t.noteAnswer(id, request.Term, position{request.LastLogIndex, request.LastLogTerm}, response.Success)
	return nil
}

// noteAnswer records that a follower has, or has not, accepted the log up to last. A heartbeat has no last entry.
func (t *transport) noteAnswer(id raft.ServerID, term uint64, last position, accepted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.followers[id]
	if p.term != term {
		p = progress{term: term}
	}
	p.lastContact = time.Now()
	switch {
	case !accepted:
		p.stored = position{}
	case last.index > 0:
		p.stored = last
	}
	t.followers[id] = p
}

// progressOf returns the zero value for a follower that has not answered in this term.
func (t *transport) progressOf(id raft.ServerID, term uint64) progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.followers[id]; p.term == term {
		return p
	}
	return progress{}
}

// raftDialer is the [raft.StreamLayer] of a transport that only sends.
type raftDialer struct {
	nw     *network
	closed chan struct{}
}

func (d raftDialer) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	conn, err := d.nw.dial(d.nw.ctx, string(address), wire.Raft)
	if err != nil {
		return nil, err
	}
	return &pacedConn{Conn: conn}, nil
}

func (d raftDialer) Accept() (net.Conn, error) {
	<-d.closed
	return nil, net.ErrClosed
}

// Close is called once, by raft's transport.
func (d raftDialer) Close() error {
	close(d.closed)
	return nil
}

func (d raftDialer) Addr() net.Addr { return advertised(d.nw.address) }

type advertised string

func (a advertised) Network() string { return "tcp" }
func (a advertised) String() string  { return string(a) }
