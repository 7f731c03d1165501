package volclaim_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// hostGap is how many of its own entries the host puts between two of ours.
const hostGap = 9

// host is a log with one FSM, and a guest on it.
type host struct {
	*volclaim.Guest
	shorthands
	machine *fsm.FSM
	observe func(context.Context) // if set, called first by every proposal and barrier

	mu      sync.Mutex
	index   uint64
	log     [][]byte // all that was applied
	held    [][]byte // committed, and not applied before the next proposal or barrier
	failure error    // of every proposal and barrier
}

func newHost(site *site, barrier bool) *host {
	h := &host{machine: fsm.New()}
	cfg := volclaim.GuestConfig{Config: site.config(), FSM: h.machine, Propose: h.propose}
	if barrier {
		cfg.Barrier = func(ctx context.Context) error { return errorOf(h.propose(ctx, nil)) }
	}
	var err error
	h.Guest, err = volclaim.NewGuest(cfg)
	require.NoError(site.t, err)
	site.t.Cleanup(func() { require.NoError(site.t, h.Close()) })
	h.shorthands = shorthands{h.Engine, site.t}
	return h
}

func (h *host) propose(ctx context.Context, entry []byte) (outcomes []state.Outcome, err error) {
	if h.observe != nil {
		h.observe(ctx)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure != nil {
		return nil, h.failure
	}
	for _, entry := range append(h.held, entry) {
		if entry != nil {
			h.index, h.log = h.index+hostGap+1, append(h.log, entry)
			outcomes, err = h.machine.ApplyAt(h.index, entry)
		}
	}
	h.held = nil
	return outcomes, err
}

func (h *host) fail(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failure = err
}

// commitElsewhere stands for a write through a leader that this server has not heard of.
func (h *host) commitElsewhere(command structs.Command) {
	entry, err := fsm.Encode(h.read(local).Time(), command)
	require.NoError(h.t, err)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held = append(h.held, entry)
}

// lead calls Lead, and returns once the guest has given notice that it leads.
func (h *host) lead() (end context.CancelFunc, done <-chan error) {
	ctx, end := context.WithCancel(h.t.Context())
	done = background(func() error { return h.Lead(ctx) })
	require.NoError(h.t, errorOf(h.WaitLeading(bounded(h.t))))
	return end, done
}

func withAndWithoutBarrier(t *testing.T, test func(t *testing.T, site *site, h *host)) {
	for name, barrier := range map[string]bool{"with a barrier": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			site := newSite(t)
			test(t, site, newHost(site, barrier))
		})
	}
}

func TestGuestNeedsAnFSMAndALog(t *testing.T) {
	require.ErrorContains(t, errorOf(volclaim.NewGuest(volclaim.GuestConfig{FSM: fsm.New()})), "a way to propose")
	require.ErrorContains(t, errorOf(volclaim.NewGuest(volclaim.GuestConfig{Propose: new(host).propose})), "an FSM")
}

func TestGuestCallsStorageOnlyWhileItLeads(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, site *site, h *host) {
		end, done := h.lead()
		h.apply(append(world(), place("a1", "n1"))...)
		h.mounted("a1")
		end()
		require.NoError(t, receive(t, done))

		site.storage.ResetCalls()
		h.apply(structs.DeleteAllocation{ID: "a1"})
		require.ErrorIs(t, h.WaitFree(briefly(t), volclaim.FreeQuery{Volume: db}), context.DeadlineExceeded)
		require.Zero(t, site.storage.Calls(storagesim.Tally{}))

		h.lead()
		h.awaitFree()
		require.Empty(t, site.storage.Attached(disk))
	})
}

func TestGuestNeverAnswersFromAStaleState(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		h.lead()
		h.apply(world()...)

		h.commitElsewhere(volume("read"))
		require.False(t, has(h.read(local), "read"))
		require.True(t, has(h.read(), "read"))

		h.commitElsewhere(volume("refused"))
		h.apply(structs.Pause{ID: "refused"})

		h.commitElsewhere(structs.Pause(db))
		h.apply(structs.Resume(db))
		view, _ := h.read().Volume(db)
		require.Equal(t, structs.VolumeActive, view.Status, "the write was taken for one with nothing to do")
	})
}

func TestBarrierSavesEntries(t *testing.T) {
	for barrier, want := range map[bool]uint64{true: 0, false: 3} {
		h := newHost(newSite(t), barrier)
		h.lead()
		before := h.apply(world()...)
		h.read()
		require.ErrorIs(t, errorOf(h.try(structs.Pause{ID: "missing"})), structs.ReasonVolumeNotFound)
		h.apply(structs.Resume(db))
		require.Equal(t, want, (h.read(local).Index()-before)/(hostGap+1), "entries for a read, a refusal and a no-op")
	}
}

func TestAPanicInProposeIsAnUnknownOutcome(t *testing.T) {
	site := newSite(t)
	h := newHost(site, true)
	h.observe = func(context.Context) { panic("the host's bug") }
	_, err := h.Apply(t.Context(), world()...)
	require.ErrorIs(t, err, volclaim.ErrUnknownOutcome)
	require.ErrorContains(t, err, "the host's bug")
	require.Contains(t, site.logs.String(), "guest_test.go", "the stack is logged")

	h.observe = nil
	h.apply(world()...)
}

func TestProposeSeesNothingOfItsCallersContext(t *testing.T) {
	type key struct{}
	h := newHost(newSite(t), true)
	seen := make(chan context.Context, 1)
	h.observe = func(ctx context.Context) { seen <- ctx }
	require.NoError(t, errorOf(h.Apply(context.WithValue(bounded(t), key{}, "a credential"), world()...)))

	ctx := receive(t, seen)
	_, hasDeadline := ctx.Deadline()
	require.Nil(t, ctx.Value(key{}))
	require.False(t, hasDeadline)
}

func TestSyncAsOfTheHostsOwnEntry(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		h.lead()
		asOf := h.apply(world()...) + hostGap
		h.apply(structs.Sync{AsOf: asOf, Nodes: []structs.Node{{ID: "n2"}}})
		_, ok := h.read().Node("n1")
		require.False(t, ok)
		require.ErrorIs(t, errorOf(h.try(structs.Sync{AsOf: asOf + 1000})), structs.ReasonInvalid)
	})
}

func TestGuestSortsTheHostsErrors(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, _ *site, h *host) {
		for _, c := range []struct {
			failure          error
			unknown, deposed bool
		}{
			{raft.ErrNotLeader, false, true},
			{raft.ErrLeadershipTransferInProgress, false, true},
			{fmt.Errorf("rpc: %w", volclaim.ErrNotLeader), false, true},
			{raft.ErrLeadershipLost, true, true},
			{raft.ErrRaftShutdown, true, false},
			{errors.New("the connection broke"), true, false},
			{volclaim.ErrUnknownOutcome, true, false},
			{volclaim.ErrClosed, true, false},
		} {
			h.fail(c.failure)
			_, err := h.Apply(t.Context(), volume("db"))
			require.ErrorContains(t, err, c.failure.Error())
			require.Equal(t, c.unknown, errors.Is(err, volclaim.ErrUnknownOutcome), "%v", err)
			require.Equal(t, !c.unknown, errors.Is(err, volclaim.ErrNotLeader), "%v", err)
			require.NotErrorIs(t, err, volclaim.ErrClosed)

			_, err = h.Read(t.Context(), volclaim.ReadOptions{})
			require.ErrorContains(t, err, c.failure.Error())
			require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, "a read has no outcome")
			require.Equal(t, c.deposed, errors.Is(err, volclaim.ErrNotLeader), "%v", err)
		}

		// As from a host that tried one leader, and then another.
		h.fail(errors.Join(volclaim.ErrUnknownOutcome, volclaim.ErrNotLeader))
		_, err := h.Apply(t.Context(), volume("db"))
		require.ErrorIs(t, err, volclaim.ErrUnknownOutcome)
		require.NotErrorIs(t, err, volclaim.ErrNotLeader)
	})
}

func TestLeadOutlastsAFailingLogAndARestore(t *testing.T) {
	site := newSite(t)
	h := newHost(site, true)
	h.apply(append(world(), place("a1", "n1"))...)
	h.fail(raft.ErrEnqueueTimeout)
	require.NoError(t, h.Lead(briefly(t)))

	done := background(func() error { return h.Lead(t.Context()) })
	h.fail(nil)
	h.mounted("a1")
	require.NoError(t, h.Lead(briefly(t)), "a second call waits its turn, but not beyond its context")

	h.mu.Lock()
	h.machine.Install(h.read(local))
	h.mu.Unlock()
	h.apply(volume("logs"), structs.Claim{Allocation: "a1", Volume: structs.VolumeRequest{ID: "logs"}})
	require.Len(t, h.mounted("a1"), 2)
	require.Empty(t, done)
}

func TestGuestCloseLeavesNothingBehind(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, site *site, h *host) {
		before := goleak.IgnoreCurrent()
		_, done := h.lead()
		requireStopEndsCalls(site, h.shorthands, func() { require.NoError(t, h.Close()) }, volclaim.ErrClosed)
		require.ErrorIs(t, receive(t, done), volclaim.ErrClosed)
		require.ErrorIs(t, h.Lead(t.Context()), volclaim.ErrClosed)
		require.NoError(t, errorOf(h.machine.Snapshot()), "the FSM is the host's")
		goleak.VerifyNone(t, before)
	})
}

func TestGuestIsToldOfAHalt(t *testing.T) {
	withAndWithoutBarrier(t, func(t *testing.T, site *site, h *host) {
		_, done := h.lead()
		requireStopEndsCalls(site, h.shorthands, func() {
			require.ErrorIs(t, errorOf(h.propose(t.Context(), []byte("not an entry"))), state.ErrHalted)
		}, state.ErrHalted)
		require.ErrorIs(t, receive(t, done), state.ErrHalted)
	})
}

func TestAClaimFromBeforeTheFirstLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(newSite(t), true)
		h.apply(append(world(), structs.SetPolicy{SettleTime: time.Hour}, place("a1", "n1"))...)
		time.Sleep(time.Minute)
		view, _ := h.read().Volume(db)
		require.Contains(t, view.WriteClaims[0].Blocker.Remedy, "Guest.Lead")

		h.lead()
		h.mounted("a1")
		h.apply(structs.DeleteAllocation{ID: "a1"})
		h.awaitFree() // long before the settle time
	})
}
