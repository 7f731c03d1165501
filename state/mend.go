package state

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// A call may keep failing because a step before it was undone behind our back, or
// because it is made with values that have been corrected since. The rules in this
// file deal with both. They run at a checkpoint, when no call is in flight.

const (
	failuresBeforeMending = 3
	mendInterval          = time.Hour

	// maxFormerMounts bounds what a site that lives long remembers.
	maxFormerMounts = 8

	// maxRemounts bounds the extra unmounts of one path.
	maxRemounts = 64
)

// mend follows a call's failure, which was just recorded. The steps before it are
// repeated at its third failure in a row, or at the first that is for good, and hourly after that.
// If a set-up call
// fails even then, the site is rebuilt, as soon as no allocation can be using it. mend
// reports whether it changed anything.
func (tx *txn) mend(s *work.Survey, r *work.Result, failure *tables.Failure) bool {
	site := s.Site
	if !tx.Format().MendsSteps() || tx.Maintenance != nil || r.Call == structs.CallAttach || r.Call == structs.CallUnmount {
		return false // nothing comes before those two
	}
	next := *failure
	sinceMended := time.Duration(tx.Now - failure.MendedAt).Abs() // the clock may have stepped back

	switch {
	case failure.Mending && work.Direction(r.Call) == tables.Up && !s.HasExtras() && s.Rebuildable():
		next.Mending = false
		tx.rebuild(s, &next)
		return true
	case (r.Permanent || failure.Attempts >= failuresBeforeMending) && sinceMended >= mendInterval:
		next.Mending, next.MendedAt = true, tx.Now
		if r.Permanent {
			next.NextTry = 0 // its backoff is the longest, and the repeats may change what it is called with
		}
		repeatStepsBefore(site, r.Call)
	default:
		return false
	}
	tx.updateStep(site, r.Call, r.Claim, func(step *tables.Step) {
		if step.Failure == failure {
			step.Failure = &next
		}
	})
	return true
}

// repeatStepsBefore asks for an extra of each confirmed step that comes before a call.
func repeatStepsBefore(site *tables.Site, call structs.Call) {
	if work.Direction(call) == tables.Up {
		if site.Attaches {
			site.Attach.AskForExtra(tables.Up)
		}
		if call == structs.CallMount {
			site.Stage.AskForExtra(tables.Up)
		}
		return
	}
	if call == structs.CallDetach && site.Skipped {
		return // this detach does not wait for the node's steps
	}
	for i := range site.FormerMounts {
		site.FormerMounts[i].Mount.AskForExtra(tables.Down)
	}
	if call == structs.CallDetach && site.StagingPath != "" {
		site.Stage.AskForExtra(tables.Down)
	}
}

// rememberMount keeps a mount whose unmount was just confirmed, to repeat that if the
// teardown fails. A plugin is likeliest to list a mount twice if it was made twice, so
// those are forgotten last.
func (tx *txn) rememberMount(site *tables.Site, claim structs.ClaimKey) {
	if !tx.Format().MendsSteps() {
		return
	}
	var former tables.LeftMount
	if left := site.LeftoverMounts.Edit(claim); left != nil {
		former = *left
	} else {
		former = tx.Claim(claim).AsLeftMount()
	}
	former.Mount = tables.Step{}
	if len(site.FormerMounts) >= maxFormerMounts {
		forgettable := slices.IndexFunc(site.FormerMounts, func(m tables.LeftMount) bool { return m.Remounts == 0 })
		site.FormerMounts = slices.Delete(site.FormerMounts, max(forgettable, 0), max(forgettable, 0)+1)
	}
	site.FormerMounts = append(site.FormerMounts, former)
}

// unmountAgain follows the success of an extra unmount. A plugin may list a path once for
// each time that it was mounted, so it gets as many extras as there were remounts.
func unmountAgain(site *tables.Site, claim structs.ClaimKey) {
	i := slices.IndexFunc(site.FormerMounts, func(m tables.LeftMount) bool { return m.Claim == claim && m.Remounts > 1 })
	if i >= 0 {
		site.FormerMounts[i].Remounts--
		site.FormerMounts[i].Mount.Repeat = tables.Down
	}
}

// correct lets a change to the volume, the node or the plugin reach the holders that
// are not mounted. It reports whether it changed anything.
func (tx *txn) correct(s *work.Survey) bool {
	if !s.NeedsCorrection() {
		return false
	}
	if s.Rebuildable() {
		tx.rebuild(s, nil)
		return true
	}
	// Another claim is using the attachment, so only the mounts are made anew.
	for _, c := range s.OutdatedClaims() {
		tx.putClaim(c, tx.takeMount(s.Site, c))
		tx.restart(tx.Claim(c.Key))
	}
	return true
}

// rebuild tears a site down beneath the claims that wait to be mounted there. They keep
// their place: each stays started until the detach is confirmed, and then starts anew.
func (tx *txn) rebuild(s *work.Survey, cause *tables.Failure) {
	for _, old := range s.List(tables.LiveClasses...) {
		c := tx.takeMount(s.Site, old)
		c.Failure = cause
		tx.putClaim(old, c)
	}
	s.Site.Phase = tables.TearingDown
}

// takeMount moves what may exist of a claim's mount to the site's leftover, and returns
// a copy of the claim without it.
func (tx *txn) takeMount(site *tables.Site, old *tables.Claim) *tables.Claim {
	c := *old
	c.Mount.Tidy() // no call is in flight
	tx.leaveMount(site, &c)
	c.Mount, c.Remounts = tables.Step{}, 0
	return &c
}

// restart takes a claim that has no mount back to waiting.
func (tx *txn) restart(old *tables.Claim) {
	c := *old
	c.TargetPath, c.Site.ExternalNodeID, c.Mount, c.Volume, c.Restarted = "", "", tables.Step{}, nil, true
	tx.putClaim(old, &c)
	tx.freed.add(c.Key.Volume)
}

// failureBeforeRestart returns the failure that a rebuild was meant to cure, if the
// call that has now failed is one that it was for.
func (tx *txn) failureBeforeRestart(site *tables.Site, r *work.Result) *tables.Failure {
	var c *tables.Claim
	if r.Call == structs.CallMount {
		c = tx.Claim(r.Claim)
	}
	if r.Call == structs.CallStage {
		c = tx.survey(site).Oldest[tables.Mounting]
	}
	if c == nil {
		return nil
	}
	return c.Failure
}
