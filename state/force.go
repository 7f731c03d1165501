package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// maxForced bounds the replicated record of forced actions.
const maxForced = 256

func (tx *txn) forceRelease(cmd structs.ForceRelease) *structs.Refusal {
	cmd.Volume = cmd.Volume.Canonical()
	if refusal := tx.force(cmd); refusal != nil {
		return refusal
	}
	action := structs.ActionForceRelease
	if cmd.Detached {
		action = structs.ActionForceReleaseDetached
	}
	tx.recordForced(action, cmd.Volume, cmd.Node, cmd.Decision)
	return nil
}

func (tx *txn) force(cmd structs.ForceRelease) *structs.Refusal {
	v := tx.Volume(cmd.Volume)
	if v == nil {
		return volumeNotFound(cmd.Volume)
	}
	claims, refusal := tx.claimsToForce(cmd)
	if refusal = cmp.Or(tx.checkDecision(cmd.Decision), tx.checkNode(cmd, v), refusal); refusal != nil {
		return refusal
	}
	var sites worklist[tables.SiteKey]
	for site := range tx.UnfinishedOfDisk(v.Disk()).All {
		sites.add(site.Key())
	}
	for _, c := range claims {
		if tx.demote(c, tables.Past, "it was force-released"); c.Started() {
			sites.add(c.Site)
		}
	}
	for _, key := range sites.take() {
		old := tx.Site(key)
		named := tx.names(cmd.Node, old)
		if !named && (!cmd.Detached || !old.HasLeftover() || !tx.isMachineOf(cmd.Node, old)) {
			continue
		}
		// Of another node's site the operator has cleaned only what was a leftover then.
		if old.Used > cmd.Decision.AsOf || !named && old.Left > cmd.Decision.AsOf {
			return staleForce(cmd, old.Node.ID)
		}
		site := old.Clone()
		if named {
			tx.skipNodeSteps(site)
		}
		if cmd.Detached {
			tx.vouchFor(site, named)
		}
		tx.review(old, site)
	}
	return nil
}

// checkDecision refuses an index that nobody can have seen, which would pass any
// check for staleness.
func (tx *txn) checkDecision(d structs.Decision) *structs.Refusal {
	if d.AsOf > tx.Index {
		return refuse(structs.ReasonInvalid, "a decision as of index %d is ahead of the log; give the index of a snapshot", d.AsOf)
	}
	return nil
}

// checkNode refuses a node that is neither registered nor has anything of the
// volume, so that a slip of the keyboard is not taken for a release.
func (tx *txn) checkNode(cmd structs.ForceRelease, v *tables.Volume) *structs.Refusal {
	made := func(site *tables.Site) bool { return site.Node.ID == cmd.Node }
	if cmd.Node == "" || tx.Node(cmd.Node) != nil || slices.ContainsFunc(tx.UnfinishedOfDisk(v.Disk()).List(), made) {
		return nil
	}
	return refuse(structs.ReasonNodeUnavailable, "node %q is not registered, and has nothing of volume %q to release", cmd.Node, cmd.Volume)
}

// claimsToForce returns the claims that a force-release turns past. A waiting
// claim on a ready node holds nothing, so it neither goes nor stands in the way.
func (tx *txn) claimsToForce(cmd structs.ForceRelease) ([]*tables.Claim, *structs.Refusal) {
	var forced, running []*tables.Claim
	var stale *structs.Refusal
	for c := range tx.ClaimsOfVolume(cmd.Volume).All {
		if c.Standing == tables.Past || cmd.Node != "" && cmd.Node != c.Node.ID {
			continue
		}
		switch node := tx.Record(c.Node); {
		case node.Ready() && c.Started():
			running = append(running, c)
		case node.Ready():
		case c.Index > cmd.Decision.AsOf || node != nil && node.Revived > cmd.Decision.AsOf:
			stale = staleForce(cmd, c.Node.ID)
		default:
			forced = append(forced, c)
		}
	}
	if len(running) > 0 {
		return nil, refuse(structs.ReasonInUse,
			"volume %q cannot be forced from a ready node while it is used there by %s; end or give up that use first",
			cmd.Volume, nameClaims(running))
	}
	return forced, stale
}

func staleForce(cmd structs.ForceRelease, node string) *structs.Refusal {
	return refuse(structs.ReasonStale, "volume %q has been used on node %q since index %d; look again before forcing it",
		cmd.Volume, node, cmd.Decision.AsOf)
}

// names reports whether a force-release on a node means a site. The past claims
// of a deleted record go by its ID still; a bare leftover goes by its machine
// once the ID is another record's.
func (tx *txn) names(node string, site *tables.Site) bool {
	n := tx.Node(node)
	return node == "" || node == site.Node.ID && (site.Attached() || n == nil || n.Ref == site.Node)
}

func (tx *txn) isMachineOf(node string, site *tables.Site) bool {
	return slices.ContainsFunc(tx.NodesAround(site), func(n *tables.Node) bool { return n.Ref.ID == node })
}

// vouchFor takes the operator's word for a whole site, or for its leftover only.
func (tx *txn) vouchFor(site *tables.Site, whole bool) {
	if whole {
		vouch(&site.Attach, tx.Now)
	}
	if site.Skipped {
		vouch(&site.Stage, tx.Now)
	}
	for i := range site.Mounts {
		vouch(&site.Mounts[i].Mount, tx.Now)
	}
}

// vouch takes someone's word that a step is undone. Nobody can know that while
// an unanswered call may still do it again.
func vouch(step *tables.Step, now tables.Time) {
	if step.MayExist() && step.UpUntil <= now {
		step.Vouched = true
	}
}

// forceDetach gives up waiting for a down node, as the policy asks.
func (tx *txn) forceDetach(site *tables.Site) {
	tx.skipNodeSteps(site)
	tx.recordForced(structs.ActionForceDetach, site.Volume.Key(), site.Node.ID,
		structs.Decision{By: "policy", Why: "the node was down for " + tx.Policy.ForceDetachAfter.String()})
}

func (tx *txn) recordForced(action structs.Action, volume structs.VolumeKey, node string, d structs.Decision) {
	kept := tx.Forced[max(0, len(tx.Forced)-maxForced+1):]
	tx.Forced = append(slices.Clip(kept), tables.Forced{
		Index: tx.Index, At: tx.Now, Action: action, Volume: volume, Node: node, By: d.By, Why: d.Why,
	})
}
