package volclaim_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	metrics "github.com/hashicorp/go-metrics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

func TestHealthyClusterIsQuiet(t *testing.T) {
	site := newSite(t)
	a, b, c := site.trio(steady)
	b.apply(place("a1", "n1"))
	c.mounted("a1")
	require.ErrorIs(t, errorOf(c.try(place("a2", "n2"))), structs.ReasonInUse)
	require.NoError(t, a.TransferLeadership(bounded(t), ""))
	a.apply(structs.DeleteAllocation{ID: "a1"})
	b.awaitFree()
	for _, s := range []*server{a, b, c} {
		require.NoError(t, s.Close())
	}
	require.Empty(t, site.logs.String())
}

func TestDebugLogHasRaftAndRefusals(t *testing.T) {
	site := newSite(t)
	site.level.Set(slog.LevelDebug)
	require.Error(t, errorOf(site.open().try(structs.Pause(db))))
	require.Contains(t, site.logs.String(), "entering leader state")
	require.Contains(t, site.logs.String(), "reason=volume-not-found")
}

func TestFailureIsLoggedOncePerAttempt(t *testing.T) {
	site := newSite(t)
	site.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallAttach}, Times: 1})
	s := site.open()
	s.apply(append(world(), place("a1", "n1"))...)
	s.mounted("a1")
	lines := strings.Split(strings.TrimSpace(site.logs.String()), "\n")
	require.Len(t, lines, 2)
	require.Contains(t, lines[0], `level=WARN msg="a call failed" call=attach node=n1 volume=default/db attempt=1`)
	require.Contains(t, lines[1], "has succeeded")
}

// measured returns each gauge's value, counter's sum and timer's count.
func measured(sink *metrics.InmemSink) map[string]float64 {
	got := map[string]float64{}
	for _, interval := range sink.Data() {
		for name, gauge := range interval.Gauges {
			got[name] = float64(gauge.Value)
		}
		for name, counter := range interval.Counters {
			got[name] += counter.Sum
		}
		for name, sample := range interval.Samples {
			got[name] += float64(sample.Count)
		}
	}
	return got
}

func TestMetrics(t *testing.T) {
	sink, config := metrics.NewInmemSink(24*time.Hour, 48*time.Hour), metrics.DefaultConfig("")
	config.EnableHostname, config.EnableRuntimeMetrics = false, false
	require.NoError(t, errorOf(metrics.NewGlobal(config, sink)))
	t.Cleanup(func() { require.NoError(t, errorOf(metrics.NewGlobal(config, new(metrics.BlackholeSink)))) })

	site := newSite(t)
	site.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallStage}, Times: 1})
	s := behindDeadNode(site)
	require.NoError(t, s.Close())
	site.open(like(s)) // a term begins with its gauges

	// The gauges are set one at a time, so one's value says nothing of the others.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		got := measured(sink)
		assert.Positive(t, got["volclaim.oldest_past_claim_seconds"])
		assert.Subset(t, got, map[string]float64{
			"volclaim.claims;state=waiting": 1, "volclaim.claims;state=starting": 0,
			"volclaim.claims;state=mounted": 0, "volclaim.claims;state=past": 1,
			"volclaim.calls;step=attach": 1, "volclaim.calls;step=stage": 2, "volclaim.calls;step=mount": 1,
			"volclaim.call_errors;step=stage": 1, "volclaim.apply": 2,
		})
		assert.Contains(t, got, "volclaim.queue_depth")
	}, patience, 2*time.Millisecond)
}
