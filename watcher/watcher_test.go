package watcher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// host runs a watcher as a real one does, with Run. It is meant for a synctest bubble.
type host struct {
	t       *testing.T
	machine *fsm.FSM
	ended   chan error

	mu    sync.Mutex
	log   bytes.Buffer
	calls []time.Time
}

// driver answers every call with one function.
type driver func(context.Context, structs.Call, structs.Attachment) error

func (d driver) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return structs.AttachResult{}, d(ctx, structs.CallAttach, r.Attachment)
}

func (d driver) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return d(ctx, structs.CallDetach, r.Attachment)
}

func (d driver) Stage(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, structs.CallStage, r.Attachment)
}

func (d driver) Mount(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, structs.CallMount, r.Attachment)
}

func (d driver) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, structs.CallUnmount, r.Attachment)
}

func (d driver) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, structs.CallUnstage, r.Attachment)
}

func healthy(context.Context, structs.Call, structs.Attachment) error { return nil }

func newHost(t *testing.T) *host { return &host{t: t, machine: fsm.New()} }

func (h *host) lead(d driver) {
	counted := driver(func(ctx context.Context, call structs.Call, a structs.Attachment) error {
		h.mu.Lock()
		h.calls = append(h.calls, time.Now())
		h.mu.Unlock()
		return d(ctx, call, a)
	})
	w, err := Start(h.t.Context(), Config{
		Store: h.machine.Store(), ControllerDriver: counted, NodeDriver: counted, Random: rand.NewPCG(h.snapshot().Index(), 1),
		Logger:  slog.New(slog.NewTextHandler(&h.log, nil)),
		Propose: func(_ context.Context, c structs.Command) (structs.Result, error) { return h.commit(c), nil },
	})
	require.NoError(h.t, err)
	ended := make(chan error, 1)
	h.ended = ended
	go func() { ended <- w.Run() }()
}

func (h *host) snapshot() *state.Snapshot {
	snap, err := h.machine.Store().Snapshot()
	assert.NoError(h.t, err)
	return snap.At(time.Now())
}

func (h *host) commit(commands ...structs.Command) structs.Result {
	h.mu.Lock()
	defer h.mu.Unlock()
	entry, err := fsm.Encode(time.Now(), commands...)
	assert.NoError(h.t, err)
	outcomes, err := h.machine.ApplyAt(h.snapshot().Index()+1, entry)
	assert.NoError(h.t, errors.Join(err, outcomes[0].Err()))
	return outcomes[0].Result
}

// place claims a volume for the allocation "volume@node", and adds what that needs.
func (h *host) place(plugin, volume, node string, flags ...string) {
	h.commit(
		structs.UpsertPlugin{ID: plugin, Attach: true},
		structs.UpsertController{Plugin: plugin, ID: "c", Healthy: true},
		structs.UpsertNode{ID: node},
		structs.UpsertNodePlugin{Plugin: plugin, Node: node, ExternalNodeID: node, Healthy: true},
		structs.Register{
			ID: volume, Plugin: plugin, ExternalID: volume, MountFlags: flags,
			Capabilities: []structs.Capability{{Mode: structs.MultiNodeMultiWriter}},
		},
		structs.Plan{Place: []structs.Placement{{
			Allocation: structs.Allocation{ID: volume + "@" + node, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
		}}},
	)
}

func (h *host) claim(allocation string) structs.ClaimView {
	page, err := h.snapshot().Claims(state.ClaimQuery{Allocation: allocation})
	require.NoError(h.t, err)
	if len(page.Items) == 0 {
		return structs.ClaimView{State: structs.ClaimGone}
	}
	return page.Items[0]
}

// pass moves the bubble's clock on, and lets all that is due happen.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func bubble(t *testing.T, test func(*testing.T, *host)) {
	synctest.Test(t, func(t *testing.T) { test(t, newHost(t)) })
}

func TestBackoffDoublesForEverWithOneEntryAndOneLogLineAnAttempt(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, structs.Call, structs.Attachment) error { return errors.New("boom") })
		first := h.snapshot().Index()
		h.place("p", "v", "n")
		pass(12 * time.Hour)

		require.Greater(t, len(h.calls), 100, "past any overflow of the doubling")
		for i := 1; i < len(h.calls); i++ {
			want := min(math.Pow(2, float64(i-1)), 300)
			assert.InDelta(t, want, h.calls[i].Sub(h.calls[i-1]).Seconds(), want/5)
		}
		assert.Equal(t, uint64(len(h.calls)), h.snapshot().Index()-first-1)
		assert.Equal(t, len(h.calls), strings.Count(h.log.String(), "\n"))
	})
}

func TestPermanentErrorsAreRetriedAtTheSlowestPace(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, structs.Call, structs.Attachment) error { return structs.ErrPermanent })
		h.place("p", "v", "n")
		pass(7 * time.Minute)
		assert.Len(t, h.calls, 2)
	})
}

func TestRetriesKeepToAnOverallRate(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, structs.Call, structs.Attachment) error { return errors.New("boom") })
		for i := range 600 {
			h.place("p", fmt.Sprint("v", i), fmt.Sprint("n", i%50))
		}
		pass(3 * time.Second)
		assert.InDelta(t, retryBurst+220, len(h.calls)-600, 20, "the burst, and 100 a second from the first retry on")
	})
}

func TestLimitsOnCallsInFlight(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		var mu sync.Mutex
		now, most := map[string]int{}, map[string]int{}
		count := func(delta int, call structs.Call, a structs.Attachment) {
			mu.Lock()
			defer mu.Unlock()
			for name, key := range map[string]string{
				"all": "", string(call) + " per disk": a.ExternalID, string(call) + " per machine": a.ExternalNodeID,
			} {
				now[name+key] += delta
				most[name] = max(most[name], now[name+key])
			}
		}
		h.lead(func(_ context.Context, call structs.Call, a structs.Attachment) error {
			count(+1, call, a)
			defer count(-1, call, a)
			<-time.After(map[structs.Call]time.Duration{structs.CallAttach: time.Second, structs.CallMount: time.Minute}[call])
			return nil
		})
		for i := range 30 * 3 {
			h.place("p", fmt.Sprint("v", i/3), fmt.Sprint("n", i%3))
		}
		pass(time.Hour)
		assert.Equal(t, 90, tables.Of(h.snapshot()).Counts.Mounted)
		assert.Equal(t, 1, most["attach per disk"])
		assert.Equal(t, 1, most["attach per machine"])
		assert.Equal(t, callsPerNode, most["mount per machine"])
		assert.Greater(t, most["all"], 3*callsPerNode-1)
		assert.Empty(t, h.log.String(), "quiet when healthy")
	})
}

func TestADeadPluginStarvesNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(ctx context.Context, _ structs.Call, a structs.Attachment) error {
			if a.Plugin == "dead" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		for i := range callsPerPlugin + 10 {
			h.place("dead", fmt.Sprint("v", i), fmt.Sprint("n", i))
		}
		h.place("alive", "v", "n0")
		synctest.Wait()
		assert.Equal(t, structs.ClaimMounted, h.claim("v@n0").State)
		assert.Len(t, h.calls, callsPerPlugin+2)
	})
}

func TestBadDrivers(t *testing.T) {
	for want, bad := range map[string]func() error{
		"the driver panicked: oops":   func() error { panic("oops") },
		"nil pointer dereference":     func() error { return (*structs.NotMountedError)(nil) },
		"bad option [redacted] for /": func() error { return errors.New("bad option pass=hunter2 for /") },
		"x\uFFFD":                     func() error { return errors.New("x\xff" + strings.Repeat("y", 1<<20)) },
	} {
		bubble(t, func(t *testing.T, h *host) {
			h.lead(func(context.Context, structs.Call, structs.Attachment) error { return bad() })
			h.place("p", "v", "n", "pass=hunter2")
			synctest.Wait()
			failure := h.claim("v@n").Blocker.LastError
			assert.Contains(t, failure, want)
			assert.Less(t, len(failure), 2048)
			assert.NotContains(t, h.log.String(), "hunter2")
		})
	}
}

func TestADriverThatIgnoresItsContextIsNotCalledOverAndOver(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		release := make(chan struct{})
		h.lead(func(context.Context, structs.Call, structs.Attachment) error { <-release; return nil })
		h.place("p", "v", "n")
		pass(DefaultCallTimeout)
		assert.Contains(t, h.claim("v@n").Blocker.LastError, "no answer within 2m0s")
		pass(time.Hour)
		assert.Contains(t, h.claim("v@n").Blocker.LastError, "ignores its context")
		assert.Len(t, h.calls, 1)

		close(release)
		pass(6 * time.Minute)
		assert.Equal(t, structs.ClaimMounted, h.claim("v@n").State)
	})
}

func TestAWatcherStopsOnceAnotherHasTakenOver(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(healthy)
		deposed := h.ended
		h.lead(healthy)
		require.ErrorIs(t, <-deposed, ErrSuperseded)
		h.machine.Install(h.snapshot())
		assert.ErrorIs(t, <-h.ended, ErrSuperseded)
	})
}

func TestTheSweepFindsWhatWasOverlookedAndOtherwiseWritesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(healthy)
		h.place("p", "v", "n")
		synctest.Wait()
		idle := h.snapshot().Index()
		pass(24 * time.Hour)
		assert.Equal(t, idle, h.snapshot().Index())

		tx := tables.Of(h.snapshot()).Begin()
		tx.PutAllocation(tx.Allocation("v@n"), nil) // behind the back of the rules
		h.machine.Install(tables.Bind(new(state.Snapshot), tx.Commit()))
		h.lead(healthy)
		pass(29 * time.Minute)
		assert.Equal(t, structs.ClaimPast, h.claim("v@n").State)
		pass(time.Minute)
		assert.Equal(t, structs.ClaimGone, h.claim("v@n").State)
		assert.Contains(t, h.log.String(), "overlooked")
	})
}
