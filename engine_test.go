package volclaim_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/structs"
)

func everyCall(ctx context.Context, e *volclaim.Engine) map[string]func() error {
	calls := waits(ctx, e)
	calls["Apply"] = func() error { return errorOf(e.Apply(ctx, volume("logs"))) }
	calls["AllEvents"] = func() error { return errorOf(e.AllEvents(ctx, volclaim.EventQuery{})) }
	calls["History"] = func() error { return errorOf(e.History(ctx, db)) }
	calls["WaitLeading"] = func() error { return errorOf(e.WaitLeading(ctx)) }
	calls["Lead"] = func() error { return (&volclaim.Guest{Engine: e}).Lead(ctx) }
	return calls
}

func TestNilAndZeroGiveErrors(t *testing.T) {
	for _, e := range []*volclaim.Engine{nil, {}} {
		for name, call := range everyCall(t.Context(), e) {
			require.ErrorContains(t, call(), "not made by Open or NewGuest", name)
		}
		require.NoError(t, (&volclaim.Guest{Engine: e}).Close())
	}
	require.Error(t, (*volclaim.Guest)(nil).Lead(t.Context()))
	for _, l := range []*volclaim.Leadership{nil, {}} {
		require.ErrorIs(t, l.Verify(t.Context()), volclaim.ErrNotLeader)
		require.Error(t, l.Context().Err())
	}

	h := newHost(newSite(t), true)
	var none context.Context
	for name, call := range everyCall(none, h.Engine) {
		require.ErrorContains(t, call(), "the context is nil", name)
	}
	require.ErrorIs(t, errorOf(h.Wait(t.Context(), nil)), structs.ReasonInvalid)
}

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
