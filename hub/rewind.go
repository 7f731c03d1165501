package hub

import (
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// This file is for a state that has gone back in time with no restore, which only the agents can tell.

func positionOf(snap *state.Snapshot) link.Position {
	return link.Position{
		Index: snap.Index(), EpochIndex: query.Epoch(snap), Serial: query.Serial(snap),
		RestoreIndex: query.RestoredIndex(snap), LostIndex: query.LostIndex(snap),
	}
}

// distrustRecords enters maintenance for a state that has gone back in time with no restore,
// as when a server starts on an old copy of its directory.
func (s *session) distrustRecords(snap *state.Snapshot) error {
	node := s.hello.Node
	decision := structs.Decision{
		By: "hub", AsOf: snap.Index(),
		Why: fmt.Sprintf("the state has gone back in time: the agent of node %q has seen a later one, at index %d", node, s.hello.Seen.Index),
	}
	s.epoch.hub.cfg.Logger.Error("the state has gone back in time, so no storage is called until an operator ends the maintenance",
		"node", node, "index", snap.Index(), "seen_index", s.hello.Seen.Index)
	if !atLevel3(snap) {
		return s.epoch.applyIfNews(s.ctx, structs.StartMaintenance{Decision: decision})
	}
	return s.epoch.apply(s.ctx, work.Rewound{Decision: decision, Nodes: []string{node}})
}

// noteLostIndexes records how far an agent has seen another history of the log come. A volume is used only
// through an agent, so every decision that a later use has overtaken there is older than what some agent has seen.
func (s *session) noteLostIndexes(snap *state.Snapshot) error {
	reached := max(s.hello.Seen.Index, s.hello.Seen.LostIndex)
	if !atLevel3(snap) || reached <= max(query.RestoredIndex(snap), query.LostIndex(snap)) {
		return nil
	}
	return s.epoch.apply(s.ctx, work.SkipIndexes{Through: reached})
}

// skipLostIndexes takes the log past the indexes of a lost history, an entry at a time, so
// that an idle cluster comes to accept decisions again. It returns when the epoch is over.
func (e *epoch) skipLostIndexes() {
	for {
		snap, err := e.snapshot()
		behind := err == nil && snap.Index() < query.LostIndex(snap) && !query.TooFarBehind(snap)
		if behind && e.apply(e.ctx, work.SkipIndexes{Through: query.LostIndex(snap)}) == nil {
			continue
		}
		select {
		case <-time.After(e.hub.heartbeat()):
		case <-e.ctx.Done():
			return
		}
	}
}
