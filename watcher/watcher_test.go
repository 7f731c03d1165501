package watcher

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestBackoffDoublesForEverWithOneEntryAndOneLogLineAnAttempt(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, call) error { return errors.New("boom") })
		first := h.snapshot().Index()
		h.place("p", "v", "n")
		pass(12 * time.Hour)

		calls := h.calls()
		require.Greater(t, len(calls), 100, "past any overflow of the doubling")
		for i := 1; i < len(calls); i++ {
			want := min(math.Pow(2, float64(i-1)), 300)
			assert.InDelta(t, want, calls[i].at.Sub(calls[i-1].at).Seconds(), want/5)
		}
		assert.Equal(t, uint64(len(calls)), h.snapshot().Index()-first-1)
		assert.Equal(t, len(calls), strings.Count(h.log.String(), "\n"))
	})
}

func TestPermanentErrorsAreRetriedAtTheSlowestPace(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, call) error { return structs.ErrPermanent })
		h.place("p", "v", "n")
		pass(7 * time.Minute)
		assert.Len(t, h.calls(), 2)
	})
}

func TestAPluginsRetriesKeepToARate(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, call) error { return errors.New("boom") })
		for i := range 600 {
			h.place("p", fmt.Sprint("v", i), fmt.Sprint("n", i%50))
		}
		pass(3 * time.Second)
		assert.InDelta(t, retryBurst+220, len(h.calls())-600, 20, "the burst, and 100 a second from the first retry on")
	})
}

func TestBadDrivers(t *testing.T) {
	for want, bad := range map[string]func() error{
		"the driver panicked: oops":   func() error { panic("oops") },
		"nil pointer dereference":     func() error { return (*structs.NotMountedError)(nil) },
		"bad option [redacted] for /": func() error { return errors.New("bad option pass=hunter2 for /") },
		"x\uFFFD":                     func() error { return errors.New("x\xff" + strings.Repeat("y", 1<<20)) },
	} {
		bubble(t, func(t *testing.T, h *host) {
			h.lead(func(context.Context, call) error { return bad() })
			h.place("p", "v", "n", "pass=hunter2")
			synctest.Wait()
			failure := h.claim("v@n").Blocker.LastError
			assert.Contains(t, failure, want)
			assert.Less(t, len(failure), 2048)
			assert.NotContains(t, h.log.String(), "hunter2")
		})
	}
}

func TestAWatcherStopsOnceAnotherHasTakenOver(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(healthy)
		deposed := h.ended
		h.lead(healthy)
		require.ErrorIs(t, <-deposed, ErrSuperseded)
		h.machine.Install(h.snapshot())
		assert.ErrorIs(t, <-h.ended, ErrSuperseded)
	})
}

func TestTheSweepFindsWhatWasOverlookedAndOtherwiseWritesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(healthy)
		h.place("p", "v", "n")
		synctest.Wait()
		idle := h.snapshot().Index()
		pass(24 * time.Hour)
		assert.Equal(t, idle, h.snapshot().Index())

		tx := tables.Of(h.snapshot()).Begin()
		tx.PutAllocation(tx.Allocation("v@n"), nil) // behind the back of the rules
		h.machine.Install(tables.Bind(new(state.Snapshot), tx.Commit()))
		h.lead(healthy)
		pass(29 * time.Minute)
		assert.Equal(t, structs.ClaimPast, h.claim("v@n").State)
		pass(time.Minute)
		assert.Equal(t, structs.ClaimGone, h.claim("v@n").State)
		assert.Contains(t, h.log.String(), "overlooked")
	})
}

func TestResigningTwiceWithdrawsNoIntentThatWasActedOn(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(context.Context, call) error {
			h.logIsDown.Store(true)
			return nil
		})
		h.place("p", "v", "n")
		pass(time.Minute)
		h.depose()

		h.logIsDown.Store(false)
		for range 2 {
			require.NoError(t, h.watcher.Resign(t.Context()))
		}
		h.end("v@n")
		h.lead(healthy)
		pass(time.Hour)
		assert.Equal(t, []structs.Call{structs.CallAttach, structs.CallDetach}, h.kinds())
	})
}

func TestAnOutageIsSummedUpForEachPluginAndCause(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(_ context.Context, c call) error {
			if c.Plugin == "other" {
				return errors.New("quota exceeded")
			}
			return fmt.Errorf("disk %s: connection refused (request %d)", c.ExternalID, c.at.UnixNano())
		})
		h.placeMany(1000, func(i int) (string, string, string) { return "p", fmt.Sprint("v", i), fmt.Sprint("n", i%50) })
		pass(time.Second)
		h.place("other", "w", "n0")
		pass(59 * time.Second)

		log := h.log.String()
		assert.Less(t, strings.Count(log, "\n"), 20)
		assert.Equal(t, 1, strings.Count(log, "again and again"))
		failed := len(h.callsWhere(func(c call) bool { return c.Plugin == "p" && c.at.Before(time.Now()) }))
		assert.Regexp(t, fmt.Sprintf(`plugin=p times=(%d|%d) cause="disk \* connection refused`, failed-singleLines, failed-singleLines+1), log)
		assert.Contains(t, log, "quota exceeded", "another plugin has its own lines")
	})
}

func TestCausesThatAllDifferShareOneSummary(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		h.lead(func(_ context.Context, c call) error { return errors.New(c.ExternalID) })
		h.placeMany(50, func(i int) (string, string, string) { return "p", strings.Repeat("v", i+1), "n" })
		pass(time.Minute)
		assert.Equal(t, singleLines+summaryLines+1, strings.Count(h.log.String(), "\n"))
	})
}

func TestLevelOneIsRaisedBeforeAnyCall(t *testing.T) {
	bubbleAt(t, 1, func(t *testing.T, h *host) {
		h.place("p", "v", "n")
		h.logIsDown.Store(true)
		_, err := Start(t.Context(), h.config(healthy))
		require.Error(t, err)

		h.logIsDown.Store(false)
		h.lead(func(context.Context, call) error {
			assert.Equal(t, 2, h.snapshot().FormatLevel())
			return nil
		})
		h.expect("v@n", structs.ClaimMounted)
	})
}
