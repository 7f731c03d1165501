package raftnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// A voter has promised things: its vote in a term, and the entries that it has acknowledged. One whose
// directory was wiped has forgotten them, and could help to elect a leader that lacks a committed entry.
// So an empty server answers no message of raft's until the leader counts it as a newcomer, with no vote.

// enlist returns nil if this server belongs to the cluster from which rpc comes. An empty server
// enters that cluster if the sender leads it, and lists this server as a member without a vote.
func (n *Node) enlist(cluster wire.ClusterID, rpc raft.RPC) error {
	if n.store.identity.isEmpty() && cluster != (wire.ClusterID{}) {
		sender := rpc.Command.(raft.WithRPCHeader).GetRPCHeader().Addr
		if err := n.checkNewcomer(string(sender)); err != nil {
			return fmt.Errorf("the directory is empty, and %w", err)
		}
	}
	return n.store.identity.enter(cluster)
}

func (n *Node) checkNewcomer(leader string) error {
	ctx, cancel := context.WithTimeout(n.ctx, ioTimeout)
	defer cancel()
	var members []Member
	response, err := n.client.call(ctx, leader, opMembers, encode(nothing{}))
	if err == nil {
		err = json.Unmarshal(response, &members)
	}
	if err != nil {
		return fmt.Errorf("no leader confirms that this server is new to the cluster: %w", err)
	}
	i := slices.IndexFunc(members, func(m Member) bool { return m.ID == n.ID() })
	switch {
	case i < 0:
		return errors.New("the cluster takes this address for another server's: remove that one")
	case members[i].Voter:
		n.rejoin(leader)
		return errors.New("the cluster has a voter with this ID: it has to be removed, and to join as a new member")
	}
	return nil
}

// rejoin asks the leader, in the background, to put this server in the place of the voter that it was.
func (n *Node) rejoin(leader string) {
	if n.rejoining.Swap(true) {
		return
	}
	n.spawn(func() {
		defer n.rejoining.Store(false)
		ctx, cancel := context.WithTimeout(n.ctx, joinTimeout)
		defer cancel()
		if _, err := n.client.call(ctx, leader, opJoin, encode(n.self())); err != nil {
			n.log.lasting("join", "cannot join the cluster", "error", err)
		}
		pause(ctx, n.cfg.ElectionTimeout) // A leader of an earlier release agrees, and changes nothing.
	})
}

// removeIfWiped takes a voter out of the cluster if it has come back with an empty directory.
func (n *Node) removeIfWiped(ctx context.Context, server Server) error {
	if m, _ := n.member(server.ID); !m.Voter {
		return nil
	}
	s, err := n.probe(ctx, server, 0)
	if err != nil || !s.Empty {
		return err
	}
	n.log.out.Warn("a voter has come back with an empty directory, and joins as a new member", "member", server.ID)
	_, err = submit(ctx, n, func() raft.Future { return n.raft.RemoveServer(raft.ServerID(server.ID), 0, enqueueSlice) })
	return err
}
