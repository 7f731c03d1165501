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

// loseNode leaves a past claim on the down node n, which is fenced in a minute.
func loseNode(h *host, fence func(context.Context) error) {
	h.lead(func(ctx context.Context, c call) error {
		if c.kind == structs.CallFence {
			return fence(ctx)
		}
		return nil
	})
	h.place("p", "v", "n")
	synctest.Wait()
	h.commit(structs.SetPolicy{FenceAfter: time.Minute}, structs.UpsertNode{ID: "n", Down: true})
	h.end("v@n")
}

func (h *host) node() structs.NodeView {
	synctest.Wait()
	view, ok := h.snapshot().Node("n")
	require.True(h.t, ok)
	return view
}

func TestAFenceCountsEvenIfTheNodeReturnsMeanwhile(t *testing.T) {
	for name, duration := range map[string]time.Duration{"in time": time.Minute, "long after its timeout": time.Hour} {
		t.Run(name, func(t *testing.T) {
			bubble2(t, func(t *testing.T, h *host) {
				loseNode(h, func(context.Context) error { <-time.After(duration); return nil })
				pass(time.Minute + time.Second)
				h.commit(structs.UpsertNode{ID: "n"})
				pass(duration - 2*time.Second)
				assert.True(t, h.node().Fencing)
				pass(time.Second)
				assert.Equal(t, structs.NodeFenced, h.node().Status)
				assert.Len(t, h.callsOf(structs.CallFence), 1)
			})
		})
	}
}

func TestAnUnansweredFenceKeepsTheNodeIdleForTheSettleTime(t *testing.T) {
	for name, end := range map[string]func(*host){
		"a timeout":   func(*host) { pass(DefaultCallTimeout) },
		"a new epoch": func(h *host) { h.depose(); h.lead(healthy); pass(DefaultCallTimeout) },
		"a clock step": func(h *host) {
			h.stepClock(24 * time.Hour)
			pass(DefaultCallTimeout)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble2(t, func(t *testing.T, h *host) {
				loseNode(h, hang)
				pass(time.Minute)
				h.commit(structs.UpsertNode{ID: "n"})
				end(h)
				pass(settle - DefaultCallTimeout - time.Millisecond)
				assert.True(t, h.node().Fencing)
				pass(time.Millisecond)
				assert.False(t, h.node().Fencing)
				assert.Equal(t, structs.NodeReady, h.node().Status)
			})
		})
	}
}

func TestAFailingFenceIsRetriedWithBackoff(t *testing.T) {
	for _, level := range []int{1, 2} {
		bubble(t, func(t *testing.T, h *host) {
			h.commit(structs.RaiseFormat{Level: level})
			loseNode(h, func(context.Context) error {
				if len(h.callsOf(structs.CallFence)) < 5 {
					return errors.New("boom")
				}
				return nil
			})
			pass(time.Minute + 11*time.Second)
			assert.Equal(t, "boom", h.claim("v@n").Blocker.LastError)
			pass(8 * time.Second)
			h.expect("v@n", structs.ClaimGone)
		})
	}
}

// machineFencer records the machines that it is asked to fence.
type machineFencer struct {
	structs.Fencer
	asked *[]structs.FenceRequest
}

func (f machineFencer) FenceMachine(_ context.Context, r structs.FenceRequest) error {
	*f.asked = append(*f.asked, r)
	return nil
}

func TestOnlyAMachineFencerIsAskedToFenceAReplacedMachine(t *testing.T) {
	bubble2(t, func(t *testing.T, h *host) {
		h.commit(structs.SetPolicy{FenceAfter: time.Minute}, structs.UpsertNode{ID: "n", BootID: "old"})
		h.lead(healthy)
		h.place("p", "v", "n")
		synctest.Wait()
		h.commit(structs.UpsertNode{ID: "n", BootID: "new"}, structs.UpsertNodePlugin{Plugin: "p", Node: "n", ExternalNodeID: "other", Healthy: true})
		h.end("v@n")
		pass(time.Hour)
		assert.Contains(t, h.claim("v@n").Blocker.LastError, "no fencer for a machine that was replaced")

		var asked []structs.FenceRequest
		h.configure = func(cfg *Config) { cfg.Fencer = machineFencer{cfg.Fencer, &asked} }
		h.lead(healthy)
		h.expect("v@n", structs.ClaimGone)
		assert.Equal(t, []structs.FenceRequest{{Node: "n", ExternalNodeIDs: map[string]string{"p": "n"}}}, asked)
		assert.Empty(t, h.callsOf(structs.CallFence))
		assert.Equal(t, structs.NodeReady, h.node().Status)
	})
}
