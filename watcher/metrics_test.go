package watcher

import (
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metrics "github.com/hashicorp/go-metrics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

// gaugeSink keeps the last value of each gauge, as a real sink does.
type gaugeSink struct {
	metrics.BlackholeSink
	mu     sync.Mutex
	values map[string]float32
}

func (s *gaugeSink) SetGaugeWithLabels(key []string, value float32, labels []metrics.Label) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strings.Join(key[1:], ".")
	for _, label := range labels {
		name += " " + label.Name + "=" + label.Value
	}
	if value == 0 {
		delete(s.values, name)
	} else {
		put(&s.values, name, value)
	}
}

func (s *gaugeSink) gauges() map[string]float32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.values)
}

func collectGauges(t *testing.T) *gaugeSink {
	sink, config := new(gaugeSink), metrics.DefaultConfig("")
	config.EnableHostname, config.EnableRuntimeMetrics = false, false
	_, err := metrics.NewGlobal(config, sink)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := metrics.NewGlobal(config, new(metrics.BlackholeSink))
		assert.NoError(t, err)
	})
	return sink
}

func TestGaugesCoverEveryBlockedClaimAndDoNotLinger(t *testing.T) {
	sink := collectGauges(t)
	bubble(t, func(t *testing.T, h *host) {
		h.lead(healthy)
		h.place("p", "leaving", "dead")
		synctest.Wait()
		h.commit(structs.UpsertNode{ID: "dead", Down: true}, structs.UpsertAllocation{ID: "leaving@dead", Node: "dead", Stop: true})
		pass(time.Minute)
		h.depose()
		h.lead(failing(structs.CallAttach))
		h.place("p", "starting", "n")
		pass(time.Minute)
		assert.Equal(t, map[string]float32{
			"claims state=mounted": 1, "claims state=starting": 1, "queue_depth": 1, "oldest_blocked_claim_seconds": 120,
			"blocked_claims obstacle=node-down": 1, "blocked_claims obstacle=call-failing": 1,
		}, sink.gauges())

		h.commit(structs.UpsertNode{ID: "dead"})
		pass(gaugeInterval)
		assert.NotContains(t, sink.gauges(), "blocked_claims obstacle=node-down")
		assert.InDelta(t, 70, sink.gauges()["oldest_blocked_claim_seconds"], 0)

		h.depose()
		assert.Empty(t, sink.gauges())
	})
}

func TestGaugesCoverProvisioningAndFindings(t *testing.T) {
	sink := collectGauges(t)
	bubble(t, func(t *testing.T, h *host) {
		audited(h, healthy).list("v n other")
		h.commit(structs.UpsertPlugin(provisioningPlugin("p")), create("p", "db"))
		pass(30*time.Minute - time.Second)
		assert.Subset(t, sink.gauges(), map[string]float32{
			"pending_operations step=create": 1, "oldest_operation_seconds": 1799, "findings kind=stray-attachment": 1,
		})
	})
}
