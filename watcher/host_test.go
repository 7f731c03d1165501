package watcher

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// host runs a watcher as a real one does, with Run. It is meant for a synctest bubble.
//
// Tests read what a watcher's goroutines write through methods that lock, even after
// synctest.Wait. That orders a read after earlier writes, but not before those that
// a timer sets off later.
type host struct {
	t       testing.TB
	machine *fsm.FSM

	// configure may change the configuration of each watcher.
	configure func(*Config)
	watcher   *Watcher
	stop      context.CancelFunc
	ended     chan error

	logIsDown atomic.Bool
	clockOff  atomic.Int64 // by how much the wall clock is wrong

	log testlog.Buffer

	mu       sync.Mutex
	recorded []call
}

// call is what a driver was asked.
type call struct {
	structs.NodeRequest
	kind       structs.Call
	controller string
	at         time.Time
}

// driver answers every call with one function.
type driver func(context.Context, call) error

func (d driver) onController(ctx context.Context, kind structs.Call, r structs.ControllerRequest) error {
	return d(ctx, call{structs.NodeRequest{Attachment: r.Attachment, Node: r.Node, Epoch: r.Epoch}, kind, r.Controller, time.Now()})
}

func (d driver) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return structs.AttachResult{}, d.onController(ctx, structs.CallAttach, r)
}

func (d driver) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return d.onController(ctx, structs.CallDetach, r)
}

func (d driver) Stage(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, call{r, structs.CallStage, "", time.Now()})
}

func (d driver) Mount(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, call{r, structs.CallMount, "", time.Now()})
}

func (d driver) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, call{r, structs.CallUnmount, "", time.Now()})
}

func (d driver) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return d(ctx, call{r, structs.CallUnstage, "", time.Now()})
}

func (d driver) FenceMachine(ctx context.Context, r structs.FenceRequest) error {
	return d(ctx, call{structs.NodeRequest{Node: r.Node}, structs.CallFence, "", time.Now()})
}

func healthy(context.Context, call) error { return nil }

// hang is a call that gets no answer.
func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// take is a call that succeeds after a time.
func take(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil // In a bubble, time.After(0) can crash the race detector.
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// bubble runs a test on a cluster at the newest format level.
func bubble(t *testing.T, test func(*testing.T, *host)) { bubbleAt(t, structs.FormatLevel, test) }

func bubbleAt(t *testing.T, level int, test func(*testing.T, *host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{t: t, machine: fsm.New()}
		h.commit(structs.RaiseFormat{Level: level})
		test(t, h)
	})
}

// pass moves the bubble's clock on, and lets all that is due happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (h *host) now() time.Time { return time.Now().Round(0).Add(time.Duration(h.clockOff.Load())) }

func (h *host) stepClock(by time.Duration) { h.clockOff.Add(int64(by)) }

func (h *host) config(d driver) Config {
	recording := driver(func(ctx context.Context, c call) error {
		h.mu.Lock()
		h.recorded = append(h.recorded, c)
		h.mu.Unlock()
		return d(ctx, c)
	})
	cfg := Config{
		Store: h.machine.Store(), ControllerDriver: recording, NodeDriver: recording, Fencer: recording,
		Now: h.now, Random: rand.NewPCG(h.snapshot().Index(), 1), Logger: slog.New(slog.NewTextHandler(&h.log, nil)),
		Propose: func(_ context.Context, c structs.Command) (structs.Result, error) {
			if h.logIsDown.Load() {
				return structs.Result{}, errors.New("no quorum")
			}
			return h.try(c)
		},
	}
	if h.configure != nil {
		h.configure(&cfg)
	}
	return cfg
}

// lead starts a watcher, and leaves it to any earlier one to notice.
func (h *host) lead(d driver) {
	ctx, stop := context.WithCancel(h.t.Context())
	w, err := Start(ctx, h.config(d))
	require.NoError(h.t, err)
	ended, done := make(chan error, 1), make(chan struct{})
	h.watcher, h.stop, h.ended = w, stop, ended
	go func() {
		ended <- w.Run()
		close(done)
	}()
	h.t.Cleanup(func() { <-done })
}

func (h *host) depose() {
	h.stop()
	require.ErrorIs(h.t, <-h.ended, context.Canceled)
}

func (h *host) snapshot() *state.Snapshot {
	snap, err := h.machine.Store().Snapshot()
	assert.NoError(h.t, err)
	return snap.At(h.now())
}

func (h *host) try(commands ...structs.Command) (structs.Result, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	entry, err := fsm.Encode(h.now(), commands...)
	if !assert.NoError(h.t, err) {
		return structs.Result{}, err
	}
	outcomes, err := h.machine.ApplyAt(h.snapshot().Index()+1, entry)
	if !assert.NoError(h.t, err) {
		return structs.Result{}, err
	}
	return outcomes[0].Result, outcomes[0].Err()
}

func (h *host) commit(commands ...structs.Command) {
	h.t.Helper()
	_, err := h.try(commands...)
	require.NoError(h.t, err)
}

func placement(plugin, volume, node string, flags ...string) []structs.Command {
	return []structs.Command{
		structs.UpsertPlugin{ID: plugin, Attach: true},
		structs.UpsertController{Plugin: plugin, ID: "c", Healthy: true},
		structs.UpsertNode{ID: node},
		structs.UpsertNodePlugin{Plugin: plugin, Node: node, ExternalNodeID: node, Healthy: true},
		structs.Register{
			ID: volume, Plugin: plugin, ExternalID: volume, MountFlags: flags,
			Capabilities: []structs.Capability{{Mode: structs.MultiNodeMultiWriter}},
		},
		claimOn(volume, node),
	}
}

// claimOn claims a volume for the allocation "volume@node".
func claimOn(volume, node string) structs.Command {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: volume + "@" + node, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
	}}}
}

// place claims a shared volume, and adds what that needs.
func (h *host) place(plugin, volume, node string, flags ...string) {
	h.t.Helper()
	h.commit(placement(plugin, volume, node, flags...)...)
}

// placeMany is place for many claims, in few entries.
func (h *host) placeMany(n int, each func(i int) (plugin, volume, node string)) {
	var commands []structs.Command
	for i := range n {
		commands = append(commands, placement(each(i))...)
	}
	for chunk := range slices.Chunk(commands, 600) {
		h.commit(chunk...)
	}
}

func (h *host) decision() structs.Decision {
	return structs.Decision{By: "test", Why: "to see", AsOf: h.snapshot().Index()}
}

// entries counts the log entries that f leads to.
func (h *host) entries(f func()) int {
	before := h.snapshot().Index()
	f()
	return int(h.snapshot().Index() - before)
}

func (h *host) end(allocation string) { h.commit(structs.DeleteAllocation{ID: allocation}) }

func (h *host) claim(allocation string) structs.ClaimView {
	page, err := h.snapshot().Claims(state.ClaimQuery{Allocation: allocation})
	require.NoError(h.t, err)
	if len(page.Items) == 0 {
		return structs.ClaimView{State: structs.ClaimGone}
	}
	return page.Items[0]
}

func (h *host) expect(allocation string, want structs.ClaimState) {
	h.t.Helper()
	synctest.Wait()
	c := h.claim(allocation)
	assert.Equal(h.t, want, c.State, "%s: %v", allocation, c.Blocker)
}

// calls returns a copy of the calls so far.
func (h *host) calls() []call {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.recorded)
}

func (h *host) callsWhere(match func(call) bool) []call {
	return slices.DeleteFunc(h.calls(), func(c call) bool { return !match(c) })
}

func (h *host) callsOf(kind structs.Call) []call {
	return h.callsWhere(func(c call) bool { return c.kind == kind })
}

// kinds lists the calls so far.
func (h *host) kinds() (kinds []structs.Call) {
	for _, c := range h.calls() {
		kinds = append(kinds, c.kind)
	}
	return kinds
}

// overlaps measures how many calls of each name were in flight at most.
type overlaps struct {
	mu        sync.Mutex
	now, peak map[string]int
}

// enter counts a call for one of the things that have a name, until leave is called.
func (o *overlaps) enter(name, which string) (leave func()) {
	count := func(delta int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		put(&o.now, name+which, o.now[name+which]+delta)
		put(&o.peak, name, max(o.peak[name], o.now[name+which]))
	}
	count(+1)
	return func() { count(-1) }
}

func (o *overlaps) most(name string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.peak[name]
}
