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
		c := e.checkNodes(snap, graceFrom)
		if c.doubtful() && !doubting {
			log.Warn("most nodes are silent at once, so the fault may be this server's: none is marked down or fenced",
				"silent", c.quiet, "ready", c.ready)
		}
		if !c.doubtful() && doubting {
			log.Info("most nodes are in touch again")
			graceFrom, c.verdicts = time.Now(), nil
		}
		doubting = c.doubtful()
		if doubting {
			continue
		}
		for rest := c.verdicts; len(rest) > 0; {
			n := command.Fitting(rest)
			e.pass(rest[:n])
			rest = rest[n:]
		}
	}
}

// nodeCheck is one look at all nodes.
type nodeCheck struct {
	// quiet counts those of the ready nodes that have missed several heartbeats.
	// Nodes that went silent together have all done so before the first is due to be marked down.
	ready, quiet int

	verdicts []structs.Command
}

// doubtful reports whether the leader is likelier to be cut off than the nodes are to be dead.
func (c nodeCheck) doubtful() bool { return c.quiet > 1 && 2*c.quiet > c.ready }

func (e *epoch) checkNodes(snap *state.Snapshot, graceFrom time.Time) nodeCheck {
	e.mu.Lock()
	defer e.mu.Unlock()
	var c nodeCheck
	now := time.Now()
	_, inMaintenance := snap.Maintenance()
	for record := range query.AllLiveness(snap) {
		id := record.ID
		silence := now.Sub(e.node(id).heard)
		if record.Ready() {
			c.ready++
			if silence > e.hub.quietAfter() {
				c.quiet++
			}
			if min(silence, now.Sub(graceFrom)) > e.hub.cfg.DownAfter {
				c.verdicts = append(c.verdicts, structs.SetNodeStatus{ID: id, Down: true})
			}
		}
		// Only a node that is down is fenced: should it return, turning ready makes a
		// fence that is still on its way stale. In maintenance the records may be an old backup's.
		wait := record.SelfFenceTime + record.SelfFenceTime/clockMargin
		if record.Status == structs.NodeDown && record.SelfFenceTime != 0 && silence > wait && !inMaintenance {
			why := fmt.Sprintf("it fences itself within %v, and has had no lease for %v", record.SelfFenceTime, silence.Round(time.Millisecond))
			c.verdicts = append(c.verdicts, structs.FenceNode{ID: id, Decision: structs.Decision{By: "self-fencing", Why: why, AsOf: snap.Index()}})
		}
	}

	for id, n := range e.nodes {
		record := query.LivenessOf(snap, id)
		switch {
		case n.session != nil && now.Sub(n.heard) > e.hub.cfg.DownAfter:
			n.session.end(fmt.Errorf("the agent of node %q has been silent for %v", id, e.hub.cfg.DownAfter))
		case n.session != nil && n.session.fallenBehind(snap, record):
			n.session.askForSync()
		case n.session == nil && record.ID == "" && now.Sub(n.heard) > e.hub.cfg.DownAfter:
			delete(e.nodes, id)
		}
	}
	return c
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
	kind := structs.FindingRefusedPlugin
	if !atLevel3(snap) {
		kind = structs.FindingUnadoptedMount // from then on, those are the store's
	}
	_ = e.applyEach(e.ctx, query.DropOrphanedFindings(snap, kind))
}
