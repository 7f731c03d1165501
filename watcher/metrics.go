package watcher

import (
	"time"

	metrics "github.com/hashicorp/go-metrics"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

const gaugeInterval = 10 * time.Second

func countCall(call structs.Call, failed bool) {
	step := []metrics.Label{{Name: "step", Value: string(call)}}
	metrics.IncrCounterWithLabels([]string{"volclaim", "calls"}, 1, step)
	if failed {
		metrics.IncrCounterWithLabels([]string{"volclaim", "call_errors"}, 1, step)
	}
}

// gauge is a metric's name, with its label if it has one.
type gauge struct{ name, label, value string }

func (g gauge) set(value float64) {
	var labels []metrics.Label
	if g.label != "" {
		labels = []metrics.Label{{Name: g.label, Value: g.value}}
	}
	metrics.SetGaugeWithLabels([]string{"volclaim", g.name}, float32(value), labels)
}

// reportGauges sets the gauges until the epoch ends. A sink keeps a gauge's last
// value, so one that no longer applies is set to zero, as all are in the end.
func (w *Watcher) reportGauges() {
	var last map[gauge]float64
	replace := func(values map[gauge]float64) {
		for g := range last {
			if _, ok := values[g]; !ok {
				g.set(0)
			}
		}
		for g, value := range values {
			g.set(value)
		}
		last = values
	}
	defer replace(nil)

	ticker := time.NewTicker(gaugeInterval)
	defer ticker.Stop()
	for {
		t, err := w.read()
		if err != nil {
			return
		}
		replace(w.measure(t))
		select {
		case <-ticker.C:
		case <-w.ctx.Done():
		}
	}
}

func (w *Watcher) measure(t *tables.Tables) map[gauge]float64 {
	sum := query.MeasureBacklog(t, w.clock.now().wall)
	queued := w.gates.Waiting() + w.queue.Count(func(k key) bool { return k.kind == siteKind || k.kind == fenceKind || k.kind == resourceKind })
	values := map[gauge]float64{
		{"claims", "state", string(structs.ClaimWaiting)}:  float64(t.Counts.Waiting),
		{"claims", "state", string(structs.ClaimStarting)}: float64(t.Counts.Starting),
		{"claims", "state", string(structs.ClaimMounted)}:  float64(t.Counts.Mounted),
		{"claims", "state", string(structs.ClaimPast)}:     float64(t.Counts.Past),

		{name: "oldest_blocked_claim_seconds"}: sum.OldestBlocked.Seconds(),
		{name: "oldest_past_claim_seconds"}:    sum.OldestPast.Seconds(),
		{name: "oldest_operation_seconds"}:     sum.OldestOperation.Seconds(),
		{name: "queue_depth"}:                  float64(queued),
		{name: "calls_overdue"}:                float64(w.running.countOverdue()),
	}
	for obstacle, n := range sum.Blocked {
		values[gauge{"blocked_claims", "obstacle", string(obstacle)}] = float64(n)
	}
	for call, n := range sum.Operations {
		values[gauge{"pending_operations", "step", string(call)}] = float64(n)
	}
	for kind, n := range sum.Findings {
		values[gauge{"findings", "kind", string(kind)}] = float64(n)
	}
	return values
}
