package watcher

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// rewind has the state distrust its records, ends the maintenance at once, and places a claim.
func rewind(h *host) {
	h.commit(work.Rewound{Decision: h.decision()})
	h.commit(structs.EndMaintenance{Decision: h.decision(), NoOtherNodes: true})
	h.place("p", "v", "n")
	synctest.Wait()
}

func TestNoCallBeginsForTheSettleTimeAfterARestore(t *testing.T) {
	for name, meanwhile := range map[string]func(*host){
		"nothing":      func(*host) {},
		"a clock step": func(h *host) { h.stepClock(24 * time.Hour) },
		"an election":  func(h *host) { pass(time.Minute); h.depose(); h.lead(healthy) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, h *host) {
				h.lead(healthy)
				pass(time.Hour)
				rewind(h)
				meanwhile(h)
				pass(settle - time.Millisecond)
				assert.Empty(t, h.calls())
				assert.Equal(t, structs.ObstacleSettling, h.claim("v@n").Blocker.Obstacle)
				pass(time.Millisecond)
				h.expect("v@n", structs.ClaimMounted)
			})
		})
	}
}

type epochTracker struct {
	driver
	finished *atomic.Bool
}

func (d epochTracker) EarlierCallsFinished(context.Context, uint64) (bool, error) {
	return d.finished.Load(), nil
}

func TestBothDriversTogetherCanEndTheWaitAfterARestore(t *testing.T) {
	bubble(t, func(_ *testing.T, h *host) {
		var onController, onNodes atomic.Bool
		h.configure = func(cfg *Config) {
			d := cfg.NodeDriver.(driver)
			cfg.ControllerDriver, cfg.NodeDriver = epochTracker{d, &onController}, epochTracker{d, &onNodes}
		}
		h.lead(healthy)
		rewind(h)
		onController.Store(true)
		pass(time.Minute)
		h.expect("v@n", structs.ClaimStarting)
		onNodes.Store(true)
		pass(lastPollDelay)
		h.expect("v@n", structs.ClaimMounted)
	})
}
