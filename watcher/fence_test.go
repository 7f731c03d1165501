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
			bubble(t, func(t *testing.T, h *host) {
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
			bubble(t, func(t *testing.T, h *host) {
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
	bubble(t, func(t *testing.T, h *host) {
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

// recordingFencer records the machines that it is asked to fence.
type recordingFencer chan structs.FenceRequest

func (f recordingFencer) FenceMachine(_ context.Context, r structs.FenceRequest) error {
	f <- r
	return nil
}

func TestTheFencerIsToldWhichMachine(t *testing.T) {
	renamed := structs.UpsertNodePlugin{Plugin: "p", Node: "n", ExternalNodeID: "other", Healthy: true}
	down := structs.UpsertNode{ID: "n", BootID: "old", Down: true}
	for name, test := range map[string]struct {
		change  []structs.Command
		machine string
		status  structs.NodeStatus
	}{
		"down":                {[]structs.Command{down}, "n", structs.NodeFenced},
		"down with no plugin": {[]structs.Command{structs.DeleteNodePlugin{Plugin: "p", Node: "n"}, down}, "n", structs.NodeFenced},
		"renamed, then down":  {[]structs.Command{renamed, down}, "other", structs.NodeFenced},
		"replaced":            {[]structs.Command{structs.UpsertNode{ID: "n", BootID: "new"}, renamed}, "n", structs.NodeReady},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, h *host) {
				asked := make(recordingFencer, 8)
				h.configure = func(cfg *Config) { cfg.Fencer = asked }
				h.commit(structs.SetPolicy{FenceAfter: time.Minute})
				h.commit(append(placement("p", "v", "n")[:5], structs.UpsertNode{ID: "n", BootID: "old"}, claimOn("v", "n"))...)
				h.lead(healthy)
				synctest.Wait()
				h.commit(test.change...)
				h.end("v@n")
				pass(time.Hour)
				h.expect("v@n", structs.ClaimGone)
				require.Len(t, asked, 1)
				assert.Equal(t, structs.FenceRequest{Node: "n", ExternalNodeIDs: map[string]string{"p": test.machine}}, <-asked)
				assert.Equal(t, test.status, h.node().Status)
			})
		})
	}
}
