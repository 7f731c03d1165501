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

	// oneAtATimeFor is how long a plugin's word that it is busy is remembered.
	oneAtATimeFor = time.Hour
)

// pacing spaces out the retries of each step, and the calls of each plugin.
type pacing struct {
	mu        sync.Mutex
	random    *rand.Rand
	lastTurn  map[string]time.Time // by plugin
	busyUntil map[string]time.Time // likewise
}

// delay returns the backoff after so many failed attempts.
func (p *pacing) delay(attempts int) time.Duration {
	delay := firstDelay
	for i := 1; i < attempts && delay < lastDelay; i++ {
		delay *= 2
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Duration(float64(min(delay, lastDelay)) * (1 - jitter + 2*jitter*p.random.Float64()))
}

// takeTurn returns when a plugin's budget allows one more retry.
func (p *pacing) takeTurn(plugin string, now time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	turn := later(p.lastTurn[plugin], now.Add(-retryBurst*retryInterval)).Add(retryInterval)
	put(&p.lastTurn, plugin, turn)
	return turn
}

func (p *pacing) noteBusy(plugin string, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	put(&p.busyUntil, plugin, now.Add(oneAtATimeFor))
}

// oneAtATime reports whether a plugin takes only one call for a disk at once.
func (p *pacing) oneAtATime(plugin string, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.busyUntil[plugin].After(now)
}
