package volclaim_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/core/work"
)

func (e shorthands) leading() *volclaim.Leadership {
	e.t.Helper()
	leadership, err := e.engine.WaitLeading(bounded(e.t))
	require.NoError(e.t, err)
	return leadership
}

func TestServersGiveNoticeOfLeadership(t *testing.T) {
	a, b, _ := newSite(t).trio(steady)
	first := a.leading()
	require.NoError(t, first.Verify(bounded(t)))
	require.ErrorIs(t, errorOf(b.WaitLeading(briefly(t))), context.DeadlineExceeded)

	notice := background(func() error { return errorOf(b.WaitLeading(t.Context())) })
	require.NoError(t, a.TransferLeadership(bounded(t), "s2"))
	require.NoError(t, receive(t, notice))
	receive(t, first.Context().Done())
	require.ErrorIs(t, first.Verify(bounded(t)), volclaim.ErrNotLeader)

	second := b.leading()
	require.NoError(t, b.Close())
	require.Error(t, second.Context().Err())
	require.ErrorIs(t, errorOf(b.WaitLeading(t.Context())), volclaim.ErrClosed)
}

func TestALeaderThatIsCutOffIsNotVerified(t *testing.T) {
	site := newSite(t)
	old, _, _ := site.trio(steady)
	leadership := old.leading()
	site.isolate(old)
	require.Error(t, leadership.Verify(briefly(t)))
}

func TestGuestGivesNoticeOfLeadership(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		require.ErrorIs(t, errorOf(h.WaitLeading(briefly(t))), context.DeadlineExceeded)
		end, _ := h.lead()
		first := h.leading()
		require.NoError(t, first.Verify(t.Context()))

		h.commitElsewhere(work.Lead{Epoch: 2}) // the host has not heard that it was deposed
		require.ErrorIs(t, first.Verify(t.Context()), volclaim.ErrNotLeader)
		receive(t, first.Context().Done())

		second := h.leading() // since the host still says so
		require.NoError(t, second.Verify(t.Context()))
		end()
		receive(t, second.Context().Done())
	})
}
