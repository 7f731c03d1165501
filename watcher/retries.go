package watcher

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	firstDelay   = time.Second
	lastDelay    = 5 * time.Minute
	jitter       = 0.2
	longestDelay = time.Duration(float64(lastDelay) * (1 + jitter))

	retryInterval = 10 * time.Millisecond // between two retries of one plugin, on average
	retryBurst    = 100
)

// retries spaces out the retries of each step, and those of each plugin.
type retries struct {
	mu       sync.Mutex
	random   *rand.Rand
	lastTurn map[string]time.Time // by plugin

	// Each key is given its turn once and keeps it, so a long line is not sorted
	// again at every turn, and the time that an explanation shows stays true.
	turns map[key]time.Time
}

// delay returns the backoff after so many failed attempts.
func (r *retries) delay(attempts int) time.Duration {
	delay := firstDelay
	for i := 1; i < attempts && delay < lastDelay; i++ {
		delay *= 2
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Duration(float64(min(delay, lastDelay)) * (1 - jitter + 2*jitter*r.random.Float64()))
}

// turn returns when a plugin's budget lets a key retry.
func (r *retries) turn(k key, plugin string, now time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if turn, ok := r.turns[k]; ok {
		return turn
	}
	if r.turns == nil {
		r.turns, r.lastTurn = map[key]time.Time{}, map[string]time.Time{}
	}
	turn := later(r.lastTurn[plugin], now.Add(-retryBurst*retryInterval)).Add(retryInterval)
	r.turns[k], r.lastTurn[plugin] = turn, turn
	return turn
}

func (r *retries) forget(k key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.turns, k)
}
