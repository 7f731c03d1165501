package watcher

import (
	"maps"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// timerID names a backoff, or a wait of the policy.
type timerID struct {
	kind  work.WaitKind
	call  structs.Call
	claim structs.ClaimKey
}

// timer is a date on record, moved to the monotonic clock. That is done once, when the
// date is first seen. So the wait runs on through an election, and a later step of the
// wall clock neither stretches it nor cuts it short.
type timer struct {
	date tables.Time
	ends time.Time
}

// timerEnds returns when a date on record is reached, or zero if the date is. One that is
// more than limit away was written by a clock that was ahead of this one.
func (r *record) timerEnds(id timerID, date tables.Time, limit time.Duration, now moment) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case date == 0:
		delete(r.timers, id)
	case date != r.timers[id].date:
		put(&r.timers, id, timer{date, now.steadyAt(min(date, now.wall.Add(limit)))})
	}
	return r.timers[id].ends
}

// dropOldTimers forgets the timers that are over by both clocks.
func (r *record) dropOldTimers(now moment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.timers, func(_ timerID, t timer) bool { return !t.ends.After(now.steady) && t.date <= now.wall })
}

// recheckInterval is how often the watcher looks whether a wall clock that is
// behind the records has been put right.
const recheckInterval = time.Minute

// byBothClocks returns when to act on a timer that the store has to see ended
// too, which judges by the wall clock.
func byBothClocks(ends time.Time, date tables.Time, now moment) time.Time {
	if ends.After(now.steady) || date <= now.wall {
		return ends
	}
	return now.steadyAt(min(date, now.wall.Add(recheckInterval)))
}
