package raftnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// catchUpRounds bounds the chase of a leader that keeps writing.
	catchUpRounds = 10
	// joinTimeout is how long one server gets to have us admitted. Catching up goes on regardless.
	joinTimeout = time.Minute
)

// Join adds a running server, which is empty or was a member before, and returns once it is a voter.
// It has no vote until its FSM has caught up, and stays a non-voter if ctx ends first.
// Join is safe to repeat; for a member at a new address it changes the address. A voter
// whose directory is empty is removed first, and joins as a new member.
func (n *Node) Join(ctx context.Context, server Server) error {
	if err := server.check(); err != nil {
		return err
	}
	_, err := askLeader[nothing](ctx, n, opJoin, server)
	return err
}

// serveRelayJoin passes on the request of a server that does not know the leader yet.
func (n *Node) serveRelayJoin(ctx context.Context, server Server) (nothing, error) {
	if _, known := n.Leader(); !known {
		return nothing{}, errNoLeader
	}
	return nothing{}, n.Join(ctx, server)
}

func (n *Node) serveJoin(ctx context.Context, server Server) (nothing, error) {
	if err := n.admit(ctx, server); err != nil {
		return nothing{}, fmt.Errorf("cannot join server %q: %w", server.ID, errors.Join(err, ctx.Err()))
	}
	return nothing{}, nil
}

func (n *Node) admit(ctx context.Context, server Server) error {
	if err := server.check(); err != nil {
		return err
	}
	if n.Address() == "" {
		return errors.New("the leader has no address: open it with Listen")
	}
	s, err := n.probeHealthy(ctx, server, 0)
	if err != nil {
		return err
	}
	err = n.reconfigure(ctx, func() error {
		if level := n.cfg.CurrentLevel(); s.Level < level {
			return fmt.Errorf("it understands format level %d, and the cluster is at level %d: upgrade it first", s.Level, level)
		}
		if err := n.checkConflicts(ctx, server); err != nil {
			return err
		}
		if err := n.removeIfWiped(ctx, server); err != nil {
			return err
		}
		return n.addMember(ctx, server)
	})
	if m, _ := n.member(server.ID); err != nil || m.Voter {
		return err
	}
	if err := n.catchUp(ctx, server); err != nil {
		return err
	}
	return n.reconfigure(ctx, func() error {
		if m, _ := n.member(server.ID); m.Server != server {
			return errors.New("it was removed or moved while it caught up")
		}
		_, err := submit(ctx, n, func() raft.Future {
			return n.raft.AddVoter(raft.ServerID(server.ID), raft.ServerAddress(server.Address), 0, enqueueSlice)
		})
		return err
	})
}

// checkConflicts refuses a server whose address is another member's, or whose ID is that of a member that still runs.
func (n *Node) checkConflicts(ctx context.Context, server Server) error {
	for _, m := range n.members() {
		if m.ID != server.ID && m.Address == server.Address {
			return fmt.Errorf("address %q belongs to member %q: remove that one first, as with \"volclaim cluster remove\"", m.Address, m.ID)
		}
		if m.ID == server.ID && m.Address != server.Address {
			if _, err := n.probe(ctx, m.Server, 0); err == nil {
				return fmt.Errorf("a member with that ID is running at %q", m.Address)
			}
		}
	}
	return nil
}

// addMember puts server in the configuration: as a non-voter if it is new, with the vote that it has if not.
func (n *Node) addMember(ctx context.Context, server Server) error {
	if m, _ := n.member(server.ID); m.Server == server {
		return nil
	}
	_, err := submit(ctx, n, func() raft.Future {
		return n.raft.AddNonvoter(raft.ServerID(server.ID), raft.ServerAddress(server.Address), 0, enqueueSlice)
	})
	return err
}

// publishAddress lets a leader that was reopened at another address, or at its first, be found there.
func (n *Node) publishAddress(ctx context.Context) error {
	if _, ok := n.member(n.ID()); !ok || n.Address() == "" {
		return nil
	}
	// Raft would refuse a duplicate for ever, and the term would never begin.
	if slices.ContainsFunc(n.members(), func(m Member) bool { return m.Address == n.Address() }) {
		return nil
	}
	return n.addMember(ctx, n.self())
}

// catchUp returns once server has applied what was committed less than an election timeout before.
func (n *Node) catchUp(ctx context.Context, server Server) error {
	for range catchUpRounds {
		began, target := time.Now(), n.raft.CommitIndex()
		for {
			if _, err := n.leadingTerm(ctx); err != nil {
				return err
			}
			s, err := n.probeHealthy(ctx, server, target)
			if err != nil {
				return err
			}
			if s.Applied {
				break
			}
			if _, ok := n.member(server.ID); !ok {
				return errors.New("it was removed while it caught up")
			}
			pause(ctx, 2*pollInterval)
		}
		if time.Since(began) < n.cfg.ElectionTimeout {
			break
		}
	}
	return nil
}

// isVoter reports whether this node's log has it as a voter, at its present address if it has one.
func (n *Node) isVoter() bool {
	m, _ := n.member(n.ID())
	return m.Voter && (m.Address == n.Address() || n.Address() == "")
}

// askToJoin asks the servers of Config.Join to admit this one. A member that has moved, or that
// stopped halfway through joining, also asks the members that it knows.
func (n *Node) askToJoin() {
	addresses := slices.Clone(n.cfg.Join)
	if _, ok := n.member(n.ID()); ok {
		for _, m := range n.members() {
			if m.ID != n.ID() {
				addresses = append(addresses, m.Address)
			}
		}
	}
	for i := 0; len(addresses) > 0 && !n.isVoter(); i++ {
		address := addresses[i%len(addresses)]
		ctx, cancel := context.WithTimeout(n.ctx, joinTimeout)
		_, err := n.client.call(ctx, address, opRelayJoin, encode(n.self()))
		cancel()
		if err == nil {
			break
		}
		err = fmt.Errorf("joining through %q: %w", address, err)
		n.joinFailure.Store(&err)
		n.log.lasting("join", "cannot join the cluster", "error", err)
		if !pause(n.ctx, n.cfg.ElectionTimeout/10<<min(i/len(addresses), 3)) {
			return
		}
	}
	n.joinFailure.Store(nil)
}

// WaitReady returns once this node is a voter of a cluster that has a leader,
// and its FSM has every entry that was acknowledged before the call.
func (n *Node) WaitReady(ctx context.Context) error {
	for {
		// A newcomer's log may show it the vote of an earlier member of its ID, until it has the rest.
		if n.isVoter() {
			if err := n.awaitCurrent(ctx); err != nil || n.isVoter() {
				return err
			}
		}
		if err := n.sleep(ctx, pollInterval); err != nil {
			if failure := n.joinFailure.Load(); failure != nil {
				return fmt.Errorf("server %q is not a voter: %w; %s", n.ID(), err, (*failure).Error())
			}
			return fmt.Errorf("server %q is not a voter: %w", n.ID(), err)
		}
	}
}
