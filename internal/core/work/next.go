package work

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Tasks yields the calls that the site needs and whose turn has come, in the
// order of preference. Each may still have an obstacle; of the calls for the site's
// claims that share one, only the first is yielded.
func (s *Survey) Tasks(yield func(Task) bool) { s.tasks(nil, yield) }

// tasks is the one place that says which calls a site needs. Given a claim, it looks at
// no more claims than can stand before that one, so that a caller can ask about one of many.
func (s *Survey) tasks(only *tables.Claim, yield func(Task) bool) {
	site, more := s.Site, true
	offer := func(task Task) bool {
		more = more && yield(task)
		return more
	}

	// The calls for a site's claims all go to one node. If the first has an obstacle so
	// have the rest, and there may be thousands.
	offerEach := func(call structs.Call, class tables.Class) {
		s.eachClaim(class, only, func(c *tables.Claim) bool {
			task := s.mountTask(call, c.AsLeftMount(), false)
			return offer(task) && task.Obstacle == ""
		})
	}

	// Extras come before the failing call that they are meant to mend.
	if s.wantsExtras(tables.Down) {
		for _, m := range site.FormerMounts {
			if m.Mount.Repeats(tables.Down) {
				offer(s.mountTask(structs.CallUnmount, m, site.Skipped))
			}
		}
		if site.Stage.Repeats(tables.Down) {
			offer(s.siteTask(structs.CallUnstage))
		}
	}

	// Teardown.
	if s.Detachable() && site.Attach.MayExist() {
		offer(s.siteTask(structs.CallDetach))
	}
	for _, class := range tables.ToUnmount {
		offerEach(structs.CallUnmount, class)
	}
	for m := range site.LeftoverMounts.All {
		if !offer(s.mountTask(structs.CallUnmount, m, true)) {
			return
		}
	}
	if site.Phase != tables.InUse && site.Stage.MayExist() && site.LeftoverMounts.Len() == 0 && s.Oldest.ToUnmount() == nil {
		offer(s.siteTask(structs.CallUnstage))
	}

	// Set-up.
	if s.wantsSetUp() {
		if site.Attach.Repeats(tables.Up) {
			offer(s.siteTask(structs.CallAttach))
		}
		if site.Stage.Repeats(tables.Up) && site.Mountable() {
			offer(s.siteTask(structs.CallStage))
		}
		if !site.Mountable() {
			offer(s.siteTask(site.Next()))
			return
		}
		offerEach(structs.CallMount, tables.Mounting)
	}

	// An expansion goes last, so that it keeps no claim waiting.
	if s.expandable() {
		offer(s.expandTask())
	}
}

// eachClaim yields the claims of a class. Given a claim, it yields that one if it is
// of the class, and otherwise the oldest, unless that is another holder being mounted.
func (s *Survey) eachClaim(class tables.Class, only *tables.Claim, yield func(*tables.Claim) bool) {
	switch oldest := s.Oldest[class]; {
	case only == nil:
		for c := range s.Claims(class) {
			if !yield(c) {
				return
			}
		}
	case only.Class() == class:
		yield(only)
	case oldest != nil && class != tables.Mounting:
		yield(oldest)
	}
}

// wantsSetUp reports whether a holder is waiting to be mounted here.
func (s *Survey) wantsSetUp() bool {
	return s.Site.Phase == tables.InUse && s.Oldest[tables.Mounting] != nil
}

// wantsExtras reports whether the call that extras in a direction would mend is still needed.
func (s *Survey) wantsExtras(d tables.Direction) bool {
	if d == tables.Up {
		return s.wantsSetUp()
	}
	return s.Site.Phase != tables.InUse && (s.Site.Stage.MayExist() || s.Site.Attach.MayExist())
}

// HasExtras reports whether an extra is still to be made.
func (s *Survey) HasExtras() bool {
	for task := range s.Tasks {
		if task.Extra() {
			return true
		}
	}
	return false
}

// Next returns the call to make now, going by the records.
func (s *Survey) Next(now tables.Time) (next Task, found bool) {
	next, due := s.Choose(now, func(task Task) tables.Time {
		if s.t.Unsettled(task.SettleUntil(), now) {
			return max(task.Due(), now+1) // whatever its date, it must not take another call's turn
		}
		return task.Due()
	})
	return next, next.Call != "" && due <= now
}

// Choose picks among the calls that can be made, given when each is due. Of those that
// are due now it takes a first attempt before a retry, and the retry that has waited
// longest, so that one failing step starves no other. If none is due yet, it takes the one
// that will be first. With no call to make at all, it returns the zero task.
func (s *Survey) Choose(now tables.Time, dueAt func(Task) tables.Time) (best Task, bestDue tables.Time) {
	for task := range s.Tasks {
		if task.Obstacle != "" || task.AwaitsCheckpoint {
			continue
		}
		due := max(dueAt(task), now)
		if due == now && task.Step.Failure == nil {
			return task, now
		}
		first, sooner := best.Call == "", due < bestDue
		if first || sooner || due == now && task.Step.Failure.Index < best.Step.Failure.Index {
			best, bestDue = task, due
		}
	}
	return best, bestDue
}

// TaskFor returns the one of [Survey.Tasks] that a starting or past claim waits
// for: its own call if that has come, or else the site's first in its direction.
func (s *Survey) TaskFor(c *tables.Claim) (next Task, found bool) {
	direction := tables.Down
	if c.Class() == tables.Mounting && s.Site.Phase == tables.InUse {
		direction = tables.Up
	}
	s.tasks(c, func(task Task) bool {
		if task.Extra() || task.Call == structs.CallNodeExpand || Direction(task.Call) != direction {
			return true
		}
		own := task.Claim == c.Key || task.Call == structs.CallDetach
		if own || !found {
			next, found = task, true
		}
		return !own
	})
	return next, found
}

// LeftoverTask returns the one of [Survey.Tasks] that the site's leftover waits for.
func (s *Survey) LeftoverTask() (Task, bool) {
	for task := range s.Tasks {
		if !task.Extra() && (task.Leftover || s.Site.Stray) {
			return task, true
		}
	}
	return Task{}, false
}
