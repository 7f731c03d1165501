package state

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// lead hands over to a new watcher. The old one may be acting on any intent at
// this moment, even on one that was refused before.
func (tx *txn) lead(cmd work.Lead) {
	if cmd.Epoch == tx.Epoch {
		return
	}
	first := tx.Epoch == 0
	tx.Epoch, tx.EpochIndex, tx.wake.Epoch = cmd.Epoch, tx.Index, true
	if first && tx.Format().TrustsFirstWatcher() {
		return // Only a watcher acts on an intent, and there has been none.
	}
	for _, old := range tx.Unfinished().List() {
		site := old.Clone()
		tx.updateAllSteps(site, func(step *tables.Step) {
			if step.Intent != tables.Idle {
				tx.mayLandAt(site, step, step.Intent, tx.Now)
				step.Attempt()
			}
		})
		tx.putSite(old, site)
	}
	tx.doubtResourceCalls()
	tx.doubtFenceCalls()
}

// checkpoint records a result, and does all that has to wait for a moment at
// which no call is in flight at the site.
func (tx *txn) checkpoint(cmd work.Checkpoint) {
	old := tx.Site(cmd.Site)
	if old == nil || old.ID != cmd.SiteID {
		return
	}
	site, result := old.Clone(), cmd.Result
	current := cmd.Epoch == tx.Epoch && cmd.Turn == site.Turn
	if current && cmd.Settled != (work.Settled{}) {
		tx.endDeadlines(site, cmd.Settled)
	}

	// Even a stale result can tell of a call that may still land.
	var failure *tables.Failure
	if result != nil {
		direction := work.Direction(result.Call)
		tx.updateStep(site, result.Call, result.Claim, func(step *tables.Step) {
			if result.Outcome == work.Unknown {
				tx.mayLandAt(site, step, direction, result.Began)
			}
			if current && step.Intent == direction {
				tx.record(site, step, result, cmd.Boots != site.Boots)
				failure = step.Failure
			}
		})
	}
	if !current {
		tx.putSite(old, site)
		return
	}
	site.Turn = tx.NextSerial()
	if result != nil && result.Call == structs.CallNodeExpand {
		tx.recordNodeExpand(site, result)
	}

	s := tx.tidy(site)
	changed := failure != nil && tx.mend(s, result, failure)
	if changed || tx.correct(s) {
		s = tx.tidy(site)
	}
	if at := s.ForceDetachAt(); at != 0 && at <= tx.Now {
		tx.forceDetach(site)
		s = tx.survey(site)
	}
	if s.Releasable() {
		tx.release(s)
	}
	if at, ok := s.ExpiresAt(); ok && !tx.Unsettled(at, tx.Now) {
		tx.putSite(old, nil)
		return
	}
	tx.review(old, site)
	if cmd.Resign {
		tx.withdrawIntents(tx.Site(cmd.Site))
	}
}

// endDeadlines follows the watcher's word that unanswered calls are over. One that sets
// something up may have landed until just now, so it overtakes the decisions made before.
func (tx *txn) endDeadlines(site *tables.Site, over work.Settled) {
	end := func(step *tables.Step, over tables.Time) {
		if step.EndDeadlines(over) && tx.Format().CountsSettleTime() {
			site.UsedIndex = tx.Index
		}
	}
	end(&site.Attach, over.Controller)
	classes := tables.UnfinishedClasses
	if tx.Format().CountsSettleTime() && over.Node != 0 {
		classes = tables.StartedClasses // a mount that has succeeded since has its deadline still
	}
	tx.updateNodeSteps(site, classes, func(step *tables.Step) { end(step, over.Node) })
}

// release ends an attachment whose detach is confirmed. Its past claims go, and those
// for which it was being rebuilt go back to waiting.
func (tx *txn) release(s *work.Survey) {
	for _, c := range s.List(tables.NothingToUnmount...) {
		tx.putClaim(c, nil)
	}
	for _, c := range s.List(tables.LiveClasses...) {
		tx.restart(c)
	}
	if s.Site.Stray {
		tx.strayDetached(s.Site)
	}
	s.Site.Phase, s.Site.Stray = tables.Released, false
}

// mayLand is [tables.Step.MayLand] for a call to a plugin that began at some time.
func (tx *txn) mayLand(plugin string, step *tables.Step, direction tables.Direction, began tables.Time) bool {
	return step.MayLand(direction, began.Add(tx.SettleTimeOf(plugin)))
}

// mayLandAt is mayLand for a step of a site, whose use also overtakes earlier decisions.
func (tx *txn) mayLandAt(site *tables.Site, step *tables.Step, direction tables.Direction, began tables.Time) {
	if tx.mayLand(site.Volume.Plugin, step, direction, began) {
		site.UsedIndex = tx.Index
	}
}

// record takes in the answer to the step's intent. rebooted says that the machine's
// mounts have been put in doubt since the call began.
func (tx *txn) record(site *tables.Site, step *tables.Step, r *work.Result, rebooted bool) {
	kind, up, extra := work.KindOf(r.Call), step.Intent == tables.Up, step.IntendsExtra()
	if r.Outcome != work.Refused {
		step.Attempt()
		if up {
			step.Vouched, site.UsedIndex = false, tx.Index
		}
	}
	if r.Call == structs.CallAttach {
		tx.noteAttachAnswer(site, r)
	}

	// Storage that has never known the disk has nothing to detach.
	neverAttached := r.Call == structs.CallDetach && r.NotFound && site.Attachable == tables.AttachNotFound
	failed := r.Outcome != work.Succeeded && !neverAttached
	// A success proves nothing after a reboot, or while a set-up call may land after it.
	overtaken := !kind.OnController && rebooted || !up && step.UpUntil > r.Began
	switch {
	case extra:
		step.EndExtra()
		if r.Call == structs.CallUnmount && r.Outcome == work.Succeeded {
			unmountAgain(site, r.Claim)
		}
	case failed:
		step.Fail(tx.failure(cmp.Or(step.Failure, tx.failureBeforeRestart(site, r)), r))
		if up && !kind.OnController && tx.Format().MendsSteps() {
			site.Unsound = true
		}
	case overtaken:
		step.Retry()
	case up:
		step.Confirm()
		tx.noteSetUp(site, r.Call)
	default:
		step.Undo()
		if r.Call == structs.CallUnmount {
			tx.rememberMount(site, r.Claim)
		}
	}
}

// noteAttachAnswer keeps what an answer to the attach says of the disk.
func (tx *txn) noteAttachAnswer(site *tables.Site, r *work.Result) {
	if r.Outcome == work.Succeeded {
		site.PublishContext = tables.ShareMap(r.PublishContext)
	}
	switch {
	case !tx.Format().KnowsFinishedCalls() || site.Attachable == tables.AttachProven:
	case r.Outcome == work.Succeeded || site.Attach.Progress == tables.Done:
		site.Attachable = tables.AttachProven
	case r.NotFound:
		site.Attachable = tables.AttachNotFound
	case r.Outcome != work.Refused:
		site.Attachable = tables.AttachUnproven
	}
}

// noteSetUp follows a confirmed step upward.
func (tx *txn) noteSetUp(site *tables.Site, call structs.Call) {
	if call == structs.CallAttach {
		return
	}
	if n := tx.Record(site.Node); n != nil && !n.Replaces(site) {
		tx.noteBoot(site, n)
	}
	if call == structs.CallMount {
		site.Unsound = false
	} else if tx.Format().AppliesCorrections() {
		site.StagedIndex = tx.Index
	}
}

func (tx *txn) failure(last *tables.Failure, r *work.Result) *tables.Failure {
	f := &tables.Failure{Error: r.Error, Attempts: 1, Since: r.Began, NextTry: r.NextTry, Index: tx.Index}
	if r.Controller != "" {
		f.Controller, f.Unanswered = r.Controller, r.Outcome == work.Unknown
	}
	if last != nil {
		f.Attempts, f.Since, f.MendedAt, f.Mending = last.Attempts+1, last.Since, last.MendedAt, last.Mending
	}
	return f
}

// tidy believes what was vouched for, and ends the intents that have lost their
// purpose. One that was never acted on, or only refused, leaves nothing to undo.
func (tx *txn) tidy(site *tables.Site) *work.Survey {
	s := tx.survey(site)
	for _, step := range [...]*tables.Step{&site.Attach, &site.Stage} {
		if s.Untidy(*step) {
			step.Tidy()
		}
	}
	for i := range site.FormerMounts {
		if s.UntidyFormer(site.FormerMounts[i].Mount) {
			site.FormerMounts[i].Mount.Tidy()
		}
	}
	claims := s.UntidyClaims()
	for _, c := range claims {
		tx.updateMount(c, (*tables.Step).Tidy)
	}
	if len(claims) == 0 && site.LeftoverMounts.Len() == 0 {
		return s
	}

	stirred := site.LeftoverMounts.Stirred()
	for i := range stirred {
		m := &stirred[i]
		if s.UntidyUnless(m.Mount, false) {
			m.Mount.Tidy()
		}
		if m.Mount.MayExist() {
			continue
		}
		// A claim whose unmount was skipped was waiting for this.
		if old := tx.Claim(m.Claim); old != nil && old.Site == site.Key() {
			c := *old
			c.Skipped = false
			tx.putClaim(old, &c)
		}
	}
	site.LeftoverMounts.DropUndone()
	return tx.survey(site)
}

// withdrawIntents ends the intents that the watcher never acted on: any other
// has a failure on record.
func (tx *txn) withdrawIntents(old *tables.Site) {
	site := old.Clone()
	tx.updateAllSteps(site, func(step *tables.Step) {
		if step.Failure == nil {
			step.Withdraw()
		}
	})
	site.Unfinished = tx.survey(site).Unfinished()
	tx.putSite(old, site)
}
