package raftnode

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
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
}

func (n *Node) serveStatus(_ context.Context, index uint64) (status, error) {
	s := status{ID: n.ID(), Term: n.raft.CurrentTerm(), Applied: n.hasApplied(index)}
	if err := n.Err(); err != nil {
		s.Failure = err.Error()
	}
	return s, nil
}

// probe asks server for its status.
func (n *Node) probe(ctx context.Context, server Server, index uint64) (status, error) {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	var s status
	response, err := n.client.call(ctx, server.Address, opStatus, encode(index))
	if err == nil {
		err = json.Unmarshal(response, &s)
	}
	if err != nil {
		// As text: the call that probes has not met the same fate, and is not to be retried for it.
		return s, fmt.Errorf("server %q does not answer: %s", server.ID, err.Error())
	}
	if s.ID != server.ID {
		return s, fmt.Errorf("the server at %q is %q, not %q", server.Address, s.ID, server.ID)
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
		slots := n.probeSlots.of(voter.ID)
		n.spawn(func() {
			select {
			case slots <- struct{}{}:
				// A late answer is still awaited, since to abandon it would cost the connection.
				s, err := n.probe(t.ctx, voter, 0)
				<-slots
				answers <- err == nil && ok(s)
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

// probeSlots has a semaphore for each server.
type probeSlots struct {
	mu    sync.Mutex
	slots map[string]chan struct{}
}

func (p *probeSlots) of(id string) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.slots == nil {
		p.slots = map[string]chan struct{}{}
	}
	if p.slots[id] == nil {
		p.slots[id] = make(chan struct{}, maxProbes)
	}
	return p.slots[id]
}
