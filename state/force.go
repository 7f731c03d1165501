package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) forceRelease(cmd structs.ForceRelease) *structs.Refusal {
	cmd.Volume = cmd.Volume.Canonical()
	before := tx.Save()
	if refusal := tx.force(cmd); refusal != nil {
		return refusal
	}
	action := structs.ActionForceRelease
	if cmd.Detached {
		action = structs.ActionForceReleaseDetached
	}
	tx.recordIfChanged(before, tables.Forced{Action: action, Volume: cmd.Volume, Node: cmd.Node}, cmd.Decision)
	return nil
}

func (tx *txn) force(cmd structs.ForceRelease) *structs.Refusal {
	if v := tx.Volume(cmd.Volume); v != nil {
		tx.releaseMounts(tx.OpenMountsOf(v.Disk(), cmd.Node))
	}
	unfinished := tx.unfinishedSitesOf(cmd.Volume)
	if tx.Volume(cmd.Volume) == nil && len(unfinished) == 0 {
		return volumeNotFound(cmd.Volume)
	}
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil {
		return refusal
	}
	// A slip of the keyboard must not be taken for a release.
	madeThere := func(site *tables.Site) bool { return site.Node.ID == cmd.Node }
	if cmd.Node != "" && tx.Node(cmd.Node) == nil && !slices.ContainsFunc(unfinished, madeThere) {
		return refuse(structs.ReasonNodeUnavailable, "node %q is not registered, and has nothing of volume %q to release", cmd.Node, cmd.Volume)
	}
	claims, refusal := tx.claimsToForce(cmd)
	if refusal != nil {
		return refusal
	}

	var sites worklist[tables.SiteKey]
	for _, site := range unfinished {
		sites.add(site.Key())
	}
	for _, c := range claims {
		tx.demote(c, tables.Past, tables.ForceReleased)
		if c.Started() {
			sites.add(c.Site)
		}
	}
	for _, key := range sites.take() {
		old := tx.Site(key)
		named := tx.names(cmd.Node, old)
		cleanedByHand := cmd.Detached && old.HasLeftover() && tx.isMachineOf(cmd.Node, old)
		if !named && !cleanedByHand {
			continue
		}
		// Of another node's site the operator has cleaned only what was a leftover then.
		if old.UsedIndex > cmd.Decision.AsOf || !named && old.LeftIndex > cmd.Decision.AsOf {
			return staleForce(cmd, old.Node.ID)
		}
		if n := tx.Record(old.Node); named && tx.Format().ChecksDecisions() && n != nil && n.RevivedIndex > cmd.Decision.AsOf {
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

// unfinishedSitesOf returns the unfinished sites that go by a volume's name: those of its
// disk, and the leftovers of a disk that had the name until it was deregistered.
func (tx *txn) unfinishedSitesOf(key structs.VolumeKey) []*tables.Site {
	var sites []*tables.Site
	if v := tx.Volume(key); v != nil {
		sites = tx.UnfinishedOfDisk(v.Disk()).List()
	}
	if tx.Format().ForcesDeregisteredVolumes() {
		for site := range tx.LeftoversNamed(key).All {
			if tx.VolumeOfDisk(site.Key().Disk()) == nil {
				sites = append(sites, site)
			}
		}
	}
	return sites
}

// claimsToForce returns the claims that a force-release turns past. A claim on a ready node
// that has no mount, as it waits or is being rebuilt, neither goes nor stands in the way.
func (tx *txn) claimsToForce(cmd structs.ForceRelease) ([]*tables.Claim, *structs.Refusal) {
	var forced, running []*tables.Claim
	var stale *structs.Refusal
	for c := range tx.ClaimsOfVolume(cmd.Volume).All {
		if c.Standing == tables.Past || cmd.Node != "" && cmd.Node != c.Node.ID {
			continue
		}
		node := tx.Record(c.Node)
		switch {
		case tx.MayBeRunning(c):
			running = append(running, c)
		case node.Ready() && (!c.Started() || !node.Replaces(tx.Site(c.Site))):
		case c.Index > cmd.Decision.AsOf || node != nil && node.RevivedIndex > cmd.Decision.AsOf:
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
		site.Attach.Vouch(&tx.Meta)
	}
	if site.Skipped {
		site.Stage.Vouch(&tx.Meta)
	}
	left := site.LeftoverMounts.EditAll()
	for i := range left {
		left[i].Mount.Vouch(&tx.Meta)
	}
}

// forceDetach gives up waiting for a silent machine, as the policy asks.
func (tx *txn) forceDetach(site *tables.Site) {
	tx.skipNodeSteps(site)
	forced := tables.Forced{Action: structs.ActionForceDetach, Volume: site.Volume.Key(), Node: site.Node.ID}
	decision := structs.Decision{By: "policy"}
	if tx.Format().StoresCodes() {
		forced.After = tx.Policy.ForceDetachAfter
	} else {
		decision.Why = "the node was down for " + tx.Policy.ForceDetachAfter.String()
	}
	tx.recordForced(forced, decision)
}
