package rig

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/volclaim/volclaim/watcher"
)

// lifetime is how far the fake clock can move.
const lifetime = 100 * 365 * 24 * time.Hour

type clock struct {
	start, now time.Time
	skew       time.Duration // how far the leader's wall clock is ahead
	stepped    bool
	timers     []timer // by time, and then by arrival
}

type timer struct {
	at   time.Time
	fire func()
}

// Now returns the fake time.
func (c *clock) Now() time.Time { return c.now }

// wallClock returns the time as the leader's clock has it.
func (c *clock) wallClock() time.Time { return c.now.Add(c.skew) }

// maxSkew keeps the leader's clock within the dates that an entry can carry.
const maxSkew = 10 * 365 * 24 * time.Hour

// StepClock sets the leader's wall clock forward or back. No time passes, and
// later leaders have the same clock.
func (r *Rig) StepClock(d time.Duration) error {
	if d.Abs() > maxSkew || (r.skew+d).Abs() > maxSkew {
		return fmt.Errorf("the leader's clock can be wrong by at most %v", maxSkew)
	}
	r.skew, r.stepped = r.skew+d, true
	r.Storage.Hasten(max(d, 0))
	return nil
}

// Elapsed returns how far the fake time has moved.
func (c *clock) Elapsed() time.Duration { return c.now.Sub(c.start) }

func (c *clock) at(t time.Time, fire func()) {
	i := sort.Search(len(c.timers), func(i int) bool { return c.timers[i].at.After(t) })
	c.timers = slices.Insert(c.timers, i, timer{t, fire})
}

// fireDue fires one timer, and reports whether any was due.
func (c *clock) fireDue() bool {
	if len(c.timers) == 0 || c.timers[0].at.After(c.now) {
		return false
	}
	fire := c.timers[0].fire
	c.timers = c.timers[1:]
	fire()
	return true
}

// storageClock lets simulated calls take fake time.
type storageClock struct{ r *Rig }

func (c storageClock) Now() time.Time                  { return c.r.now }
func (c storageClock) After(d time.Duration, f func()) { c.r.at(c.r.now.Add(d), f) }

type timeoutKey struct{}

// withFakeTimeout notes a call's timeout for [storageClock.Await], and sets no real timer.
func withFakeTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithCancel(context.WithValue(ctx, timeoutKey{}, timeout))
}

// Await runs inside the one job that is active, and parks it.
func (c storageClock) Await(ctx context.Context, began, until time.Time) error {
	r, j := c.r, c.r.active
	timeout, known := ctx.Value(timeoutKey{}).(time.Duration)
	if !known { // a driver under test has made a context of its own
		timeout = watcher.DefaultCallTimeout
	}
	var err error
	if deadline := began.Add(timeout); until.After(deadline) {
		until, err = deadline, context.DeadlineExceeded
	}
	wake := make(chan struct{})
	r.at(until, func() { r.resume(j, wake) })
	j.parked <- struct{}{}
	select {
	case <-wake:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
