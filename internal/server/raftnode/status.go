package raftnode

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"
)

// maxProbes bounds the questions in flight to one server, so that a silent one does not gather connections.
const maxProbes = 16

// status is what a server says of itself.
type status struct {
	ID   string
	Term uint64
	// Applied says whether its FSM has reached the index that was asked about.
	Applied bool
	// Failure is why it has halted, if it has.
	Failure string
	// Level is the highest format level that it understands.
	Level int
	// Empty says that its directory belongs to no cluster. It is then not the member that had its ID.
	Empty bool
}

func (n *Node) serveStatus(_ context.Context, index uint64) (status, error) {
	s := status{ID: n.ID(), Term: n.raft.CurrentTerm(), Applied: n.hasApplied(index), Level: n.cfg.Level, Empty: n.store.identity.isEmpty()}
	if err := n.Err(); err != nil {
		s.Failure = err.Error()
	}
	return s, nil
}

// probe asks server for its status, which is zero after an error.
func (n *Node) probe(ctx context.Context, server Server, index uint64) (status, error) {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	inFlight := n.probeSlots.of(server.ID, maxProbes)
	select {
	case inFlight <- struct{}{}:
		defer func() { <-inFlight }()
	case <-ctx.Done():
		return status{}, fmt.Errorf("server %q does not answer", server.ID)
	}
	return n.askStatus(ctx, server, index)
}

// askStatus is probe for a caller that has taken one of the server's probeSlots.
func (n *Node) askStatus(ctx context.Context, server Server, index uint64) (status, error) {
	s := status{Level: 1} // The first release does not say.
	response, err := n.client.call(ctx, server.Address, opStatus, encode(index))
	if err == nil {
		err = json.Unmarshal(response, &s)
	}
	if err != nil {
		// As text: the call that probes has not met the same fate, and is not to be retried for it.
		return status{}, fmt.Errorf("server %q does not answer: %s", server.ID, err.Error())
	}
	if s.ID != server.ID {
		return status{}, fmt.Errorf("the server at %q is %q, not %q", server.Address, s.ID, server.ID)
	}
	return s, nil
}

// probeHealthy is probe, for which a halted server is an error too.
func (n *Node) probeHealthy(ctx context.Context, server Server, index uint64) (status, error) {
	s, err := n.probe(ctx, server, index)
	if err == nil && s.Failure != "" {
		err = fmt.Errorf("server %q has halted: %q", server.ID, s.Failure)
	}
	return s, err
}

// quorumAgrees reports whether a majority of voters answers with a status that is ok. This server counts without being asked.
func (n *Node) quorumAgrees(ctx context.Context, t *term, voters []Server, ok func(status) bool) bool {
	answers, decided := make(chan bool, len(voters)), make(chan struct{})
	defer close(decided)
	for _, voter := range voters {
		if voter.ID == n.ID() {
			answers <- true
			continue
		}
		inFlight := n.probeSlots.of(voter.ID, maxProbes)
		n.spawn(func() {
			select {
			case inFlight <- struct{}{}:
				// A late answer is still awaited, since to abandon it would cost the connection.
				ctx, cancel := context.WithTimeout(t.ctx, ioTimeout)
				defer cancel()
				s, err := n.askStatus(ctx, voter, 0)
				<-inFlight
				answers <- err == nil && !s.Empty && ok(s)
			case <-decided:
			}
		})
	}
	needed := len(voters)/2 + 1
	for open := len(voters); needed > 0 && open >= needed; open-- {
		select {
		case yes := <-answers:
			if yes {
				needed--
			}
		case <-ctx.Done():
			return false
		case <-t.ctx.Done():
			return false
		}
	}
	return needed == 0
}

// inspect asks all members for their status at once, and fills in their Level and Problem.
func (n *Node) inspect(ctx context.Context, members []Member) {
	patience := 2 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2) // A silent member must not use up the caller's time.
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var probes sync.WaitGroup
	for i := range members {
		m := &members[i]
		if m.ID == n.ID() {
			m.Level = n.cfg.Level
			continue
		}
		probes.Go(func() {
			s, err := n.probeHealthy(ctx, m.Server, 0)
			m.Level = s.Level
			if err != nil {
				m.Problem = err.Error()
			} else if s.Empty && m.Voter {
				m.Problem = fmt.Sprintf("server %q has lost its directory, and has no vote until it has joined again", m.ID)
			}
		})
	}
	probes.Wait()
}

// slots has a semaphore for each key.
type slots[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]chan struct{}
}

func (s *slots[K]) of(key K, limit int) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey == nil {
		s.byKey = map[K]chan struct{}{}
	}
	if s.byKey[key] == nil {
		s.byKey[key] = make(chan struct{}, limit)
	}
	return s.byKey[key]
}
