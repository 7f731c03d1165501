package levels

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// host sends random commands beside a real watcher, and answers that watcher's
// calls at random. Unlike the simulator it keeps none of a host's duties, since a
// level fixes what every entry does, sensible or not.
type host struct {
	*rand.Rand
	t       *testing.T
	machine *fsm.FSM
	log     [][]byte
	now     time.Time

	watcher *watcher.Watcher
	depose  context.CancelFunc

	plugins, nodes, machines, volumes []string

	// callFaults is how many calls in ten go wrong.
	callFaults int
}

var hostSeeds = flag.Uint64("host-seeds", 50, "how many logs the random host writes")

// No log may break an invariant or crash the state machine, however little sense it makes.
func TestRandomHost(t *testing.T) {
	for seed := range *hostSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runHost(t, seed) })
	}
}

func runHost(t *testing.T, seed uint64) [][]byte {
	h := &host{Rand: rand.New(rand.NewPCG(seed, 1)), t: t, machine: fsm.New(), now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)}
	h.plugins = []string{"p1", "p2"}[:1+h.IntN(2)]
	h.nodes = []string{"n1", "n2", "nœud"}[:1+h.IntN(3)]
	h.machines = []string{"m1", "m2", "m3"}[:max(2, len(h.nodes))]
	h.volumes = []string{"v1", "v2[0]", "Ä/../a long name: 0-9_Zz"}[:1+h.IntN(3)]
	h.callFaults = h.IntN(5)

	h.send(structs.RaiseFormat{Level: structs.FormatLevel})
	h.elect()
	defer func() { h.depose() }()
	h.send(h.mend()...)
	if h.oneIn(2) {
		h.send(h.policy()...)
	}
	for len(h.log) < 200 {
		h.step()
		if h.oneIn(2) {
			h.runWatcher()
		}
	}
	if seed%50 == 0 {
		h.reachLimits()
	}
	return h.log
}

func (h *host) step() {
	switch h.IntN(24) {
	case 0, 1, 2, 3:
		h.now = h.now.Add(pick(h, time.Millisecond, 10*time.Second, time.Minute, 3*time.Minute, 7*time.Minute))
	case 4:
		h.now = h.now.Add(-pick(h, time.Second, 5*time.Minute))
	case 5: // an entry that commits a second time
		h.commit(h.log[max(0, len(h.log)-1-h.IntN(12))])
	case 6:
		h.send(append(h.commands(), h.commands()...)...)
	case 7:
		first, err := codec.EncodeBatch(h.now, h.commands()...)
		require.NoError(h.t, err)
		second, err := codec.EncodeBatch(h.now.Add(time.Second), h.commands()...)
		require.NoError(h.t, err)
		h.commit(codec.Seal(first, second))
	case 8:
		h.depose()
		if h.oneIn(2) {
			_ = h.watcher.Resign(h.t.Context()) // if it fails, the change of leader is abrupt
		}
		h.elect()
	default:
		h.send(h.commands()...)
	}
}

func (h *host) snapshot() *state.Snapshot {
	snap, err := h.machine.Store().Snapshot()
	require.NoError(h.t, err)
	return snap
}

func (h *host) send(commands ...structs.Command) state.Outcome {
	entry, err := fsm.Encode(h.now, commands...)
	require.NoError(h.t, err)
	return h.commit(entry)
}

func (h *host) commit(entry []byte) state.Outcome {
	h.log = append(h.log, entry)
	outcomes, err := h.machine.ApplyAt(uint64(len(h.log)), entry)
	require.NoError(h.t, err)
	if err := h.snapshot().Verify(); err != nil {
		for i, data := range h.log {
			h.t.Log(position{"the log", uint64(i + 1), data})
		}
		h.t.Fatal(err)
	}
	return outcomes[0]
}

func (h *host) elect() {
	ctx, depose := context.WithCancel(h.t.Context())
	w, err := watcher.Start(ctx, watcher.Config{
		Store: h.machine.Store(), ControllerDriver: h, NodeDriver: h, Fencer: h,
		Logger: slog.New(slog.DiscardHandler), Now: func() time.Time { return h.now }, Random: rand.NewPCG(h.Uint64(), 2),
		Propose: func(_ context.Context, command structs.Command) (structs.Result, error) {
			outcome := h.send(command)
			return outcome.Result, outcome.Err()
		},
	})
	require.NoError(h.t, err)
	h.watcher, h.depose = w, depose
}

// runWatcher lets the watcher do some of what is due.
func (h *host) runWatcher() {
	for range 1 + h.IntN(8) {
		job, _, err := h.watcher.Pull()
		switch {
		case err != nil:
			h.depose()
			h.elect()
		case job == nil:
			return
		default:
			job()
		}
	}
}

// answer stands for every storage call. The world may move on while one is in flight.
func (h *host) answer() error {
	if h.oneIn(5) {
		h.send(h.commands()...)
	}
	if h.oneIn(10) {
		h.now = h.now.Add(20 * time.Second)
	}
	if h.IntN(10) >= h.callFaults {
		return nil
	}
	return pick(h, errors.New("no answer"), structs.ErrNoEffect, structs.ErrFinished, fmt.Errorf("%w: %w", structs.ErrFinished, structs.ErrNotFound),
		fmt.Errorf("%w: %w", structs.ErrNoEffect, structs.ErrPermanent), fmt.Errorf("%w: %w", structs.ErrFinished, structs.ErrFull))
}

func (h *host) Attach(context.Context, structs.ControllerRequest) (structs.AttachResult, error) {
	return structs.AttachResult{PublishContext: pick(h, nil, map[string]string{"device": "/dev/xvdb", "LUN": "7"})}, h.answer()
}

func (h *host) Detach(context.Context, structs.ControllerRequest) error { return h.answer() }
func (h *host) Stage(context.Context, structs.NodeRequest) error        { return h.answer() }
func (h *host) Mount(context.Context, structs.NodeRequest) error        { return h.answer() }
func (h *host) Unmount(context.Context, structs.NodeRequest) error      { return h.answer() }
func (h *host) Unstage(context.Context, structs.NodeRequest) error      { return h.answer() }

func (h *host) oneIn(n int) bool { return h.IntN(n) == 0 }

func pick[T any](h *host, from ...T) T { return from[h.IntN(len(from))] }
