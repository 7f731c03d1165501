package watcher

import (
	"maps"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// waits moves the times on record to the monotonic clock. Each is converted once,
// when it is first seen, so a later step of the wall clock neither stretches a
// wait nor cuts it short.
type waits struct {
	mu    sync.Mutex
	byKey map[key]map[waitID]wait
}

// waitID names one of a key's waits.
type waitID struct {
	kind  waitKind
	call  structs.Call
	claim structs.ClaimKey // of a backoff
	path  string           // of a deadline: a claim that is set up anew has another
}

type waitKind uint8

const (
	deadlineWait waitKind = iota // until the call can no longer land
	backoffWait                  // until the call is tried again
	policyWait                   // until the policy fences or detaches by force
)

type wait struct {
	// recorded is the time that the store had when it was last seen, and
	// converted is the same on the monotonic clock.
	recorded  tables.Time
	converted time.Time

	// atLeast is what this watcher knows for itself. It stands even if the wall
	// clock leaps past the record, or the store drops the record for that reason.
	atLeast time.Time
}

func (w wait) ends() time.Time { return later(w.converted, w.atLeast) }

// ends returns when a wait ends, or zero if there is none. It calls convert only
// for a recorded time that is new.
func (ws *waits) ends(k key, id waitID, recorded tables.Time, convert func() time.Time) time.Time {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byKey[k][id]
	if recorded != w.recorded {
		w.recorded, w.converted = recorded, time.Time{}
		if recorded != 0 {
			w.converted = convert()
		}
		ws.put(k, id, w)
	}
	return w.ends()
}

// set notes a wait that this watcher is about to put on record.
func (ws *waits) set(k key, id waitID, recorded tables.Time, ends time.Time) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.put(k, id, wait{recorded: recorded, converted: ends})
}

// extend makes a wait last until a time at least, whatever the records say.
func (ws *waits) extend(k key, id waitID, until time.Time) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byKey[k][id]
	w.atLeast = later(w.atLeast, until)
	ws.put(k, id, w)
}

// drop forgets those of a key's waits that are known to be over early.
func (ws *waits) drop(k key, over func(waitID) bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	maps.DeleteFunc(ws.byKey[k], func(id waitID, _ wait) bool { return over(id) })
}

func (ws *waits) put(k key, id waitID, w wait) {
	if ws.byKey[k] == nil {
		put(&ws.byKey, k, map[waitID]wait{})
	}
	ws.byKey[k][id] = w
}

// prune forgets those of a key's waits that are over by both clocks.
func (ws *waits) prune(k key, now moment) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.pruneLocked(k, now)
}

// pruneAll forgets all waits that are over by both clocks.
func (ws *waits) pruneAll(now moment) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for k := range ws.byKey {
		ws.pruneLocked(k, now)
	}
}

func (ws *waits) pruneLocked(k key, now moment) {
	maps.DeleteFunc(ws.byKey[k], func(_ waitID, w wait) bool { return !w.ends().After(now.steady) && w.recorded <= now.wall })
	if len(ws.byKey[k]) == 0 {
		delete(ws.byKey, k)
	}
}

// waitEnds converts a time on record that is at most limit away. One that seems
// further off was written by a clock that was ahead of this one.
func (w *Watcher) waitEnds(k key, id waitID, recorded tables.Time, limit time.Duration, now moment) time.Time {
	return w.waits.ends(k, id, recorded, func() time.Time { return now.steadyAt(min(recorded, now.wall.Add(limit))) })
}

// recheckInterval is how often the watcher looks whether a wall clock that is
// behind the records has been put right.
const recheckInterval = time.Minute

// byBothClocks returns when to act on a wait that the store has to see ended
// too, which judges by the wall clock.
func byBothClocks(ends time.Time, recorded tables.Time, now moment) time.Time {
	if ends.After(now.steady) || recorded <= now.wall {
		return ends
	}
	return now.steadyAt(min(recorded, now.wall.Add(recheckInterval)))
}
