package watcher

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (h *host) mounted() int { return tables.Of(h.snapshot()).Counts.Mounted }

func TestLimitsOnCallsInFlight(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		var o overlaps
		h.lead(func(ctx context.Context, c call) error {
			defer o.enter("all", "")()
			defer o.enter("per site", c.ExternalID+c.Node)()
			defer o.enter(string(c.kind)+" per machine", c.Node)()
			return take(ctx, map[structs.Call]time.Duration{structs.CallAttach: time.Second, structs.CallMount: time.Minute}[c.kind])
		})
		h.placeMany(30*3, func(i int) (string, string, string) { return "p", fmt.Sprint("v", i/3), fmt.Sprint("n", i%3) })
		pass(time.Hour)
		assert.Equal(t, 90, h.mounted())
		assert.Equal(t, 1, o.most("per site"))
		assert.Equal(t, 1, o.most("attach per machine"))
		assert.Equal(t, callsPerMachine, o.most("mount per machine"))
		assert.GreaterOrEqual(t, o.most("all"), 3*callsPerMachine)
		assert.Empty(t, h.log.String(), "quiet when healthy")
	})
}

func TestHungNodesHoldUpNoHealthyOne(t *testing.T) {
	for _, hung := range []structs.Call{structs.CallAttach, structs.CallMount} {
		bubble(t, func(t *testing.T, h *host) {
			var o overlaps
			h.configure = func(cfg *Config) { cfg.CallTimeout = 3 * time.Second }
			h.lead(func(ctx context.Context, c call) error {
				if c.kind == hung && strings.HasPrefix(c.Node, "hung") {
					defer o.enter("hung", "")()
					return hang(ctx)
				}
				return take(ctx, 10*time.Millisecond)
			})
			h.placeMany(150*20, func(i int) (string, string, string) { return "p", fmt.Sprint("v", i), fmt.Sprint("hung", i%150) })

			// First beside first attempts, and then beside retries too.
			for round := range 2 {
				pass(time.Duration(1+5*round) * time.Second)
				h.placeMany(20, func(i int) (string, string, string) { return "p", fmt.Sprint("w", round, "-", i), "healthy" })
				pass(time.Second)
				assert.Equal(t, 20*(round+1), h.mounted(), hung)
			}
			assert.LessOrEqual(t, o.most("hung"), 150+furtherCallsPerPlugin+hungRetriesPerPlugin)
		})
	}
}

func TestHungRetriesHoldUpNoOtherRetry(t *testing.T) {
	bubble(t, func(_ *testing.T, h *host) {
		h.lead(func(ctx context.Context, c call) error {
			switch {
			case c.Node != "healthy":
				return hang(ctx)
			case len(h.callsWhere(func(c call) bool { return c.Node == "healthy" })) == 1:
				return errors.New("boom")
			}
			return nil
		})
		h.placeMany(200, func(i int) (string, string, string) { return "p", fmt.Sprint("v", i), fmt.Sprint("n", i) })
		pass(3 * time.Minute)
		h.place("p", "v", "healthy")
		pass(2 * time.Second)
		h.expect("v@healthy", structs.ClaimMounted)
	})
}

func TestADeadPluginStarvesNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(ctx context.Context, c call) error {
			if c.Plugin == "dead" {
				return hang(ctx)
			}
			return nil
		})
		const limit = soleCallsPerController + furtherCallsPerPlugin
		h.placeMany(limit+10, func(i int) (string, string, string) { return "dead", fmt.Sprint("v", i), fmt.Sprint("n", i) })
		h.place("alive", "v", "n0")
		h.expect("v@n0", structs.ClaimMounted)
		assert.Len(t, h.calls(), limit+2)
	})
}

func TestHungCallsOfASharedVolumeCostAHealthyNodeOneTimeoutAtMost(t *testing.T) {
	for _, hung := range []structs.Call{structs.CallAttach, structs.CallDetach} {
		for nodes, wait := range map[int]time.Duration{19: 0, 200: DefaultCallTimeout} {
			bubble(t, func(_ *testing.T, h *host) {
				h.lead(func(ctx context.Context, c call) error {
					if c.kind == hung && c.Node != "healthy" {
						return hang(ctx)
					}
					return nil
				})
				h.placeMany(nodes, func(i int) (string, string, string) { return "p", "v", fmt.Sprint("n", i) })
				synctest.Wait()
				for i := 0; hung == structs.CallDetach && i < nodes; i++ {
					h.end(fmt.Sprint("v@n", i))
				}
				synctest.Wait()
				h.place("p", "v", "healthy")
				pass(wait)
				h.expect("v@healthy", structs.ClaimMounted)
			})
		}
	}
}

func TestSitesWhoseCallsFailGoLast(t *testing.T) {
	bubble(t, func(_ *testing.T, h *host) {
		h.lead(func(ctx context.Context, c call) error {
			if c.ExternalID != "good" {
				return hang(ctx)
			}
			return nil
		})
		h.placeMany(10, func(i int) (string, string, string) { return "p", fmt.Sprint("v", i), "n" })
		pass(time.Hour + time.Second) // all have failed, and stand in line for the machine
		h.place("p", "good", "n")
		pass(DefaultCallTimeout)
		h.expect("good@n", structs.ClaimMounted)
	})
}

func TestASharedVolumeIsAttachedInParallelUnderABound(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		var o overlaps
		h.lead(func(ctx context.Context, c call) error {
			defer o.enter(string(c.kind), "")()
			return take(ctx, map[structs.Call]time.Duration{structs.CallAttach: time.Second}[c.kind])
		})
		h.placeMany(1000, func(i int) (string, string, string) { return "p", "v", fmt.Sprint("n", i) })
		pass(8 * time.Second)
		assert.Equal(t, 1000, h.mounted())
		assert.Equal(t, callsPerSharedDisk, o.most("attach"))
	})
}

func TestAPluginThatIsBusyGetsOneCallForADiskAtATime(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		lock := make(chan struct{}, 1)
		var o overlaps
		h.lead(func(ctx context.Context, c call) error {
			if c.kind != structs.CallAttach {
				return nil
			}
			defer o.enter(c.Plugin, "")()
			if c.Plugin == "serial" {
				select {
				case lock <- struct{}{}:
					defer func() { <-lock }()
				default:
					return fmt.Errorf("%w, %w", structs.ErrBusy, structs.ErrNoEffect)
				}
			}
			return take(ctx, 500*time.Millisecond)
		})
		h.placeMany(40, func(i int) (string, string, string) { return "serial", "v", fmt.Sprint("n", i) })
		pass(22 * time.Second)
		assert.Equal(t, 40, h.mounted())
		assert.Less(t, len(h.callsOf(structs.CallAttach)), 2*40, "none is turned away twice")

		h.placeMany(40, func(i int) (string, string, string) { return "parallel", "w", fmt.Sprint("n", i) })
		pass(time.Second)
		assert.Equal(t, 40, o.most("parallel"))
	})
}

func TestEachPluginHasItsOwnRetryBudgetAndTheNextTryShownIsTrue(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(_ context.Context, c call) error {
			if c.Plugin == "out" || len(h.callsWhere(func(c call) bool { return c.Plugin == "other" })) == 1 {
				return errors.New("boom")
			}
			return nil
		})
		h.placeMany(2000, func(i int) (string, string, string) { return "out", fmt.Sprint("v", i), fmt.Sprint("n", i%100) })
		pass(2 * time.Second)
		h.place("other", "w", "n0")
		pass(1200 * time.Millisecond)
		h.expect("w@n0", structs.ClaimMounted)

		// The budget puts this one off for far longer than its backoff does.
		var last string
		var nextTry time.Time
		for i := range 2000 {
			allocation := fmt.Sprint("v", i, "@n", i%100)
			if at := h.claim(allocation).Blocker.NextTry; at.After(nextTry) {
				last, nextTry = fmt.Sprint("v", i), at
			}
		}
		require.Greater(t, time.Until(nextTry), 10*time.Second)
		pass(time.Until(nextTry))
		calls := h.callsWhere(func(c call) bool { return c.ExternalID == last })
		assert.WithinDuration(t, nextTry, calls[len(calls)-1].at, 0, "the time shown is true")
	})
}

// withControllers gives the plugin a controller on each of 20 nodes, and a volume.
func withControllers(h *host) {
	h.commit(structs.UpsertPlugin{ID: "p", Attach: true}, structs.Register{ID: "v", Plugin: "p", ExternalID: "v"})
	for i := range 20 {
		node := fmt.Sprintf("n%02d", i)
		h.commit(structs.UpsertNode{ID: node},
			structs.UpsertNodePlugin{Plugin: "p", Node: node, ExternalNodeID: node, Healthy: true},
			structs.UpsertController{Plugin: "p", ID: "on-" + node, Node: node, Healthy: true})
	}
}

func TestTheChoiceOfController(t *testing.T) {
	refused := func(context.Context) error { return errors.New("boom") }
	busy := func(context.Context) error { return structs.ErrBusy }
	type answers []func(context.Context) error
	for name, test := range map[string]struct {
		failures answers
		want     string
	}{
		"the node's own comes first":          {nil, "17"},
		"and has every other try if it fails": {answers{refused, refused, refused, refused, refused}, "17 17 17 18 17 19"},
		"one that timed out is stayed with":   {answers{refused, refused, refused, hang, busy, hang}, "17 17 17 18 18 18 18"},
		"but not for ever":                    {answers{hang, hang, hang, hang, hang, hang, hang, hang, hang, hang}, strings.Repeat("17 ", 10) + "18"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, h *host) {
				withControllers(h)
				h.lead(func(ctx context.Context, c call) error {
					if n := len(h.callsOf(structs.CallAttach)); c.kind == structs.CallAttach && n <= len(test.failures) {
						return test.failures[n-1](ctx)
					}
					return nil
				})
				h.commit(claimOn("v", "n17"))
				pass(time.Hour)
				var got []string
				for _, c := range h.callsOf(structs.CallAttach) {
					got = append(got, strings.TrimPrefix(c.controller, "on-n"))
				}
				assert.Equal(t, test.want, strings.Join(got, " "))
			})
		})
	}
}

func TestAControllerThatTimedOutIsLeftOnceItIsUnhealthy(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		withControllers(h)
		h.lead(func(ctx context.Context, c call) error {
			if c.controller == "on-n17" {
				return hang(ctx)
			}
			return nil
		})
		h.commit(claimOn("v", "n17"))
		pass(time.Minute)
		h.commit(structs.UpsertController{Plugin: "p", ID: "on-n17", Node: "n17"})
		pass(2 * time.Minute)
		h.expect("v@n17", structs.ClaimMounted)
		require.Len(t, h.callsOf(structs.CallAttach), 2)
	})
}

func TestANewLeaderStaysWithTheControllerThatTimedOut(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		withControllers(h)
		h.commit(structs.DeleteController{Plugin: "p", ID: "on-n17"})
		h.lead(func(ctx context.Context, c call) error {
			if c.controller == "on-n00" {
				return structs.ErrNoEffect
			}
			return hang(ctx)
		})
		h.commit(claimOn("v", "n17"))
		pass(DefaultCallTimeout + 2*time.Second)
		h.depose()
		h.lead(healthy)
		h.expect("v@n17", structs.ClaimMounted)
		attaches := h.callsOf(structs.CallAttach)
		assert.Equal(t, "on-n01", attaches[len(attaches)-1].controller)
	})
}

func TestACallInFlightOrInLineIsABlocker(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(ctx context.Context, _ call) error { return hang(ctx) })
		began := h.now()
		h.place("p", "first", "n")
		pass(time.Second)
		h.place("p", "second", "n")
		pass(time.Minute)
		for volume, want := range map[string]tables.CallActivity{
			"first":  {State: tables.CallRunning, Call: structs.CallAttach, Since: tables.At(began)},
			"second": {State: tables.CallQueued, Call: structs.CallAttach, Since: tables.At(began.Add(time.Second))},
		} {
			site := tables.SiteKey{Plugin: "p", ExternalNodeID: "n", ExternalID: volume}
			assert.Equal(t, want, tables.Of(h.snapshot()).Notifier.Activity().AtSite(site))
			blocker := h.claim(volume + "@n").Blocker
			require.NotNil(t, blocker)
			assert.Equal(t, structs.ObstacleCallPending, blocker.Obstacle)
			assert.Equal(t, want.Since.Std(), blocker.Since)
		}
	})
}
