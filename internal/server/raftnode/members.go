package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// Server names a server, and says where to reach it.
type Server struct {
	ID string
	// Address is empty for a server that does not listen.
	Address string
}

// Member is a server's place in the cluster.
type Member struct {
	Server
	Voter  bool
	Leader bool

	// LastContact is how long ago the leader last heard from it, and Lag how many of the leader's entries it lacks.
	LastContact time.Duration
	Lag         uint64

	// Level is the highest format level that it understands, or zero if it did not answer.
	Level int `json:"-"`
	// Problem says why it did not answer, or why it has halted.
	Problem string `json:"-"`
}

func serverOf(id raft.ServerID, address raft.ServerAddress) Server {
	if address == noAddress {
		address = ""
	}
	return Server{ID: string(id), Address: string(address)}
}

func (s Server) check() error {
	return errors.Join(checkName("server ID", s.ID), checkAddress(s.Address))
}

// Leader returns the leader as this node last heard, without asking anyone.
func (n *Node) Leader() (leader Server, known bool) {
	address, id := n.raft.LeaderWithID()
	return serverOf(id, address), id != ""
}

// members returns the latest configuration in this node's log.
func (n *Node) members() []Member {
	var members []Member
	for _, s := range n.raft.GetConfiguration().Configuration().Servers { // This future is resolved from the start.
		members = append(members, Member{Server: serverOf(s.ID, s.Address), Voter: s.Suffrage == raft.Voter})
	}
	return members
}

func (n *Node) member(id string) (Member, bool) {
	for _, m := range n.members() {
		if m.ID == id {
			return m, true
		}
	}
	return Member{}, false
}

func (n *Node) voters() []Server {
	var voters []Server
	for _, m := range n.members() {
		if m.Voter {
			voters = append(voters, m.Server)
		}
	}
	return voters
}

// Members lists the cluster as the leader has it, and asks each member how it is.
func (n *Node) Members(ctx context.Context) ([]Member, error) {
	members, err := askLeader[[]Member](ctx, n, opMembers, nothing{})
	if err != nil {
		return nil, err
	}
	// This node asks, as the leader may be of a release that would not.
	n.inspect(ctx, members)
	if err := n.interrupted(ctx); err != nil {
		return nil, err
	}
	return members, nil
}

func (n *Node) serveMembers(ctx context.Context, _ nothing) ([]Member, error) {
	if err := n.VerifyLeader(ctx); err != nil {
		return nil, err
	}
	t, err := n.leadingTerm(ctx)
	if err != nil {
		return nil, err
	}
	members := n.members()
	for i := range members {
		m := &members[i]
		m.Leader = m.ID == n.ID()
		if m.Leader {
			continue
		}
		p := n.transport.progressOf(raft.ServerID(m.ID), t.number.Load())
		m.LastContact = time.Since(cmp.Or(p.lastContact, t.began))
		last := n.raft.LastIndex()
		m.Lag = last - min(p.stored.index, last)
	}
	return members, nil
}

// reconfigure runs decide, which reads the members and changes them, apart from any other such decision.
func (n *Node) reconfigure(ctx context.Context, decide func() error) error {
	select {
	case n.reconfiguring <- struct{}{}:
		defer func() { <-n.reconfiguring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// What decide reads must be committed, or a repeat could report a change that is then lost.
	if err := n.barrier(ctx); err != nil {
		return err
	}
	return decide()
}

// reconfigureToTheEnd is reconfigure for a decision that must keep others out until it is over, even if the caller leaves.
func (n *Node) reconfigureToTheEnd(ctx context.Context, decide func() error) error {
	if err := n.interrupted(ctx); err != nil {
		return err
	}
	done := make(chan error, 1)
	n.spawn(func() { done <- n.reconfigure(ctx, decide) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return unknownOutcome(ctx.Err())
	case <-n.ctx.Done():
		return unknownOutcome(context.Cause(n.ctx))
	}
}

// Remove takes a server out of the cluster, the leader included. It succeeds if there is no such
// server, so it is safe to repeat. It refuses to leave the cluster without a quorum that answers.
func (n *Node) Remove(ctx context.Context, id string) error {
	if err := checkName("server ID", id); err != nil {
		return err
	}
	_, err := askLeader[nothing](ctx, n, opRemove, id)
	return err
}

func (n *Node) serveRemove(ctx context.Context, id string) (nothing, error) {
	return nothing{}, n.reconfigure(ctx, func() error {
		t, err := n.leadingTerm(ctx)
		if _, ok := n.member(id); err != nil || !ok {
			return err
		}
		rest := slices.DeleteFunc(n.voters(), func(s Server) bool { return s.ID == id })
		if len(rest) == 0 {
			return fmt.Errorf("cannot remove server %q: it is the last voter", id)
		}
		if !n.quorumAgrees(ctx, t, rest, func(status) bool { return true }) {
			if _, err := n.leadingTerm(ctx); err != nil {
				return err
			}
			return fmt.Errorf("cannot remove server %q: too few of the other voters answer to make a quorum; remove the dead ones first", id)
		}
		_, err = submit(ctx, n, func() raft.Future { return n.raft.RemoveServer(raft.ServerID(id), 0, enqueueSlice) })
		return err
	})
}

// transfer is safe to repeat, as it says what should hold: To leads or, if To is empty, From does not.
type transfer struct{ From, To string }

// TransferLeadership returns once the voter with the given ID leads and is
// past its barrier. If id is empty, any voter but the present leader will do.
func (n *Node) TransferLeadership(ctx context.Context, id string) error {
	request := transfer{To: id}
	if id == "" {
		members, err := askLeader[[]Member](ctx, n, opMembers, nothing{})
		if err != nil {
			return err
		}
		for _, m := range members {
			if m.Leader {
				request.From = m.ID
			}
		}
	} else if err := checkName("server ID", id); err != nil {
		return err
	}
	_, err := askLeader[nothing](ctx, n, opTransfer, request)
	return err
}

func (n *Node) serveTransfer(ctx context.Context, request transfer) (nothing, error) {
	if request.To == n.ID() || request.To == "" && request.From != n.ID() {
		return nothing{}, n.VerifyLeader(ctx)
	}
	next, err := n.nextLeader(ctx, request.To)
	if err != nil {
		return nothing{}, fmt.Errorf("cannot transfer leadership: %w", err)
	}
	// Raft reports success once we have stepped down, whoever wins. So in
	// every case the caller is sent round again, for the next leader to judge.
	err = n.await(ctx, n.raft.LeadershipTransferToServer(raft.ServerID(next.ID), raft.ServerAddress(next.Address)))
	if err != nil {
		return nothing{}, unknownOutcome(err)
	}
	return nothing{}, ErrNotLeader
}

// nextLeader finds a healthy voter to lead next. Raft would also pick a dead or halted one, and accept a non-voter.
func (n *Node) nextLeader(ctx context.Context, id string) (Server, error) {
	candidates := slices.DeleteFunc(n.voters(), func(s Server) bool { return s.ID == n.ID() || id != "" && s.ID != id })
	if len(candidates) == 0 && id != "" {
		return Server{}, fmt.Errorf("server %q is not a voter of this cluster", id)
	}
	if len(candidates) == 0 {
		return Server{}, errors.New("there is no other voter")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	healthy, faults := make(chan Server, len(candidates)), make(chan error, len(candidates))
	for _, candidate := range candidates {
		n.spawn(func() {
			if _, err := n.probeHealthy(ctx, candidate, 0); err != nil {
				faults <- err
			} else {
				healthy <- candidate
			}
		})
	}
	var all error
	for range candidates {
		select {
		case next := <-healthy:
			return next, nil
		case err := <-faults:
			all = errors.Join(all, err)
		case <-ctx.Done():
		}
	}
	return Server{}, errors.Join(ctx.Err(), all)
}
