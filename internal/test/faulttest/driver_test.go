package faulttest

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// awaitBlocker returns an allocation's claim once its explanation has the words.
func (c *cluster) awaitBlocker(allocation, want string) structs.ClaimView {
	var claim structs.ClaimView
	_, err := c.server("s0").Wait(within(c.t, patience), func(s *state.Snapshot) bool {
		page, _ := s.Claims(state.ClaimQuery{Allocation: allocation})
		claim = page.Items[0]
		return claim.Blocker != nil && strings.Contains(claim.Blocker.String(), want)
	})
	require.NoError(c.t, err, "%v: %v", claim, claim.Blocker)
	return claim
}

// Each driver misbehaves after its attach has taken effect, so that must be undone.
func TestAMisbehavingDriverIsExplainedAndOutlived(t *testing.T) {
	t.Parallel()
	for want, misbehave := range map[string]func(mended <-chan struct{}){
		"the driver panicked: index out of range": func(<-chan struct{}) { panic("index out of range") },
		"the driver's goroutine exited":           func(<-chan struct{}) { runtime.Goexit() },
		"the driver ignores its context":          func(mended <-chan struct{}) { <-mended },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			storage := storagesim.New(storagesim.Config{})
			broken, mend := context.WithCancel(t.Context())
			defer mend()
			var armed atomic.Bool
			c := newCluster(t, 1, driver{storage, func(_ context.Context, call structs.Call, land func() error) error {
				err := land()
				if call == structs.CallAttach && armed.Load() {
					misbehave(broken.Done())
				}
				return err
			}}.install)
			c.apply("s0", fleet(2*election, structs.SingleNodeWriter, "db", "other")...)
			armed.Store(true)
			c.apply("s0", place("a", "n1", "db"))
			claim := c.awaitBlocker("a", want)
			assert.Equal(t, structs.ClaimStarting, claim.State)
			assert.Equal(t, structs.CallAttach, claim.Step)

			armed.Store(false)
			c.apply("s0", place("b", "n1", "other"))
			c.waitMounted("s0", "b")
			c.stop("s0") // Close does not wait for a call that ignores its context.
			c.start("s0")
			c.apply("s0", structs.DeleteAllocation{ID: "a"})
			c.requireReleased("s0", storage, "db")
			assert.NoError(t, c.read("s0").Verify())
		})
	}
}
