package raftnode

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// The first byte of each of raft's requests. The values are [raft.NetworkTransport]'s.
const (
	raftAppendEntries byte = iota
	raftRequestVote
	raftInstallSnapshot
	raftTimeoutNow
	raftRequestPreVote
)

// serveRaft answers raft's requests on one connection, as [raft.NetworkTransport] would.
//
// That one copies an entry anew for each 256 KiB that it reads, which for 30 MB
// comes to 1.8 GB. It also lets a sender that vanishes in mid-snapshot block raft's main loop.
func (n *Node) serveRaft(raw net.Conn, hello wire.Hello) {
	conn := &pacedConn{Conn: raw}
	r, w := bufio.NewReaderSize(conn, writeChunk), bufio.NewWriter(conn)
	encoding := new(codec.MsgpackHandle)
	encoding.MaxInitLen = MaxRequest
	decoder, encoder := codec.NewDecoder(r, encoding), codec.NewEncoder(w, encoding)
	for {
		conn.idle = true
		kind, err := r.ReadByte()
		if err != nil {
			return
		}
		conn.idle = false

		rpc, err := readRPC(kind, decoder, r)
		if err != nil {
			n.log.out.Debug("cannot read a raft request", "error", err)
			return
		}
		if err := n.enlist(hello.Cluster, rpc); err != nil {
			n.log.lasting("enlist", "this server takes no part in the cluster that is calling it", "error", err)
			return
		}
		response, err := n.deliver(rpc)
		if err != nil {
			return
		}
		failure := ""
		if response.Error != nil {
			failure = response.Error.Error()
		}
		if errors.Join(encoder.Encode(failure), encoder.Encode(response.Response), w.Flush()) != nil {
			return
		}
	}
}

func readRPC(kind byte, decoder *codec.Decoder, r io.Reader) (rpc raft.RPC, _ error) {
	switch kind {
	case raftAppendEntries:
		rpc.Command = new(raft.AppendEntriesRequest)
	case raftRequestVote:
		rpc.Command = new(raft.RequestVoteRequest)
	case raftInstallSnapshot:
		rpc.Command = new(raft.InstallSnapshotRequest)
	case raftTimeoutNow:
		rpc.Command = new(raft.TimeoutNowRequest)
	case raftRequestPreVote:
		rpc.Command = new(raft.RequestPreVoteRequest)
	default:
		return rpc, fmt.Errorf("unknown kind of request %d", kind)
	}
	if err := decoder.Decode(rpc.Command); err != nil {
		return rpc, err
	}
	if install, ok := rpc.Command.(*raft.InstallSnapshotRequest); ok {
		rpc.Reader = io.LimitReader(r, install.Size)
	}
	return rpc, nil
}

// deliver gives a request to raft and returns its response. An error means that the node has stopped.
func (n *Node) deliver(rpc raft.RPC) (raft.RPCResponse, error) {
	responses := make(chan raft.RPCResponse, 1)
	rpc.RespChan = responses

	var err error
	heartbeat := false
	switch request := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		heartbeat = request.PrevLogEntry == 0 && len(request.Entries) == 0 && request.LeaderCommitIndex == 0
		if !heartbeat {
			err = n.prepareAppend(request)
		}
	case *raft.InstallSnapshotRequest:
		err = n.checkHistory(request.Term, position{request.LastLogIndex, request.LastLogTerm})
	}
	if err != nil {
		return raft.RPCResponse{}, err
	}

	if heartbeat {
		(*n.transport.heartbeat.Load())(rpc) // It must not wait for the main loop, which may be at the disk.
	} else {
		select {
		case n.transport.received <- rpc:
		case <-n.raftStopped:
		}
	}
	select {
	case response := <-responses:
		return response, nil
	case <-n.raftStopped:
		return raft.RPCResponse{}, raft.ErrRaftShutdown
	}
}

// prepareAppend lets the log go on from the newest snapshot, whatever else it holds.
//
// A deposed leader's log may reach past a snapshot that it is then sent. Raft keeps that log,
// finds in it the wrong entry at the snapshot's index, and rejects what follows for ever.
func (n *Node) prepareAppend(request *raft.AppendEntriesRequest) error {
	previous := position{request.PrevLogEntry, request.PrevLogTerm}
	known := []position{previous}
	for _, entry := range request.Entries {
		known = append(known, positionOf(entry))
	}
	if err := n.checkHistory(request.Term, known...); err != nil {
		return err
	}
	limitCommitIndex(request)

	if previous.index == 0 || previous != n.store.snapshots.newestPosition() {
		return nil
	}
	// The snapshot has made raft's check of the previous entry, and index zero skips it.
	// Raft still compares the entries after it, and drops those that differ.
	request.PrevLogEntry, request.PrevLogTerm = 0, 0
	if len(request.Entries) == 0 {
		return nil
	}
	return n.store.logs.dropUnlessAt(previous)
}

// checkHistory fails the node if the leader's log shows that the newest snapshot was never committed.
// Terms never fall along a log, so no entry at or before a committed snapshot has a later term.
//
// A restore and a recovery write a snapshot before a quorum has it. If a server without it
// is then elected, raft would leave this one with a state of its own, in silence.
func (n *Node) checkHistory(leaderTerm uint64, leaderHas ...position) error {
	snapshot := n.store.snapshots.newestPosition()
	contradicts := func(p position) bool { return p.index <= snapshot.index && p.term > snapshot.term }
	if leaderTerm < n.raft.CurrentTerm() || !slices.ContainsFunc(leaderHas, contradicts) {
		return nil
	}
	return n.store.failStop.stop(fmt.Errorf("the cluster went on without this server's snapshot at index %d, which an "+
		"interrupted restore or a recovery wrote: start the server again with an empty directory", snapshot.index))
}
