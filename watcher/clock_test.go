package watcher

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

const settle = structs.DefaultSettleTime

// failing fails one kind of call at once, with an unknown outcome.
func failing(kind structs.Call) driver {
	return func(_ context.Context, c call) error {
		if c.kind == kind {
			return errors.New("connection reset")
		}
		return nil
	}
}

// abandonAttach leaves a past claim whose attach may land for the settle time from now.
func abandonAttach(h *host) {
	h.lead(failing(structs.CallAttach))
	h.place("p", "v", "n")
	synctest.Wait()
	h.end("v@n")
	synctest.Wait()
}

// expectDetachAfter lets time pass, and wants the claim to be released exactly then.
func (h *host) expectDetachAfter(d time.Duration) {
	h.t.Helper()
	pass(d - time.Millisecond)
	assert.Empty(h.t, h.callsOf(structs.CallDetach))
	pass(time.Millisecond)
	h.expect("v@n", structs.ClaimGone)
}

func TestBackoffIgnoresStepsOfTheClock(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		bubble(t, func(t *testing.T, h *host) {
			h.lead(failing(structs.CallAttach))
			h.place("p", "v", "n")
			pass(time.Hour)
			before := len(h.calls())
			h.stepClock(step)
			h.commit(structs.SetPolicy{}) // which has the watcher look at once
			pass(12 * time.Minute)

			calls := h.calls()
			require.GreaterOrEqual(t, len(calls), before+2)
			assert.InDelta(t, 300, calls[before].at.Sub(calls[before-1].at).Seconds(), 60)
		})
	}
}

func TestAStepForwardCutsNoDeadlineShort(t *testing.T) {
	t.Run("while it runs", func(t *testing.T) {
		bubble(t, func(_ *testing.T, h *host) {
			abandonAttach(h)
			h.stepClock(24 * time.Hour)
			h.commit(structs.SetPolicy{})
			h.expectDetachAfter(settle)
		})
	})
	t.Run("during the call", func(t *testing.T) {
		bubble(t, func(_ *testing.T, h *host) {
			h.lead(func(ctx context.Context, c call) error {
				if c.kind == structs.CallAttach {
					return hang(ctx)
				}
				return nil
			})
			h.place("p", "v", "n")
			synctest.Wait()
			h.stepClock(24 * time.Hour)
			h.end("v@n")
			h.expectDetachAfter(settle)
		})
	})
	t.Run("between two leaders", func(t *testing.T) {
		bubble(t, func(_ *testing.T, h *host) {
			abandonAttach(h)
			h.depose()
			h.stepClock(24 * time.Hour)
			h.lead(healthy)
			h.expectDetachAfter(settle)
		})
	})
	t.Run("of a detach, at level 2, whose store forgets it", func(t *testing.T) {
		bubbleAt(t, 2, func(t *testing.T, h *host) {
			h.lead(func(_ context.Context, c call) error {
				if c.kind == structs.CallDetach && len(h.callsOf(c.kind)) == 1 {
					h.stepClock(24 * time.Hour)
					return errors.New("connection reset")
				}
				return nil
			})
			h.place("p", "v", "n")
			synctest.Wait()
			h.end("v@n")
			pass(time.Minute)
			h.commit(claimOn("v", "n"))
			pass(settle - time.Minute - time.Millisecond)
			assert.Len(t, h.callsOf(structs.CallAttach), 1, "the first detach may yet land")
			pass(time.Millisecond)
			h.expect("v@n", structs.ClaimMounted)
		})
	})
}

func TestNoClockShortensAWaitAcrossAnElection(t *testing.T) {
	for name, unanswered := range map[string]structs.Call{"an attach": structs.CallAttach, "a mount": structs.CallMount} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, h *host) {
				h.lead(failing(unanswered))
				h.place("p", "v", "n")
				synctest.Wait()
				h.stepClock(time.Hour)
				h.end("v@n") // The last entry is now dated long after the deadline.
				synctest.Wait()
				h.depose()
				h.lead(healthy)
				h.expectDetachAfter(settle)
			})
		})
	}
}

func TestNobodyVouchesForAnAttachThatMayLand(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		abandonAttach(h)
		h.stepClock(time.Hour)
		h.commit(structs.ForceRelease{Volume: structs.VolumeKey{ID: "v"}, Node: "n", Detached: true, Decision: h.decision()})
		synctest.Wait()
		blocker := h.claim("v@n").Blocker
		assert.Equal(t, structs.ObstacleSettling, blocker.Obstacle)
		assert.WithinDuration(t, h.now().Add(settle), blocker.NextTry, 0)
		h.expectDetachAfter(settle)
	})
}

func TestADeadlineThatIsOverCostsALaterLeaderNothing(t *testing.T) {
	for _, unanswered := range []structs.Call{structs.CallAttach, structs.CallMount} {
		bubble(t, func(_ *testing.T, h *host) {
			h.lead(func(_ context.Context, c call) error {
				if c.kind == unanswered && len(h.callsOf(c.kind)) == 1 {
					return errors.New("connection reset")
				}
				return nil
			})
			h.place("p", "v", "n")
			pass(settle)
			h.depose()
			h.lead(healthy)
			h.end("v@n")
			h.expect("v@n", structs.ClaimGone)
		})
	}
}

func TestAStepBackDoesNotStopATeardownThatHasBegun(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(_ context.Context, c call) error {
			if c.kind == structs.CallAttach || len(h.callsOf(c.kind)) < 3 {
				return errors.New("connection reset")
			}
			return nil
		})
		h.place("p", "v", "n")
		synctest.Wait()
		h.end("v@n")
		pass(settle)
		h.stepClock(-time.Hour)
		pass(5 * time.Second)
		h.expect("v@n", structs.ClaimGone)
		assert.Len(t, h.callsOf(structs.CallDetach), 3)
	})
}

func TestThePolicysTimeToFenceIgnoresStepsOfTheClock(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		bubble(t, func(t *testing.T, h *host) {
			h.lead(healthy)
			h.place("p", "v", "n")
			synctest.Wait()
			h.commit(structs.SetPolicy{FenceAfter: 10 * time.Minute}, structs.UpsertNode{ID: "n", Down: true})
			h.end("v@n")
			pass(time.Minute)
			h.stepClock(step)
			h.commit(structs.SetPolicy{FenceAfter: 10 * time.Minute})
			h.expectDetachAfter(9 * time.Minute)
			assert.Len(t, h.callsOf(structs.CallFence), 1)
		})
	}
}

func TestAWaitNeverExceedsTheSettleTime(t *testing.T) {
	t.Run("after a leader whose clock was a day ahead", func(t *testing.T) {
		bubble(t, func(_ *testing.T, h *host) {
			h.stepClock(24 * time.Hour)
			abandonAttach(h)
			h.depose()
			h.stepClock(-24 * time.Hour)
			h.lead(healthy)
			h.expectDetachAfter(settle)
		})
	})
	t.Run("counted from the takeover", func(t *testing.T) {
		bubble(t, func(_ *testing.T, h *host) {
			h.stepClock(24 * time.Hour)
			h.lead(func(_ context.Context, c call) error {
				if len(h.callsOf(c.kind)) == 1 {
					return errors.New("connection reset")
				}
				return nil
			})
			h.place("p", "v", "n")
			pass(time.Minute)
			h.depose()
			h.stepClock(-24 * time.Hour)
			h.lead(healthy)
			pass(time.Second)
			h.end("v@n")
			pass(2 * settle) // the mount's deadline is seen only now, and the attach's ran beside it
			h.expect("v@n", structs.ClaimGone)
		})
	})
	t.Run("after a step back", func(t *testing.T) {
		bubble(t, func(_ *testing.T, h *host) {
			abandonAttach(h)
			h.stepClock(-time.Hour)
			h.expectDetachAfter(settle)
		})
	})
}
