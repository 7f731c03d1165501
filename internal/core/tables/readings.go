package tables

import (
	"maps"
	"sync"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// usageLifetime is how long a reading is shown if no other follows it.
const usageLifetime = 3 * time.Minute

// Readings is the latest usage of each disk, as this server was told. It is no part of the state:
// it differs between servers, changes beneath a snapshot, and no rule reads it. It is safe for
// concurrent use, and nil has none.
type Readings struct {
	mu       sync.RWMutex
	latest   map[Disk]structs.Usage
	prunedAt time.Time
}

// Put notes a reading.
func (r *Readings) Put(d Disk, u structs.Usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil {
		r.latest = map[Disk]structs.Usage{}
	}
	if u.At.Sub(r.prunedAt).Abs() > usageLifetime {
		maps.DeleteFunc(r.latest, func(_ Disk, old structs.Usage) bool { return !current(old, u.At) })
		r.prunedAt = u.At
	}
	r.latest[d] = u
}

// Of returns a disk's usage, or nil if it has no current reading.
func (r *Readings) Of(d Disk, now time.Time) *structs.Usage {
	if r == nil {
		return nil
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if u, ok := r.latest[d]; ok && current(u, now) {
		return new(u)
	}
	return nil
}

// Each calls do with every current reading. It must not use r.
func (r *Readings) Each(now time.Time, do func(Disk, structs.Usage)) {
	if r == nil {
		return
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for d, u := range r.latest {
		if current(u, now) {
			do(d, u)
		}
	}
}

func current(u structs.Usage, now time.Time) bool {
	return now.Sub(u.At).Abs() <= usageLifetime
}
