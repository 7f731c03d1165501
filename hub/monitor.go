package hub

import (
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// looksPerHeartbeat is how often the monitor looks at the nodes.
	looksPerHeartbeat = 4

	// clockMargin lets an agent's clock and watchdog run a twentieth slower than the leader's clock.
	clockMargin = 20
)

// monitor turns silence into node status, until the epoch is over. All its times
// are on the monotonic clock.
func (e *epoch) monitor() {
	log := e.hub.cfg.Logger
	ticker := time.NewTicker(e.hub.heartbeat() / looksPerHeartbeat)
	defer ticker.Stop()
	graceFrom, doubting := e.began, false
	for {
		select {
		case <-ticker.C:
		case <-e.ctx.Done():
			return
		}
		snap, err := e.snapshot()
		if err != nil {
			continue
		}
		e.dropOrphanedFindings(snap)
		e.showRefusals()
		e.tendSessions(snap)

		silences := e.silences(snap)
		quiet, expected := e.hub.countQuiet(silences)
		// If most are, the leader is likelier to be cut off than they are to be dead.
		doubtful := quiet > 1 && 2*quiet > expected
		if doubtful && !doubting {
			log.Warn("most nodes are silent at once, so the fault may be this server's: none is fenced", "silent", quiet, "nodes", expected)
		}
		if !doubtful && doubting {
			log.Info("most nodes are in touch again")
			graceFrom = time.Now()
		}
		doubting = doubtful

		var verdicts []structs.Command
		for _, s := range silences {
			if verdict := e.hub.judge(snap, s, doubting, time.Since(graceFrom)); verdict != nil {
				verdicts = append(verdicts, verdict)
			}
		}
		for len(verdicts) > 0 {
			n := command.Fitting(verdicts)
			e.pass(verdicts[:n])
			verdicts = verdicts[n:]
		}
	}
}

// silence is how long a node has not been heard from.
type silence struct {
	query.Liveness
	length time.Duration
}

func (e *epoch) silences(snap *state.Snapshot) (all []silence) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for record := range query.AllLiveness(snap) {
		all = append(all, silence{record, now.Sub(e.node(record.ID).heard)})
	}
	return all
}

// countQuiet counts the nodes that are not known to be away, and those of them that have missed several
// heartbeats. Nodes that went silent together have all done so before the first is due to be marked down.
func (h *Hub) countQuiet(silences []silence) (quiet, expected int) {
	for _, s := range silences {
		if s.Ready() || s.Silent {
			expected++
			if s.length > h.quietAfter() {
				quiet++
			}
		}
	}
	return quiet, expected
}

// judge returns what follows from a node's silence, or nil. doubting says that the fault
// may be this leader's, and trusted is how long ago that was last so, or it began to lead.
func (h *Hub) judge(snap *state.Snapshot, s silence, doubting bool, trusted time.Duration) structs.Command {
	away := min(s.length, trusted) > h.cfg.DownAfter
	_, inMaintenance := snap.Maintenance() // in which the records may be an old backup's
	leaseOver := s.SelfFenceTime != 0 && s.length > s.SelfFenceTime+s.SelfFenceTime/clockMargin
	switch {
	case doubting && s.Ready() && away && atLevel3(snap):
		return structs.SetNodeStatus{ID: s.ID, Down: true, Silent: true}
	case doubting:
		return nil
	case (s.Ready() || s.Silent) && away:
		return structs.SetNodeStatus{ID: s.ID, Down: true}
	case s.Status == structs.NodeDown && !s.Silent && leaseOver && !inMaintenance:
		// Only a node that is down is fenced: should it return, turning ready makes a fence that is still on its way stale.
		why := fmt.Sprintf("it fences itself within %v, and has had no lease for %v", s.SelfFenceTime, s.length.Round(time.Millisecond))
		return structs.FenceNode{ID: s.ID, Decision: structs.Decision{By: "self-fencing", Why: why, AsOf: snap.Index()}}
	}
	return nil
}

// tendSessions ends the sessions that are silent, and has those synced whose records have changed.
func (e *epoch) tendSessions(snap *state.Snapshot) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, n := range e.nodes {
		record, silent := query.LivenessOf(snap, id), time.Since(n.heard) > e.hub.cfg.DownAfter
		switch {
		case n.session != nil && silent:
			n.session.end(fmt.Errorf("the agent of node %q has been silent for %v", id, e.hub.cfg.DownAfter))
		case n.session != nil && n.session.fallenBehind(snap, record):
			n.session.askForSync()
		case n.session == nil && record.ID == "" && silent:
			delete(e.nodes, id)
		}
	}
}

// pass commits verdicts. If it fails, the next check comes to them again, or to better ones.
func (e *epoch) pass(verdicts []structs.Command) {
	// A deposed leader hears from nobody, and its writes would be forwarded to the one who does.
	err := e.verify(e.ctx)
	if err == nil {
		err = e.apply(e.ctx, verdicts...)
	}
	if err != nil {
		e.hub.cfg.Logger.Debug("silent nodes are left as they are for now", "error", err.Error())
		return
	}
	for _, verdict := range verdicts {
		e.hub.cfg.Logger.Warn("a node is silent", "action", verdict.String())
	}
}

// dropOrphanedFindings removes what deleted nodes have reported. If that fails, the next look finds them again.
func (e *epoch) dropOrphanedFindings(snap *state.Snapshot) {
	kinds := []structs.FindingKind{structs.FindingRefusedPlugin, structs.FindingExpiringCertificate, structs.FindingUnknownMount}
	if !atLevel3(snap) {
		kinds = append(kinds, structs.FindingUnadoptedMount) // from then on, those are the store's
	}
	_ = e.applyEach(e.ctx, query.DropOrphanedFindings(snap, kinds))
}
