package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) fenceNode(cmd structs.FenceNode) *structs.Refusal {
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
		return refusal
	}
	n := tx.Node(cmd.ID)
	switch {
	case n == nil:
		return refuse(structs.ReasonNodeUnavailable, "node %q cannot be fenced: it is not registered", cmd.ID)
	case n.Status == structs.NodeFenced && !tx.unaccountedFor(n):
		return nil
	case n.RevivedIndex > cmd.Decision.AsOf:
		return refuse(structs.ReasonStale, "node %q has come back since index %d; make sure of it again before fencing it",
			cmd.ID, cmd.Decision.AsOf)
	}
	tx.markFenced(n)
	tx.recordForced(tables.Forced{Action: structs.ActionFence, Node: cmd.ID}, cmd.Decision)
	return nil
}

func (tx *txn) markFenced(old *tables.Node) {
	open := tx.OpenMountsOn(old.Ref.ID)
	tx.releaseMounts(slices.DeleteFunc(open, func(f *tables.Finding) bool { return f.Mount != nil && ofReplacedMachine(old, f) }))
	old = tx.Node(old.Ref.ID)
	n := *old
	n.Index, n.Awaited = tx.Index, false
	tx.setStatus(&n, structs.NodeFenced)
	tx.PutNode(old, &n)
	tx.abandon(n.Ref, false)
	tx.nodeChanged(&n)
}

func (tx *txn) fenceMachine(cmd structs.FenceMachine) *structs.Refusal {
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
		return refusal
	}
	sites := tx.sitesOfFormerMachine(cmd.Node, cmd.ExternalNodeID)
	if len(sites) == 0 {
		repeat := slices.ContainsFunc(tx.Forced, func(f *tables.Forced) bool {
			return f.Node == cmd.Node && f.ExternalNodeID == cmd.ExternalNodeID && f.Index > cmd.Decision.AsOf
		})
		if repeat {
			return nil
		}
		return refuse(structs.ReasonNodeUnavailable, "node %q has nothing on a former machine %q; to fence its present machine, fence the node",
			cmd.Node, cmd.ExternalNodeID)
	}
	for _, site := range sites {
		if site.UsedIndex > cmd.Decision.AsOf {
			return refuse(structs.ReasonStale, "machine %q has been used since index %d; make sure of it again before fencing it",
				cmd.ExternalNodeID, cmd.Decision.AsOf)
		}
	}
	tx.abandonMachine(sites, cmd.Terminated)
	action := structs.ActionFenceMachine
	if cmd.Terminated {
		action = structs.ActionTerminateMachine
	}
	tx.recordForced(tables.Forced{Action: action, Node: cmd.Node, ExternalNodeID: cmd.ExternalNodeID}, cmd.Decision)
	return nil
}

// sitesOfFormerMachine returns the sites on a machine that was once a node, and is not now.
func (tx *txn) sitesOfFormerMachine(node, externalNodeID string) []*tables.Site {
	return slices.DeleteFunc(tx.SitesOnNodeID(node), func(site *tables.Site) bool {
		record := tx.Record(site.Node)
		return site.ExternalNodeID != externalNodeID || record != nil && !record.Replaces(site)
	})
}

// abandonMachine does for the sites of a replaced machine what abandon does for a node's.
func (tx *txn) abandonMachine(sites []*tables.Site, terminated bool) {
	for _, site := range sites {
		for _, c := range tx.survey(site).List(tables.LiveClasses...) {
			tx.demote(c, tables.Past, tables.MachineFenced)
		}
		tx.abandonSite(site, terminated)
	}
}

// abandon gives up on a node record that was fenced or deleted. Its claims turn past
// and its steps are skipped, except on a machine that the fenced one had replaced.
func (tx *txn) abandon(ref tables.NodeRef, terminated bool) {
	tx.denormalize(tx.ClaimsOnNode(ref).List())
	for _, site := range tx.SitesOnNode(ref) {
		if !tx.Record(ref).Replaces(site) {
			tx.abandonSite(site, terminated)
		}
	}
}

// abandonSite skips a site's node steps. They stay as a leftover, as the machine may
// return with its mounts, unless it is terminated.
func (tx *txn) abandonSite(old *tables.Site, terminated bool) {
	site := old.Clone()
	tx.skipNodeSteps(site)
	if terminated {
		site.LeftoverMounts, site.FormerMounts = nil, nil
		site.Stage.Progress, site.Stage.UpUntil = tables.Undone, 0
		if site.Stage.Intent == tables.Up {
			site.Stage.Intent, site.Stage.Failure = tables.Idle, nil
		}
	}
	tx.review(old, site)
}

// retire takes a site on a replaced machine, with its past claims, from the node's record.
// It is then like the site of a deleted node: the machine that now has the ID is neither
// asked to undo it, nor kept waiting by it.
func (tx *txn) retire(s *work.Survey) {
	retired := tables.NodeRef{ID: s.Site.Node.ID, Incarnation: tx.NextSerial()}
	for _, old := range s.List(tables.PastClasses...) {
		c := *old
		c.Node = retired
		tx.putClaim(old, &c)
	}
	s.Site.Node = retired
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

// beginFence records the intent to call the fencer. A call cannot be taken back, so from
// here on nothing starts on the node, even if it returns.
func (tx *txn) beginFence(cmd work.BeginFence) *structs.Refusal {
	old := tx.Record(cmd.Node)
	next := work.NextFence(&tx.Tables, old)
	if cmd.Epoch != tx.Epoch || next.Until == 0 || next.ExternalNodeID != cmd.ExternalNodeID || old.RevivedIndex > cmd.AsOf {
		return refuse(structs.ReasonStale, "node %q is no longer to be fenced", cmd.Node.ID)
	}
	call := tables.FenceCall{Since: tx.Now}
	if old.Fence != nil {
		call = *old.Fence
	}
	if call.ID != 0 {
		return nil // a repeat
	}
	call.ID, call.ExternalNodeID = tx.NextSerial(), cmd.ExternalNodeID
	tx.putFenceCall(old, call, old.FenceFailure)
	return nil
}

func (tx *txn) endFence(cmd work.EndFence) {
	old := tx.Record(cmd.Node)
	if old == nil || old.Fence == nil || old.Fence.ID != cmd.ID {
		return
	}
	machine, result, failure := old.Fence.ExternalNodeID, cmd.Result, old.FenceFailure
	call := tables.FenceCall{Since: old.Fence.Since}
	if old.Fence.Until > cmd.Settled {
		call.Until = old.Fence.Until
	}
	if cmd.ID == 0 || result == nil {
		tx.putFenceCall(old, call, failure)
		return
	}
	if result.Outcome != work.Succeeded {
		if result.Outcome == work.Unknown && machine == "" {
			call.Until = max(call.Until, result.Began.Add(tx.SettleTime()))
		}
		tx.putFenceCall(old, call, tx.failure(failure, result))
		return
	}

	n := tx.putFenceCall(old, call, nil)
	forced := tables.Forced{Action: structs.ActionFence, Node: n.Ref.ID, ExternalNodeID: machine, After: tx.Policy.FenceAfter}
	switch {
	case machine != "":
		forced.Action = structs.ActionFenceMachine
		tx.abandonMachine(tx.sitesOfFormerMachine(n.Ref.ID, machine), false)
	case n.Status == structs.NodeFenced:
		return
	case n.ChangedAt > old.Fence.Since && len(tx.ReplacedMachines(n)) > 0:
		return // another machine has the ID by now, and nobody knows which one was cut off
	default:
		tx.markFenced(n)
	}
	tx.recordForced(forced, structs.Decision{By: "policy"})
}

// doubtFenceCalls follows a change of leader: the old one's fence calls may still land.
func (tx *txn) doubtFenceCalls() {
	for _, n := range tx.NodesWithFenceCall().List() {
		if n.Fence.ID == 0 {
			continue
		}
		call := tables.FenceCall{Since: n.Fence.Since, Until: n.Fence.Until}
		if n.Fence.ExternalNodeID == "" {
			call.Until = max(call.Until, tx.Now.Add(tx.SettleTime()))
		}
		tx.putFenceCall(n, call, n.FenceFailure)
	}
}

// putFenceCall stores what remains of a node's fence calls, and returns the node.
func (tx *txn) putFenceCall(old *tables.Node, call tables.FenceCall, failure *tables.Failure) *tables.Node {
	n := *old
	n.Fence, n.FenceFailure = &call, failure
	if call.ID == 0 && call.Until == 0 {
		n.Fence = nil
	}
	tx.PutNode(old, &n)
	if old.Fencing() && !n.Fencing() {
		tx.wakeMachine(&n)
		tx.startable.add(n.Ref)
	}
	return &n
}
