package state

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func nodeNotFound(id string) *structs.Refusal {
	return refuse(structs.ReasonNodeUnavailable, "node %q is not registered", id)
}

func (tx *txn) reportNode(cmd structs.UpsertNode) *structs.Refusal {
	if tx.staysFenced(tx.Node(cmd.ID), structs.Node(cmd)) {
		return stillFenced(cmd.ID)
	}
	tx.upsertNode(cmd)
	return nil
}

// staysFenced reports whether a report that a node is ready falls short of lifting its fence. The
// allocations that lost their volumes by the fence may run on, unless the machine has rebooted.
func (tx *txn) staysFenced(old *tables.Node, report structs.Node) bool {
	if !tx.Format().KeepsFences() || old == nil || old.Status != structs.NodeFenced || report.Down {
		return false
	}
	// Neither a first boot ID nor one that differs from a backup's shows a reboot since the fence.
	rebooted := report.BootID != "" && old.BootID != "" && report.BootID != old.BootID && !old.BootOutdated
	return !rebooted
}

func stillFenced(id string) *structs.Refusal {
	return refuse(structs.ReasonStale, "node %q is fenced, and has not rebooted since; have it stop the allocations that "+
		"Snapshot.MustStop names, then send SetNodeStatus with the index of that snapshot as AsOf", id)
}

func (tx *txn) upsertNode(spec structs.UpsertNode) {
	old := tx.Node(spec.ID)
	var n tables.Node
	if old != nil {
		n = *old
	} else {
		n = tables.Node{Ref: tables.NodeRef{ID: spec.ID, Incarnation: tx.NextSerial()}, RevivedIndex: tx.Index}
	}
	switch {
	case !spec.Down:
		tx.setStatus(&n, structs.NodeReady)
	case n.Status != structs.NodeFenced:
		tx.setStatus(&n, structs.NodeDown)
	}
	lastBoot := n.BootID
	rebooted := spec.BootID != "" && spec.BootID != lastBoot
	if tx.identify(&n, spec.Identity, rebooted) || rebooted && tx.hasReturned(&n, spec.BootID) {
		rebooted = true
		if n.Status == structs.NodeFenced {
			tx.setStatus(&n, structs.NodeDown) // the fence was of the other machine
		}
		if n.Awaited {
			tx.MayBeOtherNodes = true // what this one reports says nothing of the other
		}
	}
	if rebooted {
		n.BootID, n.RevivedIndex, n.SelfFenceTime = spec.BootID, tx.Index, 0
	}
	if rebooted && old != nil && tx.Format().TracksMachines() {
		n.ChangedAt = tx.Now
	}
	// A first boot ID may stand for no reboot at all.
	justRebooted := rebooted && lastBoot != "" && !n.BootOutdated
	if spec.BootID != "" && !spec.Down {
		n.BootOutdated = false
	}
	n.Draining, n.Index = spec.Draining, tx.Index
	tx.PutNode(old, &n)

	if rebooted {
		for _, site := range tx.SitesOfAliases(&n) {
			tx.forgetMounts(site, &n, lastBoot, justRebooted)
		}
	}
	if old != nil && (rebooted || old.Status != n.Status) {
		tx.nodeChanged(&n)
	}
}

func (tx *txn) drainNode(cmd structs.DrainNode) *structs.Refusal {
	old := tx.Node(cmd.ID)
	if old == nil {
		return nodeNotFound(cmd.ID)
	}
	n := *old
	n.Draining, n.Index = cmd.Draining, tx.Index
	tx.PutNode(old, &n)
	return nil
}

func (tx *txn) setNodeStatus(cmd structs.SetNodeStatus) *structs.Refusal {
	n := tx.Node(cmd.ID)
	switch {
	case n == nil:
		return nodeNotFound(cmd.ID)
	case !cmd.Down && cmd.AsOf != 0 && n.Status == structs.NodeFenced && n.Index > cmd.AsOf:
		return refuse(structs.ReasonStale, "node %q was fenced after index %d; it has to stop what it lost by that first", cmd.ID, cmd.AsOf)
	}
	report := structs.Node{ID: cmd.ID, Down: cmd.Down, Draining: n.Draining, BootID: cmd.BootID, Identity: cmd.Identity}
	if tx.staysFenced(n, report) {
		if cmd.AsOf == 0 {
			return stillFenced(cmd.ID)
		}
		if refusal := tx.checkDecision(structs.Decision{AsOf: cmd.AsOf}); refusal != nil {
			return refusal
		}
	}
	tx.upsertNode(structs.UpsertNode(report))
	tx.setSilent(tx.Node(cmd.ID), cmd.Silent)
	return nil
}

// setSilent holds the policy back from a node that is down, or lets it go on. Its times
// then count from here.
func (tx *txn) setSilent(old *tables.Node, silent bool) {
	if !old.Down() || old.Silent == silent {
		return
	}
	n := *old
	n.Silent = silent
	if !silent {
		n.Since = tx.Now
	}
	tx.PutNode(old, &n)
	tx.wakeMachine(&n)
}

func (tx *txn) armNode(cmd structs.ArmNode) *structs.Refusal {
	old := tx.Node(cmd.ID)
	switch {
	case old == nil:
		return nodeNotFound(cmd.ID)
	case old.BootID != cmd.BootID:
		return refuse(structs.ReasonStale, "node %q is in boot %q, not %q", cmd.ID, old.BootID, cmd.BootID)
	case cmd.AsOf != 0 && old.AdoptedIndex > cmd.AsOf:
		return refuse(structs.ReasonStale, "a mount was adopted on node %q after index %d; the node has to learn of it first", cmd.ID, cmd.AsOf)
	case old.SelfFenceTime != cmd.SelfFenceTime:
		n := *old
		n.SelfFenceTime = cmd.SelfFenceTime
		tx.PutNode(old, &n)
	}
	return nil
}

// updateNode changes a node that exists, in a way that has no consequences.
func (tx *txn) updateNode(id string, update func(*tables.Node)) {
	old := tx.Node(id)
	n := *old
	update(&n)
	tx.PutNode(old, &n)
}

func (tx *txn) setStatus(n *tables.Node, status structs.NodeStatus) {
	if n.Status == status {
		return
	}
	n.Status, n.Since, n.FenceFailure, n.Silent = status, tx.Now, nil, false
	if status == structs.NodeReady {
		n.RevivedIndex = tx.Index
	}
}

// nodeChanged follows up a change in whether a node can take calls.
func (tx *txn) nodeChanged(n *tables.Node) {
	tx.wakeMachine(n)
	if !n.Ready() {
		return
	}
	tx.startable.add(n.Ref)
	for _, c := range tx.ControllersOnNode(n.Ref.ID).List() {
		tx.revivePlugin(c.Plugin)
	}
}

// wakeMachine also wakes the sites of other records of the machine, since a
// ready node stands in the way of fencing those.
func (tx *txn) wakeMachine(n *tables.Node) {
	woken := map[tables.NodeRef]bool{n.Ref: true}
	wakeRecord := func(ref tables.NodeRef) {
		if !woken[ref] {
			woken[ref] = true
			tx.wakeSites(tx.SitesOnNode(ref))
		}
	}
	around := tx.SitesOfAliases(n)
	tx.wakeSites(around)
	for _, site := range around {
		wakeRecord(site.Node)
	}
	for _, m := range tx.NodeAliases(n) {
		for other := range tx.NodesOfMachine(m) {
			wakeRecord(other.Ref)
		}
	}
}

// noteBoot records that a site's machine is in the boot that a node reports.
func (tx *txn) noteBoot(site *tables.Site, n *tables.Node) {
	if tx.Format().TracksMachines() {
		site.BootID, site.KnowsBoot = n.BootID, true
	}
}

// forgetMounts follows a reboot that n has reported, after lastBoot. The site's stage
// and mounts go back to "may have begun": the directories may be there, but nothing is
// in them. Some machines also come back without their disks.
//
// justRebooted says that n has certainly restarted since its mounts were made. Otherwise
// an allocation may still be using one.
func (tx *txn) forgetMounts(old *tables.Site, n *tables.Node, lastBoot string, justRebooted bool) {
	site := old.Clone()
	own := site.Node == n.Ref
	if own && !site.KnowsBoot {
		tx.noteBoot(site, &tables.Node{BootID: lastBoot})
	}
	returned := tx.Format().KnowsIdentities() && site.BootID == n.BootID // after another machine had its ID
	certain := justRebooted && own && !n.Replaces(site) && !returned

	site.Boots++
	tx.updateNodeSteps(site, nil, (*tables.Step).Doubt)
	for _, c := range tx.survey(site).List(tables.StartedClasses...) {
		tx.doubtMount(c, !certain)
	}
	if tx.Format().MendsSteps() && site.Phase == tables.InUse {
		repeatStepsBefore(site, structs.CallStage)
	}
	tx.review(old, site)
}

// noticeReboot follows a node's first word that it is a machine. If other records have
// sites there from another boot, the machine has restarted and come back under a new ID.
func (tx *txn) noticeReboot(n *tables.Node, externalNodeID string) {
	if !tx.Format().TracksMachines() || n.BootID == "" {
		return
	}
	for _, machine := range tx.Aliases(externalNodeID) {
		for _, site := range tx.SitesOnMachine(machine).List() {
			lastBoot := site.BootID
			if record := tx.Record(site.Node); record != nil && !record.Replaces(site) {
				lastBoot = record.BootID
			}
			if site.Node != n.Ref && lastBoot != n.BootID {
				tx.forgetMounts(site, n, lastBoot, false)
			}
		}
	}
}

func (tx *txn) deleteNode(cmd structs.DeleteNode) *structs.Refusal {
	if cmd.Incarnation == 0 && cmd.Decision == nil && tx.Node(cmd.ID) == nil {
		tx.noteDeletion(tables.Deletion{Node: cmd.ID}) // a sync with older lists may yet bring it
	}
	before := tx.Save()
	if refusal := tx.dropNode(cmd); refusal != nil {
		return refusal
	}
	switch {
	case cmd.Terminated && tx.Format().ChecksDecisions():
		byHost := &structs.Decision{By: "host", Why: "it reported the machine as destroyed"}
		tx.recordIfChanged(before, tables.Forced{Action: structs.ActionTerminateNode, Node: cmd.ID}, *cmp.Or(cmd.Decision, byHost))
	case cmd.Decision != nil:
		tx.recordIfChanged(before, tables.Forced{Action: structs.ActionDeleteNode, Node: cmd.ID}, *cmd.Decision)
	}
	return nil
}

func (tx *txn) dropNode(cmd structs.DeleteNode) *structs.Refusal {
	n, ref := tx.Node(cmd.ID), tables.NodeRef{ID: cmd.ID, Incarnation: cmd.Incarnation}
	switch {
	case cmd.Incarnation != 0 && (n == nil || n.Ref != ref):
		if cmd.Terminated {
			tx.abandon(ref, true)
		}
		return nil
	case n == nil:
		return nil
	}
	if site := tx.mayWriteTo(n); site != nil && !cmd.Terminated {
		return refuse(structs.ReasonInUse,
			"node %q cannot be deleted while volume %q is attached to it: the machine may still be writing; "+
				"fence it first, or state that it is terminated", cmd.ID, site.Volume.Key())
	}
	if tx.unaccountedFor(n) && !cmd.Terminated {
		return refuse(structs.ReasonInUse, "node %q cannot be deleted while it may have mounts that the records lack; "+
			"fence it first, or state that it is terminated", cmd.ID)
	}
	tx.releaseMounts(tx.OpenMountsOn(cmd.ID))
	tx.removeNode(tx.Node(cmd.ID), cmd.Terminated)
	return nil
}

// mayWriteTo returns an attachment of a node whose machine is not fenced, or nil.
func (tx *txn) mayWriteTo(n *tables.Node) *tables.Site {
	for _, site := range tx.SitesOnNode(n.Ref) {
		if site.Attached() && (n.Status != structs.NodeFenced || n.Replaces(site)) {
			return site
		}
	}
	return nil
}

func (tx *txn) removeNode(n *tables.Node, terminated bool) {
	if terminated {
		tx.noteLostDisks(n)
	}
	tx.PutNode(n, nil)
	tx.noteDeletion(tables.Deletion{Node: n.Ref.ID})
	for _, c := range tx.ControllersOnNode(n.Ref.ID).List() {
		tx.removeController(c)
	}
	for _, instance := range n.Instances {
		tx.inferLocality(instance.Spec.Plugin)
		tx.revived.add(instance.Spec.Plugin) // what waited for its controller may now go to another
	}
	tx.abandon(n.Ref, terminated)
	tx.wakeMachine(n)
}
