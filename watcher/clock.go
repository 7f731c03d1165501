package watcher

import (
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
)

// moment is one reading of both clocks. Throughout this package a [tables.Time]
// is on the wall clock, and a [time.Time] on the monotonic one.
type moment struct {
	// wall is what the records are dated by. It may step either way.
	wall tables.Time

	// steady is what waits are counted on. It means nothing to another watcher.
	steady time.Time
}

// before returns the moment that was d earlier.
func (m moment) before(d time.Duration) moment { return moment{m.wall.Add(-d), m.steady.Add(-d)} }

// steadyAt converts a time of the wall clock as it stands at m.
func (m moment) steadyAt(t tables.Time) time.Time { return m.steady.Add(time.Duration(t - m.wall)) }

// wallAt is the reverse of steadyAt. Zero stays zero.
func (m moment) wallAt(t time.Time) tables.Time {
	if t.IsZero() {
		return 0
	}
	return m.wall.Add(t.Sub(m.steady))
}

// clock reads the time. A caller of Pull keeps time itself. Run waits on the
// system's timers, and so counts on the system's monotonic clock.
type clock struct {
	wall     func() time.Time
	steady   func() time.Time // nil if wall serves as both
	onSystem atomic.Bool

	// These are one instant, by the caller's monotonic clock and by the system's.
	origin, systemOrigin time.Time
}

func newClock(wall, steady func() time.Time) *clock {
	c := &clock{wall: wall, steady: steady}
	c.origin, c.systemOrigin = c.now().steady, time.Now()
	return c
}

func (c *clock) now() moment {
	t := c.wall()
	switch {
	case c.onSystem.Load():
		return moment{tables.At(t), c.origin.Add(time.Since(c.systemOrigin))}
	case c.steady != nil:
		return moment{tables.At(t), c.steady()}
	}
	return moment{tables.At(t), t}
}

// earlier returns the earlier of two times, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// later returns the later of two times, where zero means long ago.
func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
