package volclaim

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/internal/server/raftnode"
)

// Peer names a server, and says where the others reach it.
type Peer struct {
	ID string

	// Address is empty for a server that does not listen.
	Address string
}

// Member is a server's place in the cluster, and its health.
type Member struct {
	Peer
	Voter  bool
	Leader bool

	// Live says that the server answered just now, and has not failed. If it is
	// false, Problem says why.
	Live    bool
	Problem string

	// FormatLevel is the highest format level that the server understands, or
	// zero if it did not answer.
	FormatLevel int

	// LastContact is how long ago the leader last heard from the server, and Lag
	// is how many log entries the server is not known to have. Both are zero for
	// the leader.
	LastContact time.Duration
	Lag         uint64
}

// Self returns this server's ID and address.
func (s *Server) Self() Peer { return Peer{s.node.ID(), s.node.Address()} }

// Leading reports whether this server believes that it leads. It asks nobody.
func (s *Server) Leading() bool { return s.node.Leading() }

// WaitReady returns once this server is a voter of a cluster that has a leader,
// and has every write that was acknowledged before.
func (s *Server) WaitReady(ctx context.Context) error { return s.node.WaitReady(ctx) }

// Members lists the cluster as the leader has it, and asks each member how it
// is. It waits up to two seconds for one that is silent. Like the other calls on
// the membership, it works on any server.
func (s *Server) Members(ctx context.Context) ([]Member, error) {
	found, err := s.node.Members(ctx)
	var members []Member
	for _, m := range found {
		members = append(members, Member{
			Peer: Peer(m.Server), Voter: m.Voter, Leader: m.Leader,
			Live: m.Problem == "", Problem: m.Problem, FormatLevel: m.Level,
			LastContact: m.LastContact, Lag: m.Lag,
		})
	}
	return members, err
}

// Join adds a running server, and returns once it is a voter. It gets no vote
// until it has caught up. Join is safe to repeat, and also changes an address.
// A server that does not understand the cluster's format level is refused. One that
// was a voter, and whose directory is now empty, joins as a new member.
func (s *Server) Join(ctx context.Context, peer Peer) error {
	return s.node.Join(ctx, raftnode.Server(peer))
}

// Remove takes a server out of the cluster, unless that would leave no quorum
// that answers. It is safe to repeat.
func (s *Server) Remove(ctx context.Context, id string) error { return s.node.Remove(ctx, id) }

// TransferLeadership returns once the voter with that ID leads, or if id is
// empty, any but the present leader.
func (s *Server) TransferLeadership(ctx context.Context, id string) error {
	return s.node.TransferLeadership(ctx, id)
}
