package watcher

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// record is all that a watcher remembers of one key, beyond what the store says.
type record struct {
	// These belong to whoever holds the key. The queue gives it to one at a time.
	unsent   *report    // a command that the log has not acknowledged
	lastCall failedCall // zero unless it failed
	turn     time.Time  // when the plugin's budget lets the next retry go

	capacity capacityReading

	// Questions go to the controller or to the node, each at its own pace.
	controllerPoll, nodePoll poll

	// mu guards the rest, which explanations, the sweep and other keys look at too.
	mu        sync.Mutex
	status    status
	timers    map[timerID]timer
	deadlines map[callID]deadline
}

// records has a record for each key that has work to do, or a wait to count.
type records struct {
	mu    sync.Mutex
	byKey map[key]*record
}

// open returns a key's record, which it makes if need be.
func (rs *records) open(k key) *record {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byKey[k] == nil {
		put(&rs.byKey, k, new(record))
	}
	return rs.byKey[k]
}

// peek returns a key's record, or an empty one that is not kept.
func (rs *records) peek(k key) *record {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return cmp.Or(rs.byKey[k], new(record))
}

func (rs *records) drop(k key) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.byKey, k)
}

func (rs *records) list() []*record {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Collect(maps.Values(rs.byKey))
}

// retire is the plan for a key whose subject is gone or finished. Its record stays for
// as long as one of its calls may still land, as the subject may come back.
func (w *Watcher) retire(k key, r *record, now moment) plan {
	if ends := r.lastDeadline(); ends.After(now.steady) {
		return plan{lookAgain: ends}
	}
	w.records.drop(k)
	return plan{}
}

const (
	firstPollDelay = 500 * time.Millisecond
	lastPollDelay  = 30 * time.Second
)

// poll spaces out a question whose answer is "not yet". That is no failure, and
// leaves no trace in the log.
type poll struct {
	delay time.Duration
	next  time.Time // zero until it has been asked
}

// asked doubles the delay.
func (p *poll) asked(now time.Time) {
	p.delay = min(max(2*p.delay, firstPollDelay), lastPollDelay)
	p.next = now.Add(p.delay)
}

// put writes to a map, which it makes if need be.
func put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[k] = v
}
