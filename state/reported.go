package state

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// A mount that a node reports, and that no claim answers for, is a finding. It holds its
// disk for as long as that stands. In maintenance it is open: it may yet be adopted. Once
// it is given up it is also part of a site, which the watcher tears down like any other.
//
// Invariant: no mount is open outside maintenance. So nothing is detached beneath one.
// The exception is one that is deferred, as its node has the disk on another site. The
// teardown of its own machine's site waits for that one.

func (tx *txn) reportMounts(cmd structs.ReportMounts) *structs.Refusal {
	n := tx.Node(cmd.Node)
	switch {
	case n == nil:
		return nodeNotFound(cmd.Node)
	case cmd.AsOf > tx.Index:
		return refuse(structs.ReasonInvalid, "a report as of index %d is ahead of the log; give the index of a snapshot", cmd.AsOf)
	case cmd.AsOf < tx.RestoredIndex:
		return refuse(structs.ReasonStale, "a backup has been restored since index %d; list the mounts of node %q again", cmd.AsOf, cmd.Node)
	case cmd.BootID != "" && cmd.BootID != n.BootID:
		return refuse(structs.ReasonStale, "node %q is in boot %q, not %q", cmd.Node, n.BootID, cmd.BootID)
	}

	listed := map[string]bool{}
	for _, m := range cmd.Mounts {
		listed[m.TargetPath] = true
		tx.noteMount(tx.Node(cmd.Node), m)
	}
	for _, f := range tx.OpenMountsOn(cmd.Node) {
		// A report says nothing of another machine, nor of what was reported after it was made.
		if m := f.Mount; m == nil || !listed[m.Spec.TargetPath] && !ofReplacedMachine(n, f) && m.Index <= cmd.AsOf {
			tx.dropFinding(f)
		}
	}
	if tx.Maintenance == nil {
		tx.giveUp(tx.OpenMountsOn(cmd.Node))
	}
	tx.stopAwaiting(cmd.Node)
	return nil
}

// ofReplacedMachine reports whether a mount was reported by a machine that the node no longer is.
func ofReplacedMachine(n *tables.Node, f *tables.Finding) bool {
	m := f.Mount
	return n.Replaces(&tables.Site{Volume: &m.Spec.Volume, ExternalNodeID: f.ExternalNodeID, Identity: m.Identity, BootID: m.BootID, KnowsBoot: true})
}

// noteMount makes a mount a finding, unless the records have it.
func (tx *txn) noteMount(n *tables.Node, m structs.ReportedMount) {
	m.Volume, m.PublishContext = *tx.canonicalVolume(m.Volume), maps.Clone(m.PublishContext)
	f := &tables.Finding{
		Plugin: m.Volume.Plugin, ExternalID: m.Volume.ExternalID, Kind: structs.FindingUnadoptedMount,
		ExternalNodeID: m.ExternalNodeID, Node: n.Ref.ID, Since: tx.Now,
		Mount: &tables.ReportedMount{Spec: m, Identity: n.Identity, BootID: n.BootID, Index: tx.Index},
	}
	// The machine may have had another name then. But it cannot be another node's, or a
	// node could have a disk detached from that one.
	if instance := n.Instance(f.Plugin); instance != nil && len(slices.Collect(tx.NodesOfMachine(f.Site().Machine()))) > 0 {
		f.ExternalNodeID = instance.Spec.ExternalNodeID
	}
	old := tx.Finding(f)
	switch {
	case tx.answersFor(n, f):
	case old == nil:
		tx.PutFinding(nil, f)
		if m.TargetPath == "" {
			tx.giveUp([]*tables.Finding{f})
		}
	case !old.Mount.GivenUp && !reflect.DeepEqual(old.Mount.Spec, m):
		f.Since, f.Mount.Index, f.Mount.Deferred = old.Since, old.Mount.Index, old.Mount.Deferred
		tx.PutFinding(old, f)
	}
}

// answersFor reports whether a claim or a leftover has the mount of a finding.
func (tx *txn) answersFor(n *tables.Node, f *tables.Finding) bool {
	for c := range tx.ClaimsOfAllocation(f.Mount.Spec.Allocation).All {
		if c.AnswersFor(f.Mount.Spec.TargetPath) && c.Site.Disk() == f.Disk() && (c.Node == n.Ref || c.Site == f.Site()) {
			return true
		}
	}
	site := tx.siteOfMount(n, f)
	switch {
	case site == nil:
		return false
	case !site.Attached() && site.Node != n.Ref && !slices.Contains(tx.NodesAround(site), n):
		return false // the leftover waits for a machine of a name that this one no longer has
	case f.Mount.Spec.TargetPath == "":
		return site.Stage.MayExist()
	}
	return site.HasLeftMount(f.Mount.Spec.TargetPath)
}

func (tx *txn) siteOfMount(n *tables.Node, f *tables.Finding) *tables.Site {
	return cmp.Or(tx.SiteOnNode(n.Ref, f.Disk()), tx.Site(f.Site()))
}

func (tx *txn) giveUpMounts(cmd structs.GiveUpMounts) *structs.Refusal {
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
		return refusal
	}
	if tx.Node(cmd.Node) == nil {
		return nodeNotFound(cmd.Node)
	}
	open := tx.OpenMountsOf(tables.Disk{Plugin: cmd.Plugin, ExternalID: cmd.ExternalID}, cmd.Node)
	if len(open) == 0 {
		return nil
	}
	forced := tables.Forced{Action: structs.ActionGiveUpMounts, Node: cmd.Node}
	for _, f := range open {
		if f.Mount == nil {
			continue
		}
		if f.Mount.Index > cmd.Decision.AsOf {
			return refuse(structs.ReasonStale, "node %q has reported a mount of disk %q since index %d; look again before giving it up",
				cmd.Node, cmd.ExternalID, cmd.Decision.AsOf)
		}
		forced.Volume = f.Mount.Spec.Volume.Key()
	}
	before := tx.Save()
	tx.giveUp(open)
	tx.recordIfChanged(before, forced, cmd.Decision)
	return nil
}

// giveUp hands open mounts to the watcher, to be undone.
func (tx *txn) giveUp(open []*tables.Finding) {
	for _, f := range open {
		n := tx.Node(f.Node)
		switch {
		case n == nil || f.Mount == nil: // format level 2 kept too little to undo one
			tx.dropFinding(f)
		case !tx.hasOtherSite(n, f):
			tx.dropFinding(f)
			tx.leaveReportedMount(n, *f)
		case !f.Mount.Deferred:
			deferred := *f
			deferred.Mount = new(*f.Mount)
			deferred.Mount.Deferred = true
			tx.PutFinding(f, &deferred)
			tx.touched.add(f.Site())
		}
	}
}

// hasOtherSite reports whether a node has the disk of a mount on another machine, or under
// another name of its own. A node has one site for a disk, so the mount has to wait until that
// one is gone.
func (tx *txn) hasOtherSite(n *tables.Node, f *tables.Finding) bool {
	site := tx.SiteOnNode(n.Ref, f.Disk())
	return site != nil && (site.Key() != f.Site() || site.Identity.Differs(f.Mount.Identity))
}

// isWantedBySuccessor reports whether a replaced machine has nothing left at a site but the attachment, which
// the node's present machine has a mount on. The two have one external ID, so that mount has to take the site over.
func (tx *txn) isWantedBySuccessor(s *work.Survey) bool {
	if !s.Replaced() || !s.Unused() || !s.Site.NodeClean() {
		return false
	}
	return slices.ContainsFunc(tx.OpenMountsOf(s.Site.Key().Disk(), s.Node.Ref.ID), func(f *tables.Finding) bool {
		return f.Mount != nil && f.Mount.Deferred && f.Site() == s.Site.Key() && !ofReplacedMachine(s.Node, f)
	})
}

// reconsiderMounts follows a site of a disk that has gone, or whose node is no longer waited for.
func (tx *txn) reconsiderMounts(d tables.Disk) {
	for _, f := range tx.FindingsOfDisk(d).List() {
		if f = tx.Finding(f); f != nil && f.Mount != nil && (f.Mount.Deferred && !f.Mount.GivenUp || tx.takesOverSite(f)) {
			tx.giveUp([]*tables.Finding{f})
		}
	}
}

// takesOverSite reports whether a mount was given up at a site that is no longer waited for, on a word
// about another node. That word covers the mount only if that node has reported one there too.
func (tx *txn) takesOverSite(f *tables.Finding) bool {
	n, site := tx.Node(f.Node), tx.Site(f.Site())
	mayWrite := n != nil && n.Status != structs.NodeFenced && !ofReplacedMachine(n, f)
	if !f.Mount.GivenUp || !mayWrite || !tx.isLeftTo(n, site) || tx.hasOtherSite(n, f) {
		return false
	}
	return !slices.ContainsFunc(tx.FindingsOfDisk(f.Disk()).List(), func(other *tables.Finding) bool {
		return other.Mount != nil && other.Node == site.Node.ID && other.Site() == f.Site()
	})
}

// isLeftTo reports whether a site, which may be nil, is another node's than n, and that one is done with it.
func (tx *txn) isLeftTo(n *tables.Node, site *tables.Site) bool {
	return site != nil && site.Skipped && site.Node != n.Ref && tx.survey(site).Oldest.Live() == nil
}

// releaseMounts follows someone's word that open mounts can no longer be written to. Those
// that cannot be handed to the watcher hold nothing all the same.
func (tx *txn) releaseMounts(open []*tables.Finding) {
	tx.giveUp(open)
	for _, f := range open {
		if left := tx.Finding(f); left != nil && left.OpenMount() {
			tx.dropFinding(left)
		}
	}
}

// leaveReportedMount makes a reported mount part of a site's leftover.
func (tx *txn) leaveReportedMount(n *tables.Node, f tables.Finding) {
	m, reportedIndex := f.Mount.Spec, f.Mount.Index

	// The records may be from before the plugin came to this node, or to the cluster.
	if tx.Plugin(f.Plugin) == nil {
		tx.PutPlugin(nil, &tables.Plugin{Spec: structs.Plugin{ID: f.Plugin, Stage: m.StagingPath != ""}})
	}
	if n.Instance(f.Plugin) == nil {
		tx.putInstance(n, tables.Instance{Removed: true, Spec: structs.NodePlugin{Plugin: f.Plugin, Node: f.Node, ExternalNodeID: f.ExternalNodeID}})
	}

	old, site := tx.siteToUndo(tx.Node(f.Node), &f)
	// Claims that were mounted with no stage cannot be given one. It is reported again once they have gone.
	neverStages := site.Phase == tables.InUse && site.StagingPath == ""
	if !site.Stage.MayExist() && m.StagingPath != "" && !neverStages {
		site.StagingPath = m.StagingPath
	}
	if site.Attaches {
		site.Attach.Suspect()
	}
	if site.StagingPath != "" {
		site.Stage.Suspect()
	}
	if !site.Skipped && site.Attach.Intent == tables.Down {
		// The detach has to wait for the unmount. One that is in flight may still land.
		tx.mayLandAt(site, &site.Attach, tables.Down, tx.Now)
		site.Attach.Attempt()
		site.Attach.Withdraw()
		site.Attach.Retry()
	}
	if m.TargetPath != "" && !site.HasLeftMount(m.TargetPath) {
		site.LeftoverMounts = site.LeftoverMounts.With(tables.LeftMount{
			Claim:      structs.ClaimKey{Volume: m.Volume.Key(), Allocation: m.Allocation, Generation: tx.NextSerial()},
			TargetPath: m.TargetPath, ReadOnly: m.ReadOnly, Mount: tables.Step{Progress: tables.Maybe},
		})
	}
	site.UsedIndex, site.LeftIndex = max(site.UsedIndex, reportedIndex), max(site.LeftIndex, reportedIndex)

	f.Mount = new(*f.Mount)
	f.Mount.GivenUp, f.ExternalNodeID = true, site.ExternalNodeID
	tx.PutFinding(tx.Finding(&f), &f)
	if a := tx.Allocation(m.Allocation); a != nil && a.Spec.Node == n.Ref.ID {
		tx.setRevoked(m.Allocation, m.Volume.Key(), true)
	}
	tx.review(old, site)
}

// siteToUndo returns the site that is to answer for a reported mount, as stored and as a
// copy to change. One that no claim has a part in becomes a stray of the node.
func (tx *txn) siteToUndo(n *tables.Node, f *tables.Finding) (old, site *tables.Site) {
	m := f.Mount.Spec
	old = tx.siteOfMount(n, f)
	switch {
	case old == nil:
		site = &tables.Site{
			ID: tx.NextSerial(), Volume: new(m.Volume), ExternalNodeID: f.ExternalNodeID,
			Capability: m.Capability, PublishContext: m.PublishContext,
		}
	case tx.isLeftTo(n, old):
		// The machine has returned as another node, for which no earlier fence or deletion speaks.
		// The finding takes over from the past claims in keeping others waiting.
		for _, c := range tx.survey(old).List(tables.PastClasses...) {
			tx.putClaim(c, nil)
		}
		old = tx.Site(old.Key())
		site = old.Clone()
	case old.Attached() && !old.Stray:
		site = old.Clone()
		if site.Node == n.Ref && n.Status != structs.NodeFenced && !n.Replaces(site) {
			site.Skipped = false // No earlier fence or force speaks for this mount, so the detach waits for it.
		}
		return old, site
	default:
		site = old.Clone()
	}
	site.Node, site.Identity = n.Ref, f.Mount.Identity
	site.BootID, site.KnowsBoot = f.Mount.BootID, true // the node may be another machine by now
	site.Phase, site.Stray, site.Skipped = tables.TearingDown, true, n.Status == structs.NodeFenced && !n.Replaces(site)
	site.Attaches = site.Attaches || tx.Plugin(f.Plugin).Spec.Attach || len(m.PublishContext) > 0
	site.Attachable = tables.AttachProven
	return old, site
}

// endHolds drops the findings of the mounts that were given up at a site, once they are
// undone. A stray site has no claim to keep others waiting, so there they last until
// the detach is confirmed. site is nil if it has gone.
func (tx *txn) endHolds(key tables.SiteKey, site *tables.Site) {
	if tx.Counts.Findings == 0 {
		return
	}
	for _, f := range tx.FindingsOfDisk(key.Disk()).List() {
		if f.Mount == nil || !f.Mount.GivenUp || f.Site() != key {
			continue
		}
		if !site.Attached() || !site.Stray && !site.HasLeftMount(f.Mount.Spec.TargetPath) {
			tx.dropFinding(f)
		}
	}
}

// noteAdoption ends the finding of a mount that is now a claim. If its node has not
// reported it, the agent does not know of it, and would not stop its writer. So the node
// no longer counts as fencing itself.
func (tx *txn) noteAdoption(c *tables.Claim) {
	if !tx.Format().FindingsHoldDisks() {
		return
	}
	open := tx.OpenMountsOf(c.Site.Disk(), c.Node.ID)
	if i := slices.IndexFunc(open, func(f *tables.Finding) bool { return f.Mount != nil && f.Mount.Spec.TargetPath == c.TargetPath }); i >= 0 {
		tx.dropFinding(open[i])
		return
	}
	tx.updateNode(c.Node.ID, func(n *tables.Node) { n.SelfFenceTime, n.AdoptedIndex = 0, tx.Index })
}

// dropFinding removes a finding, and looks again at what it may have held up.
func (tx *txn) dropFinding(f *tables.Finding) {
	tx.PutFinding(f, nil)
	if v := tx.VolumeOfDisk(f.Disk()); v != nil && tx.Format().FindingsHoldDisks() {
		tx.freed.add(v.Spec.Key())
		tx.wakeSites(tx.UnfinishedOfDisk(f.Disk()).List())
	}
}
