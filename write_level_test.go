package volclaim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

var (
	drain     = structs.DrainNode{ID: "n1", Draining: true}
	toLevel2  = structs.RaiseFormat{Level: 2}
	bothNodes = structs.Sync{AsOf: 1, Nodes: []structs.Node{{ID: "n1"}, {ID: "n2"}}}

	tooNew = [][]structs.Command{
		{drain},
		{bothNodes, drain}, // a sync is never judged before it is proposed
		{structs.UpsertPlugin{ID: "ebs", Features: structs.PluginFeatures{Create: true}}},
		{drain, toLevel2},
	}
)

// requireOnlyLevel1 reads the host's log as a server of the first release would.
func (h *host) requireOnlyLevel1() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, entry := range h.log {
		batches, err := fsm.Decode(0, entry)
		require.NoError(h.t, err)
		for _, batch := range batches {
			require.Nil(h.t, command.CheckLevel(format.Level1, batch.Commands))
		}
	}
}

// hasRunAtLevel1 gives the host the log of a cluster that the first release has led.
func (h *host) hasRunAtLevel1() {
	h.commitElsewhere(work.Lead{Epoch: 1})
	h.apply(world()...)
}

func TestAGuestKeepsNewerCommandsOutOfTheLog(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		h.hasRunAtLevel1()
		for _, commands := range tooNew {
			require.ErrorIs(t, errorOf(h.try(commands...)), structs.ReasonFormatLevel, "%v", commands)
		}
		h.requireOnlyLevel1()

		h.apply(toLevel2, drain)
		node, _ := h.read().Node("n1")
		require.True(t, node.Draining)
	})
}

func TestAStaleViewOfTheLevelRefusesNothing(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		h.hasRunAtLevel1()
		h.commitElsewhere(toLevel2)
		require.Equal(t, 1, h.read(local).FormatLevel())
		h.apply(drain)
	})
}

func TestAGuestThatCannotLearnTheLevelProposesNothing(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		h.hasRunAtLevel1()
		h.fail(volclaim.ErrUnknownOutcome)
		_, err := h.Apply(t.Context(), drain)
		require.Error(t, err)
		require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome)
	})
}
