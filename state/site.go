package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) survey(site *tables.Site) *work.Survey { return work.NewSurvey(&tx.Tables, site) }

// review draws the consequences of a change to a site or its claims, records
// the next intent, and stores it. old is the stored row, or nil; site is a copy.
func (tx *txn) review(old, site *tables.Site) {
	s := tx.survey(site)
	if tx.isWantedBySuccessor(s) {
		tx.skipNodeSteps(site)
	}
	if site.Skipped && s.Replaced() && s.Oldest.Live() == nil {
		tx.retire(s)
		s = tx.survey(site)
	}

	// A past claim goes once it has nothing left to undo, except that the last one
	// stays until the detach is confirmed.
	finished := s.List(tables.Unmounted)
	if len(finished) > 0 && s.Unused() && s.Oldest[tables.Skipped] == nil {
		finished = finished[:len(finished)-1]
	}
	if len(finished) > 0 {
		for _, c := range finished {
			tx.putClaim(c, nil)
		}
		s = tx.survey(site)
	}

	// The teardown is decided here and not in the watcher, where a new claim could slip
	// in before the detach. In maintenance it is left open, as an adoption may follow.
	if site.Phase == tables.InUse && s.Unused() && tx.Maintenance == nil {
		if s.Oldest[tables.Waiting] != nil {
			tx.putSite(old, site.Clone()) // admission reads the stored row
			old = tx.Site(site.Key())
		}
		if tx.handOver(s) {
			s = tx.survey(site)
		} else {
			site.Phase = tables.TearingDown
		}
	}

	// Recording the intent in the transaction that makes the call due saves the
	// watcher an entry for each step.
	task, found := s.Next(tx.Now)
	if found && task.Step.Intent == tables.Idle {
		tx.updateStep(site, task.Call, task.Claim, func(step *tables.Step) { step.Intend(work.Direction(task.Call)) })
	}
	site.Unfinished = s.Unfinished()
	tx.putSite(old, site)
}

// handOver gives a site that only past claims use to the oldest waiting claim
// that could start there without them, which saves a detach and an attach.
func (tx *txn) handOver(s *work.Survey) bool {
	if s.Oldest[tables.Waiting] == nil || s.Site.Unsound || s.Outdated() {
		return false
	}
	waiting, before := s.List(tables.Waiting), tx.Save()
	past := s.List(tables.NothingToUnmount...)
	for _, c := range past {
		tx.putClaim(c, nil)
	}
	for _, c := range waiting {
		// The stage may have been made for one owner's group, or be the cause of a problem.
		unfit := func(p *tables.Claim) bool { return !c.OwnedBy(p.Owner) || p.Problem != nil }
		wait, _ := admission.Start(&tx.Tables, c)
		if wait.Obstacle == "" && c.Capability == s.Site.Capability && !slices.ContainsFunc(past, unfit) {
			s.Site.Attach.Retry() // it does not inherit a backoff
			s.Site.Stage.Retry()
			tx.join(c, c, s.Site)
			return true
		}
	}
	tx.Rollback(before)
	return false
}

// updateStep changes the step that a call belongs to, wherever that is by now.
// It may be nowhere.
func (tx *txn) updateStep(site *tables.Site, call structs.Call, claim structs.ClaimKey, update func(*tables.Step)) {
	switch work.KindOf(call).Subject {
	case work.SiteAttach:
		update(&site.Attach)
	case work.SiteStage:
		update(&site.Stage)
	case work.ClaimMount:
		left := site.LeftoverMounts.Edit(claim)
		former := slices.IndexFunc(site.FormerMounts, func(m tables.LeftMount) bool { return m.Claim == claim && m.Mount.Repeats(tables.Down) })
		c := tx.Claim(claim)
		switch {
		case left != nil:
			update(&left.Mount)
		case former >= 0 && call == structs.CallUnmount:
			update(&site.FormerMounts[former].Mount)
		case c != nil && c.Site == site.Key() && !c.Skipped:
			tx.updateMount(c, update)
		}
	case work.NoSubject, work.SiteExpand, work.ResourceLife, work.ResourceSize, work.ResourceParameters:
	}
}

// updateAllSteps changes every step that may have an intent at a site: its own, those
// of its leftover, and the mounts of its unfinished claims.
func (tx *txn) updateAllSteps(site *tables.Site, update func(*tables.Step)) {
	update(&site.Attach)
	tx.updateNodeSteps(site, tables.UnfinishedClasses, update)
}

// updateNodeSteps changes the site's stage, the mounts that it has kept, and those of
// its claims of some classes.
func (tx *txn) updateNodeSteps(site *tables.Site, classes []tables.Class, update func(*tables.Step)) {
	update(&site.Stage)
	left := site.LeftoverMounts.EditAll()
	for i := range left {
		update(&left[i].Mount)
	}
	for i := range site.FormerMounts {
		update(&site.FormerMounts[i].Mount)
	}
	for _, c := range tx.survey(site).List(classes...) {
		tx.updateMount(c, update)
	}
}

// skipNodeSteps stops waiting for the node on behalf of the site's past claims.
// Their mounts become its leftover. If no other claim uses the site, the detach is
// decided, with no handover: the machine is in no state to be trusted.
func (tx *txn) skipNodeSteps(site *tables.Site) {
	s := tx.survey(site)
	for _, old := range s.List(tables.ToUnmount...) {
		tx.leaveMount(site, old)
		c := *old
		c.Skipped, c.Mount = true, tables.Step{}
		tx.putClaim(old, &c)
	}
	stillUsed := site.Phase == tables.InUse && s.Oldest.Live() != nil
	if site.Skipped || stillUsed {
		return
	}
	site.Skipped, site.LeftIndex = true, tx.Index
	if site.Phase == tables.InUse {
		site.Phase = tables.TearingDown
	}
}

// leaveMount makes a claim's mount part of the site's leftover, if there is anything
// to it. The caller takes it from the claim.
func (tx *txn) leaveMount(site *tables.Site, c *tables.Claim) {
	if c.Mount.MayExist() || c.Mount.NeedsCheckpoint(false) {
		site.LeftoverMounts = site.LeftoverMounts.With(c.AsLeftMount())
		site.LeftIndex = tx.Index
	}
}

// putSite is the one way in which a site is written. Either may be nil.
func (tx *txn) putSite(old, site *tables.Site) {
	if old != nil && site != nil && old.Same(site) {
		return
	}
	tx.PutSite(old, site)
	tx.endHolds(cmp.Or(site, old).Key(), site)

	moved := old != nil && site != nil && old.Node != site.Node
	if old.Attached() && (moved || !site.Attached()) {
		tx.countAttached(old, -1)
	}
	if site.Attached() && (moved || !old.Attached()) {
		tx.countAttached(site, +1)
	}

	gone := site == nil
	skipped := old != nil && !gone && site.Skipped && !old.Skipped
	if (gone || moved || skipped) && tx.Counts.Findings > 0 {
		tx.vacated.add(old.Key().Disk())
	}
	if (gone || moved) && tx.Policy.FenceAfter != 0 {
		tx.wakeFence(old)
	}
	cleaned := old != nil && !gone && old.HasLeftover() && !site.HasLeftover()
	if gone || moved || cleaned {
		tx.wakeWaitersAround(old) // the disk may now start on a machine that it was kept from
	}
}

// wakeFence follows a site that has left its node. If it was on another machine, it may have kept the node from being fenced.
func (tx *txn) wakeFence(site *tables.Site) {
	n := tx.Record(site.Node)
	if n != nil && (n.Replaces(site) || n.Instance(site.Volume.Plugin).Spec.ExternalNodeID != site.ExternalNodeID) {
		tx.wake.Fences = append(tx.wake.Fences, n.Ref.ID)
	}
}

func (tx *txn) wakeWaitersAround(site *tables.Site) {
	if v := tx.VolumeOfDisk(site.Key().Disk()); v != nil {
		for _, n := range tx.NodesAround(site) {
			tx.cleared.add(tables.NodeVolume{Node: n.Ref, Volume: v.Spec.Key()})
		}
	}
}
