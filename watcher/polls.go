package watcher

import (
	"sync"
	"time"
)

const (
	firstPollDelay = 500 * time.Millisecond
	lastPollDelay  = 30 * time.Second
)

// polls spaces out the questions whose answer is "not yet". They are no failures,
// and leave no trace in the log.
type polls struct {
	mu    sync.Mutex
	byKey map[key]poll
}

type poll struct {
	delay time.Duration
	next  time.Time
}

// next returns when to ask again, or zero if nothing was asked yet.
func (ps *polls) next(k key) time.Time {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.byKey[k].next
}

// asked doubles the delay.
func (ps *polls) asked(k key, now time.Time) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delay := min(max(2*ps.byKey[k].delay, firstPollDelay), lastPollDelay)
	put(&ps.byKey, k, poll{delay, now.Add(delay)})
}

func (ps *polls) forget(keys ...key) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, k := range keys {
		delete(ps.byKey, k)
	}
}
