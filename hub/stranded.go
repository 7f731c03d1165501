package hub

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
)

const (
	// strandedAfter is how long an agent must go on calling on a follower, under one leader,
	// to count as unable to reach that leader. Anything briefer can be an election.
	strandedAfter = 3 * link.MaxRedial

	// countPause bounds how often a follower compares those agents with the nodes on record.
	countPause = link.MaxRedial / 4
)

// stranded is what a follower knows of the agents that reach it, and not the leader. If they
// are the majority it asks to lead, or every node that fences itself would stop its workloads.
type stranded struct {
	mu     sync.Mutex
	epoch  uint64 // of the leader that they do not reach
	agents map[string]calls
	next   time.Time // of the next count
}

// calls says when an agent first and last called.
type calls struct{ first, last time.Time }

// note takes in an agent's call, and reports whether most nodes are now stranded.
func (s *stranded) note(snap *state.Snapshot, node string) (most bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if epoch := query.Epoch(snap); s.agents == nil || s.epoch != epoch {
		s.epoch, s.agents = epoch, map[string]calls{}
	}
	agent := s.agents[node]
	if now.Sub(agent.last) > strandedAfter {
		agent.first = now
	}
	agent.last = now
	s.agents[node] = agent
	if now.Before(s.next) {
		return false
	}
	s.next = now.Add(countPause)

	maps.DeleteFunc(s.agents, func(_ string, c calls) bool { return now.Sub(c.last) > strandedAfter })
	counts := func(c calls) bool { return c.last.Sub(c.first) >= strandedAfter }
	lead := 0 // of the stranded agents over the ready nodes that are not
	for _, agent := range s.agents {
		if counts(agent) {
			lead++
		}
	}
	for record := range query.AllLiveness(snap) {
		if record.Ready() && !counts(s.agents[record.ID]) {
			lead--
		}
	}
	if lead > 0 {
		s.agents = nil // so that it asks once
	}
	return lead > 0
}

// considerLeading is what a follower does with an agent that has failed to reach any other server.
func (h *Hub) considerLeading(ctx context.Context, engine *volclaim.Engine, hello *link.Hello) {
	snap, err := engine.Read(ctx, volclaim.ReadOptions{Local: true})
	if err != nil || checkCluster(snap, hello.Cluster) != nil || !h.stranded.note(snap, hello.Node) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, strandedAfter)
	defer cancel()
	// With no leader at all, or one that has only just begun, there is nobody to take over from.
	if present, err := engine.Read(ctx, volclaim.ReadOptions{}); err != nil || query.Epoch(present) != query.Epoch(snap) {
		return
	}
	if err := engine.RequestLeadership(ctx); err != nil {
		h.warnOfStranded.Do(func() {
			h.cfg.Logger.Warn("most agents reach this server and not the leader, and this server cannot take over", "error", err.Error())
		})
		return
	}
	h.cfg.Logger.Warn("most agents reach this server and not the leader, so this server has taken over")
}
