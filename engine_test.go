package volclaim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/structs"
)

func TestEntriesAndReadsTakeTheWallClock(t *testing.T) {
	then := time.Date(2031, time.May, 1, 0, 0, 0, 0, time.UTC)
	s := newSite(t).open(func(cfg *volclaim.ServerConfig) {
		seam.Set(&cfg.Config, seam.Hooks{Now: func() time.Time { return then }})
	})
	s.apply(append(world(), place("a1", "n1"))...)
	s.mounted("a1")
	require.Equal(t, then, s.read().Time())
	events, err := s.History(t.Context(), db)
	require.NoError(t, err)
	require.Len(t, events, 2)
	require.Equal(t, []time.Time{then, then}, []time.Time{events[0].At, events[1].At}, "the host's entry and the watcher's")
}

func TestEventsStopAtTheLimit(t *testing.T) {
	h := newHost(newSite(t), true)
	h.apply(append(world(), volume("logs"), volume("tmp"))...)
	claim := func(id string) structs.Command {
		return structs.Claim{Allocation: "a1", Volume: structs.VolumeRequest{ID: id}}
	}
	first := h.apply(place("a1", "n1"), claim("logs"))
	h.apply(claim("tmp"))

	for query, want := range map[volclaim.EventQuery]int{{}: 3, {Limit: 1}: 2, {Limit: 2}: 2, {Limit: 3}: 3, {After: first, Limit: 1}: 1} {
		events, err := h.Events(t.Context(), query)
		require.NoError(t, err)
		require.Len(t, events, want, "%+v", query)
	}
	require.ErrorIs(t, errorOf(h.Events(t.Context(), volclaim.EventQuery{Limit: -1})), structs.ReasonInvalid)
}
