package watcher

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/structs"
)

// slowAttach ignores its context, and returns from the attach on n1 after 25 minutes.
func slowAttach(_ context.Context, c call) error {
	if c.kind == structs.CallAttach && c.Node == "n1" {
		<-time.After(25 * time.Minute)
	}
	return nil
}

// moveDuringAttach gives an exclusive volume to n2 while it is being attached to n1.
func moveDuringAttach(h *host) {
	h.commit(structs.UpsertPlugin{ID: "p", Attach: true}, structs.UpsertController{Plugin: "p", ID: "c", Healthy: true},
		structs.Register{ID: "v", Plugin: "p", ExternalID: "v"})
	for _, node := range []string{"n1", "n2"} {
		h.commit(structs.UpsertNode{ID: node}, structs.UpsertNodePlugin{Plugin: "p", Node: node, ExternalNodeID: node, Healthy: true})
	}
	h.lead(slowAttach)
	h.commit(claimOn("v", "n1"))
	synctest.Wait()
	h.end("v@n1")
	h.commit(claimOn("v", "n2"))
}

func TestACallThatStillRunsBlocksItsSite(t *testing.T) {
	for name, meanwhile := range map[string]func(*host){
		"in its epoch": func(*host) {},
		"in later ones": func(h *host) {
			for range 2 {
				h.depose()
				assert.NoError(h.t, h.watcher.Resign(h.t.Context()))
				h.lead(slowAttach)
			}
		},
		"beside a deposed watcher": func(h *host) { h.lead(slowAttach) },
		"against an operator's word": func(h *host) {
			h.commit(structs.ForceRelease{
				Volume: structs.VolumeKey{ID: "v"}, Node: "n1", Detached: true,
				Decision: h.decision(),
			})
		},
	} {
		for _, after := range []time.Duration{time.Minute, 10 * time.Minute} {
			t.Run(name, func(t *testing.T) {
				bubble(t, func(t *testing.T, h *host) {
					returns := time.Now().Add(25 * time.Minute)
					moveDuringAttach(h)
					pass(after)
					meanwhile(h)
					pass(time.Until(returns) - time.Second)
					assert.Len(t, h.calls(), 1)
					assert.Equal(t, structs.ObstacleCallPending, h.claim("v@n2").Blocker.Root().Obstacle)

					pass(time.Second + settle - DefaultCallTimeout)
					h.expect("v@n2", structs.ClaimMounted)
					assert.Equal(t, []structs.Call{structs.CallAttach, structs.CallDetach, structs.CallAttach, structs.CallMount}, h.kinds())
				})
			})
		}
	}
}

func TestADriverThatIgnoresItsContextIsNotCalledOverAndOver(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		release := make(chan struct{})
		h.lead(func(context.Context, call) error { <-release; return nil })
		h.place("p", "v", "n")
		pass(time.Hour)
		assert.Equal(t, structs.ObstacleCallPending, h.claim("v@n").Blocker.Obstacle)
		assert.Contains(t, h.log.String(), context.DeadlineExceeded.Error())
		assert.Len(t, h.calls(), 1)

		close(release)
		h.expect("v@n", structs.ClaimMounted)
	})
}
