package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) repair(cmd structs.Repair) *structs.Refusal {
	v, n := tx.Volume(cmd.Volume.Canonical()), tx.Node(cmd.Node)
	switch {
	case v == nil:
		return volumeNotFound(cmd.Volume)
	case n == nil:
		return nodeNotFound(cmd.Node)
	}
	if site := tx.SiteOnNode(n.Ref, v.Disk()); site != nil {
		tx.repairSite(site)
		tx.endBackoffs(site.Key())
	}
	return nil
}

// endBackoffs has the calls that failed at a site made again at once, as whoever asks for
// a repair may have mended their cause.
func (tx *txn) endBackoffs(key tables.SiteKey) {
	if !tx.Format().RepairsAtOnce() {
		return
	}
	old := tx.Site(key)
	site := old.Clone()
	tx.updateAllSteps(site, (*tables.Step).EndBackoff)
	tx.review(old, site)
}

// repairSite puts all that a site's holders rest on in doubt, so that it is done again.
// It reports whether there is any holder.
func (tx *txn) repairSite(old *tables.Site) bool {
	site := old.Clone()
	s := tx.survey(site)
	if !s.Wanted() {
		return false
	}
	doubtAttach(site)
	site.Stage.Doubt()
	site.Boots++ // a node call in flight began before the damage was reported
	for _, c := range s.List(tables.StartedHolders...) {
		tx.doubtMount(c, true)
	}
	tx.review(old, site)
	return true
}

func doubtAttach(site *tables.Site) {
	if site.Attach.Progress == tables.Done {
		site.Attach.Progress, site.Attachable = tables.Maybe, tables.AttachProven
	}
}

// doubtMount takes a claim's mount back to "may have begun". mayRemain says that the
// mount may be there all the same, with its allocation using it.
func (tx *txn) doubtMount(old *tables.Claim, mayRemain bool) {
	c := *old
	c.Mount.Doubt()
	if tx.Format().MendsSteps() {
		c.MayBeUsed = mayRemain && old.InUse()
		// A second doubt before the mount was made again is not another remount.
		firstDoubt := old.Mount.MayExist() && old.Remounts == 0
		if old.Mount.Progress == tables.Done || firstDoubt {
			c.Remounts = min(old.Remounts+1, maxRemounts)
		}
	}
	if c != *old {
		tx.putClaim(old, &c)
	}
}

// detachStray puts the attachment on record, as one that is being torn down. Its detach
// then has an intent, retries and deadlines like any other.
func (tx *txn) detachStray(cmd structs.DetachStray) *structs.Refusal {
	v := tx.Volume(cmd.Volume.Canonical())
	if v == nil {
		return volumeNotFound(cmd.Volume)
	}
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
		return refusal
	}
	plugin := tx.Plugin(v.Spec.Plugin)
	if plugin == nil || !plugin.Spec.Attach || v.Spec.ExternalID == "" {
		return refuse(structs.ReasonInvalid, "volume %q cannot be attached anywhere: it has no disk, or plugin %q does not attach",
			cmd.Volume, v.Spec.Plugin)
	}

	key := tables.SiteKey{Plugin: v.Spec.Plugin, ExternalNodeID: cmd.ExternalNodeID, ExternalID: v.Spec.ExternalID}
	if cmd.Node != "" {
		n := tx.Node(cmd.Node)
		if n == nil || n.Instance(key.Plugin) == nil {
			return refuse(structs.ReasonNodeUnavailable, "node %q is not registered with plugin %q; name its machine by the external node ID",
				cmd.Node, key.Plugin)
		}
		key.ExternalNodeID = n.Instance(key.Plugin).Spec.ExternalNodeID
	}
	for _, f := range tx.OpenMountsOf(key.Disk(), "") {
		if f.Site() == key {
			return refuse(structs.ReasonInUse, "volume %q is not stray on machine %q: node %q has it mounted; adopt that mount, or give it up",
				cmd.Volume, key.ExternalNodeID, f.Node)
		}
	}
	node := cmd.Node
	for n := range tx.NodesOfMachine(key.Machine()) {
		node = cmp.Or(node, n.Ref.ID)
		oldest := tx.OldestClaims(n.Ref, v.Spec.Key())
		if c := cmp.Or(oldest.Live(), oldest.Holder()); c != nil {
			return refuse(structs.ReasonInUse, "volume %q is not stray on machine %q: it is claimed by %s",
				cmd.Volume, key.ExternalNodeID, nameClaims([]*tables.Claim{c}))
		}
	}

	old := tx.Site(key)
	var site *tables.Site
	switch {
	case old != nil && old.Stray:
		return nil // a repeat
	case old.Attached():
		return refuse(structs.ReasonInUse, "volume %q is not stray on machine %q: its attachment there is on record; see what its claims wait for",
			cmd.Volume, key.ExternalNodeID)
	case old != nil:
		site = old.Clone()
	default:
		// It is filed under no node record, as no claim of one has a part in it.
		site = &tables.Site{
			ID: tx.NextSerial(), Node: tables.NodeRef{ID: cmp.Or(node, key.ExternalNodeID), Incarnation: tx.NextSerial()},
			Volume: v.Spec, ExternalNodeID: key.ExternalNodeID, Capability: v.Spec.Capabilities[0],
		}
	}
	site.Phase, site.Stray, site.Skipped, site.Attaches = tables.TearingDown, true, true, true
	site.Attach.Progress, site.Attachable = tables.Maybe, tables.AttachProven
	tx.review(old, site)
	tx.recordForced(tables.Forced{Action: structs.ActionDetachStray, Volume: v.Spec.Key(), Node: node, ExternalNodeID: key.ExternalNodeID}, cmd.Decision)
	return nil
}

// strayDetached ends the finding, and spares the attaches that it was in the way of
// the rest of their backoff.
func (tx *txn) strayDetached(stray *tables.Site) {
	if f := tx.Finding(tables.StrayAt(stray.Key())); f != nil {
		tx.dropFinding(f)
	}
	for _, old := range tx.UnfinishedOfDisk(stray.Key().Disk()).List() {
		if old.Attach.Intent == tables.Up && old.Attach.Failure != nil {
			site, failure := old.Clone(), *old.Attach.Failure
			failure.NextTry = min(failure.NextTry, tx.Now)
			site.Attach.Failure = &failure
			tx.putSite(old, site)
		}
	}
}

func (tx *txn) reportFindings(cmd work.ReportFindings) {
	for _, f := range cmd.Gone {
		f.Mount = nil
		if old := tx.Finding(&f); old != nil {
			tx.dropFinding(old)
		}
	}
	for _, f := range cmd.Found {
		f.Since, f.Mount = tx.Now, nil
		old := tx.Finding(&f)
		if old != nil {
			f.Since = old.Since
		}
		if tx.standsYet(&f) && (old == nil || *old != f) {
			tx.PutFinding(old, &f)
			if v := tx.VolumeOfDisk(f.Disk()); v != nil {
				tx.freed.add(v.Spec.Key()) // a claim may no longer have to wait for an expansion
			}
		}
	}
	for _, key := range cmd.Missing {
		site := tx.Site(key)
		if site != nil && site.Attach.Progress == tables.Done && site.UsedIndex <= cmd.AsOf && tx.repairSite(site) {
			tx.recordForced(tables.Forced{Action: structs.ActionRepair, Volume: site.Volume.Key(), Node: site.Node.ID}, structs.Decision{By: "audit"})
		}
	}
}

// standsYet reports whether the records still are as a finding says. They may have
// changed since the comparison.
func (tx *txn) standsYet(f *tables.Finding) bool {
	registered := tx.VolumeOfDisk(f.Disk()) != nil
	switch f.Kind {
	case structs.FindingStrayAttachment:
		site := tx.Site(tables.SiteKey{Plugin: f.Plugin, ExternalNodeID: f.ExternalNodeID, ExternalID: f.ExternalID})
		return registered && (!site.Attached() || site.Stray || !site.Attaches)
	case structs.FindingMissingDisk, structs.FindingLostDisk:
		return registered
	case structs.FindingUnrecordedDisk:
		return !registered
	case structs.FindingUnrecordedSnapshot, structs.FindingLostSnapshot, structs.FindingUnadoptedMount,
		structs.FindingRefusedAgent, structs.FindingRefusedPlugin, structs.FindingExpiringCertificate, structs.FindingUnknownMount:
	}
	return true
}

// dropFindings follows the arrival or the departure of a disk's volume.
func (tx *txn) dropFindings(d tables.Disk) {
	if tx.Counts.Findings == 0 {
		return
	}
	for _, f := range slices.DeleteFunc(tx.FindingsOfDisk(d).List(), tx.standsYet) {
		tx.dropFinding(f)
	}
}
