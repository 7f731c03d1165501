package watcher

import (
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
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

// emitGauges reads unfinished work only, so it costs nothing when idle.
func (w *Watcher) emitGauges() {
	t, err := w.read()
	if err != nil {
		return
	}
	for state, count := range map[structs.ClaimState]int{
		structs.ClaimWaiting: t.Counts.Waiting, structs.ClaimStarting: t.Counts.Starting,
		structs.ClaimMounted: t.Counts.Mounted, structs.ClaimPast: t.Counts.Past,
	} {
		metrics.SetGaugeWithLabels([]string{"volclaim", "claims"}, float32(count), []metrics.Label{{Name: "state", Value: string(state)}})
	}
	now := tables.At(w.cfg.Now())
	oldest := now
	for site := range t.Unfinished().All {
		if t.Counts.Past == 0 {
			break
		}
		for _, c := range work.NewSurvey(t, site).List(tables.Interrupted, tables.Unmounted) {
			oldest = min(oldest, c.Since)
		}
	}
	metrics.SetGauge([]string{"volclaim", "oldest_past_claim_seconds"}, float32(time.Duration(now-oldest).Seconds()))
	// The queue always holds the next sweep.
	metrics.SetGauge([]string{"volclaim", "queue_depth"}, float32(w.queue.Len()+w.gates.Waiting()-1))
}
