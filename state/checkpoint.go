package state

import (
	"slices"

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
	tx.Epoch, tx.EpochIndex, tx.wake.Epoch = cmd.Epoch, tx.Index, true
	for _, old := range tx.Unfinished().List() {
		site := old.Clone()
		doubt := func(step *tables.Step) {
			if step.Intent != tables.Idle {
				tx.mayLand(site, step, step.Intent, tx.Now)
				attempted(step)
			}
		}
		updateSteps(site, doubt)
		for _, c := range work.NewSurvey(&tx.Tables, site).List(tables.Interrupted, tables.Mounting) {
			tx.updateMount(c, doubt)
		}
		tx.putSite(old, site)
	}
}

// checkpoint records a result, and does all that has to wait for a moment at
// which no call is in flight at the site.
func (tx *txn) checkpoint(cmd work.Checkpoint) {
	old := tx.Site(cmd.Site)
	if old == nil || old.ID != cmd.SiteID {
		return
	}
	site := old.Clone()
	current := cmd.Epoch == tx.Epoch && cmd.Turn == site.Turn
	if r := cmd.Result; r != nil {
		tx.updateStep(site, r.Call, r.Claim, func(step *tables.Step) {
			if r.Outcome == work.Unknown {
				tx.mayLand(site, step, work.Direction(r.Call), r.Began)
			}
			if current && step.Intent == work.Direction(r.Call) {
				tx.record(site, step, r, cmd.Boots != site.Boots)
			}
		})
	}
	if !current {
		tx.putSite(old, site)
		return
	}
	site.Turn = tx.NextSerial()

	s := tx.tidy(site)
	if at := s.ForceDetachAt(); at != 0 && at <= tx.Now {
		tx.forceDetach(site)
		s = work.NewSurvey(&tx.Tables, site)
	}
	if s.Releasable() {
		for _, c := range s.List(tables.Skipped, tables.Unmounted) {
			tx.putClaim(c, nil)
		}
		site.Phase = tables.Released
	}
	if at, ok := s.ExpiresAt(); ok && at <= tx.Now {
		tx.putSite(old, nil)
		return
	}
	tx.review(old, site)
	if cmd.Resign {
		tx.withdrawIntents(tx.Site(cmd.Site))
	}
}

// mayLand notes that an unanswered call, begun at some time, may still take effect.
func (tx *txn) mayLand(site *tables.Site, step *tables.Step, direction tables.Direction, began tables.Time) {
	until := began.Add(tx.SettleTime())
	switch {
	case direction == tables.Down:
		step.DownUntil = max(step.DownUntil, until)
	case until > step.UpUntil:
		step.UpUntil = until
		tx.landed(site, step)
	}
}

// landed notes that a call upward may have taken effect, which overtakes what
// anyone saw or vouched for before.
func (tx *txn) landed(site *tables.Site, step *tables.Step) {
	step.Vouched, site.Used = false, tx.Index
}

// attempted notes that the intended call may have had an effect.
func attempted(step *tables.Step) {
	if step.Intent == tables.Up || step.Progress == tables.Done {
		step.Progress = tables.Maybe
	}
}

// record takes in the answer to the step's intent.
func (tx *txn) record(site *tables.Site, step *tables.Step, r *work.Result, rebooted bool) {
	up := step.Intent == tables.Up
	if r.Outcome != work.Refused {
		if attempted(step); up {
			tx.landed(site, step)
		}
	}
	onNode := r.Call != structs.CallAttach && r.Call != structs.CallDetach
	switch {
	case r.Outcome != work.Succeeded:
		step.Failure = tx.failure(step.Failure, r)
	case onNode && rebooted, !up && step.UpUntil > r.Began:
		step.Failure = nil // it succeeded, but that proves nothing now: once more
	case up:
		step.Progress, step.Intent, step.Failure = tables.Done, tables.Idle, nil
		if r.Call == structs.CallAttach {
			site.PublishContext = r.PublishContext
		}
	default:
		*step = tables.Step{DownUntil: step.DownUntil}
	}
}

func (tx *txn) failure(last *tables.Failure, r *work.Result) *tables.Failure {
	f := &tables.Failure{Error: r.Error, Attempts: 1, Since: r.Began, NextTry: r.NextTry, Index: tx.Index}
	if last != nil {
		f.Attempts, f.Since = last.Attempts+1, last.Since
	}
	return f
}

// tidy believes what was vouched for, and ends the intents that have lost their
// purpose. One that was never acted on, or only refused, leaves nothing to undo.
func (tx *txn) tidy(site *tables.Site) *work.Survey {
	s := work.NewSurvey(&tx.Tables, site)
	tighten := func(step *tables.Step, wanted bool) {
		if step.Vouched {
			step.Progress = tables.Undone
		}
		if step.NeedsCheckpoint(wanted) {
			step.Vouched, step.Intent, step.Failure = false, tables.Idle, nil
		}
	}
	tighten(&site.Attach, s.Wanted())
	tighten(&site.Stage, s.Wanted())
	loose := append(s.List(tables.Interrupted, tables.Interrupted), s.List(tables.Abandoned, tables.Abandoned)...)
	for _, c := range loose {
		tx.updateMount(c, func(mount *tables.Step) { tighten(mount, false) })
	}
	if len(loose) == 0 && len(site.Mounts) == 0 {
		return s
	}

	for i := range site.Mounts {
		m := &site.Mounts[i]
		tighten(&m.Mount, false)
		if m.Mount.MayExist() {
			continue
		}
		if old := tx.Claim(m.Claim); old != nil {
			c := *old
			c.Skipped = false
			tx.putClaim(old, &c)
		}
	}
	site.Mounts = slices.DeleteFunc(site.Mounts, func(m tables.LeftMount) bool { return !m.Mount.MayExist() })
	return work.NewSurvey(&tx.Tables, site)
}

// withdrawIntents ends the intents that the watcher never acted on: any other
// has a failure on record.
func (tx *txn) withdrawIntents(old *tables.Site) {
	site := old.Clone()
	withdraw := func(step *tables.Step) {
		if step.Failure == nil {
			step.Intent = tables.Idle
		}
	}
	updateSteps(site, withdraw)
	for _, c := range work.NewSurvey(&tx.Tables, site).List(tables.Interrupted, tables.Mounting) {
		tx.updateMount(c, withdraw)
	}
	tx.putSite(old, site)
}
