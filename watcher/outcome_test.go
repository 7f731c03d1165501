package watcher

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

func TestWhatAFailedAttachLeavesToUndo(t *testing.T) {
	const never = -1
	for name, test := range map[string]struct {
		err  error
		wait time.Duration // until the detach
	}{
		"no effect":                {structs.ErrNoEffect, never},
		"finished":                 {structs.ErrFinished, 0},
		"finished and no effect":   {errors.Join(structs.ErrFinished, structs.ErrNoEffect), 0},
		"unknown":                  {errors.New("connection reset"), settle},
		"not found, and no more":   {structs.ErrNotFound, settle},
		"finished, by way of JSON": {structs.NewDriverError(structs.ErrFinished), 0},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, h *host) {
				h.lead(func(_ context.Context, c call) error {
					return map[structs.Call]error{structs.CallAttach: test.err}[c.kind]
				})
				h.place("p", "v", "n")
				synctest.Wait()
				h.end("v@n")
				pass(time.Hour)
				h.expect("v@n", structs.ClaimGone)

				got := time.Duration(never)
				if detaches := h.callsOf(structs.CallDetach); len(detaches) > 0 {
					got = detaches[0].at.Sub(h.calls()[0].at)
				}
				assert.Equal(t, test.wait, got)
			})
		})
	}
}

func TestADiskThatNeverExistedNeedsNoOperator(t *testing.T) {
	bubble(t, func(_ *testing.T, h *host) {
		h.lead(func(context.Context, call) error { return errors.Join(structs.ErrNotFound, structs.ErrFinished) })
		h.place("p", "v", "n")
		synctest.Wait()
		h.end("v@n")
		h.expect("v@n", structs.ClaimGone)
	})
}

func TestAPluginsOwnSettleTimeAndCallTimeout(t *testing.T) {
	for settleTime, timeout := range map[time.Duration]time.Duration{30 * time.Second: 20 * time.Second, time.Hour: DefaultCallTimeout} {
		bubble(t, func(t *testing.T, h *host) {
			h.commit(structs.UpsertPlugin{ID: "p", Attach: true}, structs.SetSettleTime{Plugin: "p", SettleTime: settleTime})
			h.lead(func(ctx context.Context, c call) error {
				if c.kind != structs.CallAttach {
					return nil
				}
				deadline, _ := ctx.Deadline()
				assert.Equal(t, timeout, time.Until(deadline))
				return hang(ctx)
			})
			h.place("p", "v", "n")
			synctest.Wait()
			h.end("v@n")
			h.expectDetachAfter(settleTime)
		})
	}
}

func TestRequestsCarryTheEpochTheBootAndThePresentSecret(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.commit(structs.UpsertNode{ID: "n", BootID: "boot-1"})
		h.lead(healthy)
		h.place("p", "v", "n", "noatime")
		synctest.Wait()
		h.depose()
		h.lead(healthy)
		h.commit(structs.Register{
			ID: "v", Plugin: "p", ExternalID: "v", SecretRef: "rotated", Capabilities: []structs.Capability{{Mode: structs.MultiNodeMultiWriter}},
		})
		h.end("v@n")
		synctest.Wait()

		calls := h.calls()
		require.Len(t, calls, 4)
		attach, mount, unmount, detach := calls[0], calls[1], calls[2], calls[3]
		assert.NotZero(t, attach.Epoch)
		assert.Equal(t, attach.Epoch, mount.Epoch)
		assert.Greater(t, detach.Epoch, attach.Epoch)
		assert.Equal(t, "boot-1", mount.BootID)
		assert.Equal(t, "rotated", unmount.SecretRef)
		assert.Equal(t, structs.MountFlags{"noatime"}, unmount.MountFlags)
	})
}

func TestNoCallBeginsInMaintenance(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(failing(structs.CallMount))
		h.place("p", "retried", "n")
		h.place("p", "fenced", "dead")
		synctest.Wait()
		h.commit(structs.SetPolicy{FenceAfter: time.Minute}, structs.UpsertNode{ID: "dead", Down: true})
		h.end("fenced@dead")
		synctest.Wait()
		h.commit(structs.StartMaintenance{Decision: h.decision()})
		h.place("p", "new", "n")
		pass(settle) // which ends the deadlines of the mounts

		calls := len(h.calls())
		assert.Zero(t, h.entries(func() { pass(time.Hour) }))
		h.lead(healthy)
		pass(time.Hour)
		assert.Len(t, h.calls(), calls)

		h.commit(structs.EndMaintenance{Decision: h.decision()})
		h.expect("retried@n", structs.ClaimMounted)
		h.expect("new@n", structs.ClaimMounted)
		pass(time.Minute)
		h.expect("fenced@dead", structs.ClaimGone)
	})
}

// tracker is a driver that can be asked whether calls are finished.
type tracker struct {
	driver
	answer func(structs.TrackRequest) (bool, error)
}

func (d tracker) CallsFinished(_ context.Context, r structs.TrackRequest) (bool, error) {
	return d.answer(r)
}

func (h *host) track(answer func(structs.TrackRequest) (bool, error)) {
	h.configure = func(cfg *Config) {
		d := tracker{cfg.NodeDriver.(driver), answer}
		cfg.ControllerDriver, cfg.NodeDriver = d, d
	}
}

func TestATrackersWordEndsADeadline(t *testing.T) {
	for _, unanswered := range []structs.Call{structs.CallAttach, structs.CallMount} {
		bubble(t, func(t *testing.T, h *host) {
			var finished atomic.Bool
			var asked atomic.Int32
			h.track(func(r structs.TrackRequest) (bool, error) {
				asked.Add(1)
				assert.Equal(t, structs.TrackRequest{
					Plugin: "p", ExternalID: "v", ExternalNodeID: "n", Node: "n", Epoch: h.calls()[0].Epoch, OnController: unanswered == structs.CallAttach,
				}, r)
				return finished.Load(), nil
			})
			h.lead(failing(unanswered))
			h.place("p", "v", "n")
			synctest.Wait()
			h.end("v@n")
			synctest.Wait()

			assert.Zero(t, h.entries(func() { pass(time.Minute) }), "a no is not written down")
			assert.InDelta(t, 7, asked.Load(), 1)
			assert.Equal(t, structs.ObstacleSettling, h.claim("v@n").Blocker.Obstacle)
			finished.Store(true)
			pass(lastPollDelay)
			h.expect("v@n", structs.ClaimGone)
		})
	}
}

func TestWithATrackerALeadersCrashCostsNoSettleTime(t *testing.T) {
	bubble(t, func(_ *testing.T, h *host) {
		h.track(func(structs.TrackRequest) (bool, error) { return true, nil })
		h.lead(func(ctx context.Context, _ call) error { return hang(ctx) })
		h.place("p", "v", "n")
		synctest.Wait()
		h.end("v@n")
		h.depose()
		h.lead(healthy)
		h.expect("v@n", structs.ClaimGone)
	})
}

func TestATrackerThatFailsChangesNothing(t *testing.T) {
	for name, answer := range map[string]func(structs.TrackRequest) (bool, error){
		"an error":  func(structs.TrackRequest) (bool, error) { return true, errors.ErrUnsupported },
		"a panic":   func(structs.TrackRequest) (bool, error) { panic("oops") },
		"no answer": func(structs.TrackRequest) (bool, error) { <-time.After(time.Hour); return true, nil },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, h *host) {
				h.track(answer)
				abandonAttach(h)
				h.expectDetachAfter(settle)
				pass(time.Hour)
			})
		})
	}
}
