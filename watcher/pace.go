package watcher

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/server/queue"
	"github.com/volclaim/volclaim/structs"
)

const (
	firstDelay = time.Second
	lastDelay  = 5 * time.Minute
	jitter     = 0.2

	retryInterval = 10 * time.Millisecond // between any two retries, on average
	retryBurst    = 100

	callsPerNode     = 16
	callsPerPlugin   = 256 // first attempts; once for controllers, once for nodes
	retriesPerPlugin = 64  // likewise
)

var (
	reviewGates = []queue.Gate{{Kind: "review", Width: 256}}
	fenceGates  = []queue.Gate{{Kind: "fence", Width: 64}}
)

// callGates returns the limits that a call counts against, the narrowest first.
func callGates(site *tables.Site, task work.Task) []queue.Gate {
	plugin, gates := site.Volume.Plugin, make([]queue.Gate, 0, 3)
	side := "node"
	if task.Controller == "" {
		gates = append(gates, queue.Gate{Kind: "node", A: plugin, B: task.Node.Ref.ID, Width: callsPerNode})
	} else {
		side = "controller"
		gates = append(gates, queue.Gate{Kind: "disk", A: plugin, B: site.Volume.ExternalID, Width: 1})
	}
	if task.Call == structs.CallAttach {
		gates = append(gates, queue.Gate{Kind: "machine", A: plugin, B: site.ExternalNodeID, Width: 1})
	}
	if task.Step.Failure != nil {
		return append(gates, queue.Gate{Kind: "retries", A: plugin, B: side, Width: retriesPerPlugin})
	}
	return append(gates, queue.Gate{Kind: "plugin", A: plugin, B: side, Width: callsPerPlugin})
}

// backoff returns the delay after so many failed attempts.
func (w *Watcher) backoff(attempts int) time.Duration {
	delay := firstDelay
	for i := 1; i < attempts && delay < lastDelay; i++ {
		delay *= 2
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Duration(float64(min(delay, lastDelay)) * (1 - jitter + 2*jitter*w.random.Float64()))
}

// pacer spaces out retries. Each key is given its turn once and keeps it, so a
// long line is not sorted again at every turn.
type pacer struct {
	next  tables.Time
	turns map[key]tables.Time
}

// retryTurn returns when the overall rate limit lets a key retry.
func (w *Watcher) retryTurn(k key, now tables.Time) tables.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := &w.retries
	if turn, ok := p.turns[k]; ok {
		return turn
	}
	if p.turns == nil {
		p.turns = map[key]tables.Time{}
	}
	p.next = max(p.next, now.Add(-retryBurst*retryInterval)).Add(retryInterval)
	p.turns[k] = p.next
	return p.next
}

func (w *Watcher) forgetRetry(k key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.retries.turns, k)
}
