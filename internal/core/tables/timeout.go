package tables

import (
	"cmp"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// This file says how long a call may take, and how long after it began it may still land.
//
// Invariant: a call's timeout is at most two thirds of its settle time. Otherwise the
// opposite call could begin while it is still under way.

// defaultCopyTimeout is how long the first long attempt at a copy may take.
const defaultCopyTimeout = 20 * time.Minute

// SettleTimeAfter returns the shortest settle time for a call with some timeout.
func SettleTimeAfter(timeout time.Duration) time.Duration { return timeout / 2 * 3 }

func timeoutWithin(settleTime time.Duration) time.Duration { return settleTime / 3 * 2 }

// SettleTime is the policy's, or the default.
func (m *Meta) SettleTime() time.Duration {
	return cmp.Or(m.Policy.SettleTime, structs.DefaultSettleTime)
}

// CallTimeout returns how long a call to the fencer may take, given the engine's limit.
func (m *Meta) CallTimeout(limit time.Duration) time.Duration {
	return min(limit, timeoutWithin(m.SettleTime()))
}

// SettleTimeOf returns the plugin's own settle time or else the policy's, lengthened to suit its call timeout.
func (t *Tables) SettleTimeOf(plugin string) time.Duration {
	p := t.Plugin(plugin)
	if p == nil {
		return t.SettleTime()
	}
	return max(cmp.Or(p.SettleTime, t.SettleTime()), SettleTimeAfter(p.CallTimeout))
}

// LongestSettleTime returns the longest of the policy's and every plugin's.
func (t *Tables) LongestSettleTime() time.Duration {
	longest := t.SettleTime()
	for p := range t.Plugins().All {
		longest = max(longest, t.SettleTimeOf(p.Spec.ID))
	}
	return longest
}

// CallTimeoutOf returns how long a call to a plugin may take: its own timeout, or else the engine's limit.
func (t *Tables) CallTimeoutOf(plugin string, limit time.Duration) time.Duration {
	if p := t.Plugin(plugin); p != nil && p.CallTimeout != 0 {
		return p.CallTimeout
	}
	return min(limit, timeoutWithin(t.SettleTimeOf(plugin)))
}

// CopyTimeout returns how long the next attempt at making r may take, or zero if that is
// an ordinary call. Some plugins begin a copy anew at each repeat, so it would never finish
// unless one attempt were long enough: each that runs out of time doubles the next.
//
// Most storage takes a snapshot at once, so the first attempt at one is an ordinary call.
func (t *Tables) CopyTimeout(r *Resource) time.Duration {
	doublings := r.Timeouts
	if r.Key.Snapshot {
		doublings--
	}
	if !t.Format().WaitsForCopies() || r.Source.ID == "" || doublings < 0 {
		return 0
	}
	// A settle time below the default says that this storage is quicker than most.
	timeout := min(defaultCopyTimeout, 10*timeoutWithin(t.SettleTimeOf(r.Plugin)))
	timeout = max(timeout, t.CallTimeoutOf(r.Plugin, 0))
	for ; doublings > 0 && timeout < structs.MaxCallTimeout; doublings-- {
		timeout *= 2
	}
	return min(timeout, structs.MaxCallTimeout)
}

// CreateSettleTime returns the settle time of the call that makes r.
func (t *Tables) CreateSettleTime(r *Resource) time.Duration {
	return max(t.SettleTimeOf(r.Plugin), SettleTimeAfter(t.CopyTimeout(r)))
}
