package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// review draws the consequences of a change to a site or its claims, records
// the next intent, and stores it. old is the stored row, or nil; site is a copy.
func (tx *txn) review(old, site *tables.Site) {
	s := tx.dropFinishedClaims(site)
	if site.Phase == tables.InUse && s.Oldest.Live() == nil && s.Oldest.ToUnmount() == nil {
		// Decided here and not in the watcher, where a new claim could slip in
		// before the detach.
		if s.Oldest[tables.Waiting] != nil {
			tx.putSite(old, site.Clone()) // admission reads the stored row
			old = tx.Site(site.Key())
		}
		if tx.handOver(s) {
			s = work.NewSurvey(&tx.Tables, site)
		} else {
			site.Phase = tables.TearingDown
		}
	}
	site.Unfinished = s.Unfinished()
	tx.intend(s)
	tx.putSite(old, site)
}

// dropFinishedClaims removes the past claims that have nothing left to undo,
// except that the last one stays until the detach is confirmed.
func (tx *txn) dropFinishedClaims(site *tables.Site) *work.Survey {
	s := work.NewSurvey(&tx.Tables, site)
	finished := s.List(tables.Unmounted, tables.Unmounted)
	if len(finished) > 0 && s.Oldest.Live() == nil && s.Oldest.First(tables.Interrupted, tables.Skipped) == nil {
		finished = finished[:len(finished)-1]
	}
	if len(finished) == 0 {
		return s
	}
	for _, c := range finished {
		tx.putClaim(c, nil)
	}
	return work.NewSurvey(&tx.Tables, site)
}

// handOver gives a site that only past claims use to the oldest waiting claim
// that could start there without them, which saves a detach and an attach.
func (tx *txn) handOver(s *work.Survey) bool {
	if s.Oldest[tables.Waiting] == nil {
		return false
	}
	waiting, before := s.List(tables.Waiting, tables.Waiting), tx.Save()
	for _, c := range s.List(tables.Skipped, tables.Unmounted) {
		tx.putClaim(c, nil)
	}
	for _, c := range waiting {
		if wait, _ := admission.Start(&tx.Tables, c); wait.Obstacle == "" && c.Capability == s.Site.Capability {
			s.Site.Attach.Failure, s.Site.Stage.Failure = nil, nil // it does not inherit a backoff
			tx.join(c, c, s.Site)
			return true
		}
	}
	tx.Rollback(before)
	return false
}

// intend records the intent for the site's next call. Doing that in the
// transaction that makes the call due saves the watcher an entry per step.
func (tx *txn) intend(s *work.Survey) {
	task, found, _ := s.Next(tx.Now)
	if found && task.Step.Intent == tables.Idle {
		tx.updateStep(s.Site, task.Call, task.Claim, func(step *tables.Step) { step.Intent = work.Direction(task.Call) })
	}
}

// updateStep changes the step that a call belongs to, wherever that is by now.
// It may be nowhere.
func (tx *txn) updateStep(site *tables.Site, call structs.Call, claim structs.ClaimKey, update func(*tables.Step)) {
	switch call {
	case structs.CallAttach, structs.CallDetach:
		update(&site.Attach)
	case structs.CallStage, structs.CallUnstage:
		update(&site.Stage)
	default:
		if i := slices.IndexFunc(site.Mounts, func(m tables.LeftMount) bool { return m.Claim == claim }); i >= 0 {
			update(&site.Mounts[i].Mount)
		} else if c := tx.Claim(claim); c != nil && c.Site == site.Key() && !c.Skipped {
			tx.updateMount(c, update)
		}
	}
}

// updateSteps changes the site's own steps and those of its leftover.
func updateSteps(site *tables.Site, update func(*tables.Step)) {
	update(&site.Attach)
	updateNodeSteps(site, update)
}

func updateNodeSteps(site *tables.Site, update func(*tables.Step)) {
	update(&site.Stage)
	for i := range site.Mounts {
		update(&site.Mounts[i].Mount)
	}
}

// skipNodeSteps stops waiting for the node on behalf of the site's past claims.
// Their mounts become its leftover. If no other claim is left, the detach is
// decided, with no handover: the machine is in no state to be trusted.
func (tx *txn) skipNodeSteps(site *tables.Site) {
	s := work.NewSurvey(&tx.Tables, site)
	for _, old := range s.List(tables.Interrupted, tables.Unmounting) {
		c := *old
		c.Skipped, c.Mount = true, tables.Step{}
		tx.putClaim(old, &c)
		site.Left = tx.Index
		site.Mounts = append(site.Mounts, tables.LeftMount{
			Claim: old.Key, TargetPath: old.TargetPath, ReadOnly: old.ReadOnly, Mount: old.Mount,
		})
	}
	if s.Oldest.Live() == nil && !site.Skipped {
		site.Phase, site.Skipped, site.Left = max(site.Phase, tables.TearingDown), true, tx.Index
	}
}

// putSite is the one way in which a site is written. Either may be nil.
func (tx *txn) putSite(old, site *tables.Site) {
	if old != nil && site != nil && old.Same(site) {
		return
	}
	tx.PutSite(old, site)
	switch {
	case !old.Attached() && site.Attached():
		tx.countAttached(site, +1)
	case old.Attached() && !site.Attached():
		tx.countAttached(old, -1)
	}
	if old != nil && old.HasLeftover() && (site == nil || !site.HasLeftover()) {
		if v := tx.VolumeOfDisk(old.Key().Disk()); v != nil {
			tx.freed.add(v.Spec.Key())
		}
	}
}
