package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) upsertNode(spec structs.Node) {
	old := tx.Node(spec.ID)
	var n tables.Node
	if old != nil {
		n = *old
	} else {
		n = tables.Node{Ref: tables.NodeRef{ID: spec.ID, Incarnation: tx.NextSerial()}, Revived: tx.Index}
	}
	switch {
	case !spec.Down:
		tx.setStatus(&n, structs.NodeReady)
	case n.Status != structs.NodeFenced:
		tx.setStatus(&n, structs.NodeDown)
	}
	rebooted := spec.BootID != "" && spec.BootID != n.BootID
	if rebooted {
		n.BootID, n.Revived = spec.BootID, tx.Index
	}
	n.Draining, n.Index = spec.Draining, tx.Index
	tx.PutNode(old, &n)

	if rebooted {
		tx.forgetMounts(&n)
	}
	if old != nil && (rebooted || old.Status != n.Status) {
		tx.nodeChanged(&n)
	}
}

func (tx *txn) setStatus(n *tables.Node, status structs.NodeStatus) {
	if n.Status == status {
		return
	}
	n.Status, n.Since, n.FenceFailure = status, tx.Now, nil
	if status == structs.NodeReady {
		n.Revived = tx.Index
	}
}

// nodeChanged follows up a change in whether a node can take calls.
func (tx *txn) nodeChanged(n *tables.Node) {
	tx.wakeMachine(n)
	if n.Ready() {
		tx.startable.add(n.Ref)
	}
	for _, p := range tx.Plugins().List() {
		if n.Ready() && slices.ContainsFunc(p.Controllers, func(c structs.Controller) bool { return c.Node == n.Ref.ID }) {
			tx.revivePlugin(p, *p)
		}
	}
}

// wakeMachine also wakes the sites of other records of the machine, since a
// ready node stands in the way of fencing those.
func (tx *txn) wakeMachine(n *tables.Node) {
	woken := map[tables.NodeRef]bool{n.Ref: true}
	wakeRecord := func(ref tables.NodeRef) {
		if !woken[ref] {
			woken[ref] = true
			tx.wakeSites(tx.SitesOnNode(ref).List())
		}
	}
	around := tx.SitesOnComputer(n)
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

// forgetMounts follows a reboot. Every stage and mount on the machine goes back
// to "may have begun": the directories may be there, but nothing is in them.
func (tx *txn) forgetMounts(n *tables.Node) {
	forget := func(step *tables.Step) { step.Progress = min(step.Progress, tables.Maybe) }
	for _, old := range tx.SitesOnComputer(n) {
		site := old.Clone()
		site.Boots++
		updateNodeSteps(site, forget)
		for _, c := range work.NewSurvey(&tx.Tables, site).List(tables.Interrupted, tables.Mounted) {
			tx.updateMount(c, forget)
		}
		tx.review(old, site)
	}
}

func (tx *txn) fenceNode(cmd structs.FenceNode) *structs.Refusal {
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
		return refusal
	}
	old := tx.Node(cmd.ID)
	switch {
	case old == nil:
		return refuse(structs.ReasonNodeUnavailable, "node %q cannot be fenced: it is not registered", cmd.ID)
	case old.Status == structs.NodeFenced:
		return nil
	case old.Revived > cmd.Decision.AsOf:
		return refuse(structs.ReasonStale, "node %q has come back since index %d; make sure of it again before fencing it",
			cmd.ID, cmd.Decision.AsOf)
	}
	n := *old
	n.Index = tx.Index
	tx.setStatus(&n, structs.NodeFenced)
	tx.PutNode(old, &n)
	tx.abandon(n.Ref, false)
	tx.nodeChanged(&n)
	tx.recordForced(structs.ActionFence, structs.VolumeKey{}, cmd.ID, cmd.Decision)
	return nil
}

func (tx *txn) fenceFailed(cmd work.FenceFailed) {
	old := tx.Record(cmd.Node)
	if !old.Down() || old.FenceFailure != nil && old.FenceFailure.Attempts >= cmd.Attempt {
		return
	}
	n := *old
	n.FenceFailure = tx.failure(old.FenceFailure, &cmd.Result)
	tx.PutNode(old, &n)
}

func (tx *txn) deleteNode(cmd structs.DeleteNode) *structs.Refusal {
	n := tx.Node(cmd.ID)
	if ref := (tables.NodeRef{ID: cmd.ID, Incarnation: cmd.Incarnation}); cmd.Incarnation != 0 && (n == nil || n.Ref != ref) {
		if cmd.Terminated {
			tx.abandon(ref, true)
		}
		return nil
	}
	if n == nil {
		tx.NodeDeleted = tx.Index
		return nil
	}
	if site := tx.attachmentOn(n); site != nil && !cmd.Terminated && n.Status != structs.NodeFenced {
		return refuse(structs.ReasonInUse,
			"node %q cannot be deleted while volume %q is attached to it: the machine may still be writing; "+
				"fence it first, or state that it is terminated", cmd.ID, site.Volume.Key())
	}
	tx.removeNode(n, cmd.Terminated)
	return nil
}

func (tx *txn) attachmentOn(n *tables.Node) *tables.Site {
	for site := range tx.SitesOnNode(n.Ref).All {
		if site.Attached() {
			return site
		}
	}
	return nil
}

func (tx *txn) removeNode(n *tables.Node, terminated bool) {
	tx.PutNode(n, nil)
	tx.NodeDeleted = tx.Index
	for _, p := range tx.Plugins().List() {
		tx.removeControllers(p, func(c structs.Controller) bool { return c.Node == n.Ref.ID })
	}
	tx.abandon(n.Ref, terminated)
	tx.wakeMachine(n)
}

// abandon gives up on a node record that was fenced or deleted. Its claims turn
// past and its steps are skipped. They stay as a leftover, as the machine may
// return with its mounts, unless it is terminated.
func (tx *txn) abandon(ref tables.NodeRef, terminated bool) {
	tx.denormalize(tx.ClaimsOnNode(ref).List())
	for _, old := range tx.SitesOnNode(ref).List() {
		site := old.Clone()
		tx.skipNodeSteps(site)
		if terminated {
			site.Mounts = nil
			site.Stage.Progress, site.Stage.UpUntil = tables.Undone, 0
			if site.Stage.Intent == tables.Up {
				site.Stage.Intent, site.Stage.Failure = tables.Idle, nil
			}
		}
		tx.review(old, site)
	}
}
