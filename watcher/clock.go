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

// steadyAt converts a time of the wall clock as it stands at m.
func (m moment) steadyAt(t tables.Time) time.Time { return m.steady.Add(time.Duration(t - m.wall)) }

// wallAt is the reverse of steadyAt. Zero stays zero.
func (m moment) wallAt(t time.Time) tables.Time {
	if t.IsZero() {
		return 0
	}
	return m.wall.Add(t.Sub(m.steady))
}

// clock reads the time. A caller of Pull keeps time itself, so its Now is both
// clocks. Run waits on the system's timers, and so counts on the system's clock.
type clock struct {
	read     func() time.Time
	onSystem atomic.Bool

	// These are one instant, by read and by the system.
	origin, systemOrigin time.Time
}

func newClock(read func() time.Time) *clock {
	return &clock{read: read, origin: read(), systemOrigin: time.Now()}
}

func (c *clock) now() moment {
	t := c.read()
	if c.onSystem.Load() {
		return moment{tables.At(t), c.origin.Add(time.Since(c.systemOrigin))}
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
