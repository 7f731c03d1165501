package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// adopt records a mount that the host made. Its allocation may have ended: the
// claim is then past at once, and the watcher cleans up after the host.
func (tx *txn) adopt(cmd structs.Adopt) *structs.Refusal {
	a := tx.Allocation(cmd.Allocation)
	if a == nil {
		return refuse(structs.ReasonInvalid, "allocation %q cannot adopt volume %q: it is unknown", cmd.Allocation, cmd.Volume.ID)
	}
	key, node := cmd.Volume.Key(a.Spec), tx.Node(a.Spec.Node)
	for c := range tx.ClaimsOfAllocation(a.Spec.ID).All {
		if c.Key.Volume == key && c.TargetPath == cmd.TargetPath {
			return nil // a repeat
		}
	}
	takeover := tx.makeWayForAdoption(cmd, key, node)

	d := admission.Resolve(&tx.Tables, a.Spec, cmd.Volume)
	if refusal := d.Adoptable(node).Refusal(a.Spec.Node); refusal != nil {
		return refusal
	}
	other := tx.liveClaim(a.Spec.ID, key)
	if !d.SharesWith(d.Usage.Started, node.Ref) {
		other = d.Usage.Started
	}
	if other != nil {
		return refuse(structs.ReasonInUse, "volume %q cannot be adopted beside the %s claim of allocation %q on node %q; "+
			"if that one is over and its node is clean, force-release it there as detached",
			key, other.State(), other.Key.Allocation, other.Node.ID)
	}

	c := tx.newClaim(a.Spec, d, node)
	old, site, refusal := tx.adoptSite(cmd, c, node, takeover)
	if refusal != nil {
		return refusal
	}
	c.Site, c.TargetPath, c.Mount.Progress = site.Key(), cmd.TargetPath, tables.Done
	site.UsedIndex = tx.Index
	site.FormerMounts = slices.DeleteFunc(site.FormerMounts, func(m tables.LeftMount) bool { return m.TargetPath == cmd.TargetPath })
	tx.setRevoked(a.Spec.ID, key, false)
	tx.putClaim(nil, c)
	tx.noteAdoption(c)
	tx.review(old, site)
	tx.denormalize([]*tables.Claim{c})
	tx.startable.add(node.Ref) // claims that waited for a slot can share this one
	return nil
}

// makeWayForAdoption removes the claims that the adopted mount has overtaken, as it has
// after a restore: the allocation's own if that is not mounted, and the past ones of an
// attachment that no other claim uses. Their mounts stay to be undone, as a leftover.
// It reports whether the adoption is to take that attachment over.
func (tx *txn) makeWayForAdoption(cmd structs.Adopt, key structs.VolumeKey, node *tables.Node) (takeover bool) {
	v := tx.Volume(key)
	// Only a ready node has shown that the allocations of past claims have stopped.
	if !tx.Format().AdoptsOverPastClaims() || v == nil || !node.Ready() {
		return false
	}
	own := tx.liveClaim(cmd.Allocation, key)
	if own != nil && !own.Started() {
		tx.putClaim(own, nil)
	}
	old := tx.SiteOnNode(node.Ref, v.Disk())
	if old == nil || old.Stray || node.Replaces(old) || old.Skipped && tx.Maintenance == nil {
		return false
	}
	s := tx.survey(old)
	overtaken := s.List(tables.StartedClasses...)
	mustStay := func(c *tables.Claim) bool {
		mayBeUsed := c.Standing != tables.Past && (c != own || c.Mount.Progress == tables.Done)
		// A reader cannot stand in for the one writer, whose mount keeps others from starting.
		soleWriter := c.Capability.Mode == structs.MultiNodeSingleWriter && !c.ReadOnly && c.Mount.MayExist()
		return c.TargetPath == cmd.TargetPath || mayBeUsed || soleWriter && cmd.Volume.ReadOnly
	}
	if slices.ContainsFunc(overtaken, mustStay) {
		return false
	}
	site := old.Clone()
	for _, c := range overtaken {
		tx.leaveMount(site, c)
		tx.putClaim(c, nil)
	}
	tx.putSite(old, site)
	return true
}

// namesReplacedMachine reports whether a site's key has the external ID of a machine that the node was, and is no longer.
func (tx *txn) namesReplacedMachine(node *tables.Node, key tables.SiteKey) bool {
	instance := node.Instance(key.Plugin)
	if instance == nil || instance.Spec.ExternalNodeID == key.ExternalNodeID {
		return false
	}
	return slices.ContainsFunc(tx.SitesOnNode(node.Ref), func(site *tables.Site) bool {
		return site.Volume.Plugin == key.Plugin && site.ExternalNodeID == key.ExternalNodeID && node.Replaces(site)
	})
}

// adoptSite returns the site that an adopted claim joins, as stored and as a
// copy to change. The stored one is nil if the claim is the first there.
func (tx *txn) adoptSite(cmd structs.Adopt, c *tables.Claim, node *tables.Node, takeover bool) (old, site *tables.Site, _ *structs.Refusal) {
	key, plugin := c.Site, tx.Plugin(c.Site.Plugin).Spec
	instance := node.Instance(plugin.ID)
	key.ExternalNodeID = cmd.ExternalNodeID
	if key.ExternalNodeID == "" && instance != nil {
		key.ExternalNodeID = instance.Spec.ExternalNodeID
	}
	switch {
	case key.ExternalNodeID == "":
		return nil, nil, refuse(structs.ReasonPluginMissing,
			"volume %q cannot be adopted on node %q: plugin %q does not run there, so give the external node ID",
			c.Key.Volume, node.Ref.ID, plugin.ID)
	case tx.Format().KnowsIdentities() && tx.namesReplacedMachine(node, key):
		return nil, nil, refuse(structs.ReasonInvalid,
			"volume %q cannot be adopted on node %q: machine %q has been replaced, and the mount could never be undone through its successor",
			c.Key.Volume, node.Ref.ID, key.ExternalNodeID)
	case plugin.Stage != (cmd.StagingPath != ""):
		return nil, nil, refuse(structs.ReasonInvalid,
			"volume %q cannot be adopted: a staging path is needed if and only if plugin %q stages", c.Key.Volume, plugin.ID)
	}

	old = cmp.Or(tx.Site(key), tx.SiteOnNode(node.Ref, key.Disk()))
	if old == nil {
		if instance == nil {
			tx.putInstance(node, tables.Instance{Removed: true, Spec: structs.NodePlugin{
				Plugin: plugin.ID, Node: node.Ref.ID, ExternalNodeID: key.ExternalNodeID,
			}})
		}
		site = tx.newSite(c, key.ExternalNodeID)
		tx.markSetUp(site, cmd)
		return nil, site, nil
	}

	obstacle := tx.againstAdoption(old, cmd, c, takeover)
	if old.Key() != key || old.Node != node.Ref || obstacle != "" {
		return nil, nil, refuse(structs.ReasonInUse, "volume %q cannot be adopted on node %q: %s",
			c.Key.Volume, node.Ref.ID, cmp.Or(obstacle, "it is on record there under another node ID or external node ID"))
	}
	site = old.Clone()
	if takeover {
		spec := *tx.Volume(c.Key.Volume).Spec
		if site.Attach.MayExist() || !site.NodeClean() {
			// What is there has to be undone with the options that made it.
			spec.FSType, spec.MountFlags, spec.Context = old.Volume.FSType, old.Volume.MountFlags, old.Volume.Context
		}
		site.Volume, site.Attaches = &spec, plugin.Attach || site.Attach.MayExist()
		site.Phase, site.Skipped, site.Capability = tables.InUse, false, c.Capability
		if tx.Format().AdoptsOverOtherCapabilities() {
			site.ReadOnly = plugin.ReadOnlyAttach && c.Capability.Mode.ReaderOnly()
		}
	}
	if takeover || !site.Mountable() {
		tx.markSetUp(site, cmd)
	}
	if tx.Format().KnowsIdentities() {
		tx.noteBoot(site, node) // or a machine that has rebooted would seem replaced by a mere change of its name
	}
	site.Unsound = false
	return old, site, nil
}

// againstAdoption says what keeps a claim from being adopted onto a site, if anything does.
func (tx *txn) againstAdoption(site *tables.Site, cmd structs.Adopt, c *tables.Claim, takeover bool) string {
	for _, other := range tx.survey(site).List(tables.StartedClasses...) {
		if other.TargetPath == cmd.TargetPath {
			return "another claim has that path"
		}
	}
	busy := func(step tables.Step) bool { return step.Intent != tables.Idle || tx.Unsettled(step.DownUntil, tx.Now) }
	calls := busy(site.Attach) || busy(site.Stage) || slices.ContainsFunc(site.FormerMounts, func(m tables.LeftMount) bool { return busy(m.Mount) })

	switch wider := tx.Format().AdoptsOverPastClaims(); {
	case tx.Format().KnowsIdentities() && tx.survey(site).Replaced():
		return "it is on record on an earlier machine of that name"
	case site.HasLeftMount(cmd.TargetPath):
		return "that path is still to be unmounted"
	case site.StagingPath != cmd.StagingPath && (!takeover || site.Stage.MayExist()):
		return "it is staged there at another path"
	case site.Attached() && site.Capability != c.Capability && (!takeover || !tx.Format().AdoptsOverOtherCapabilities()):
		return "it is attached there as " + site.Capability.String()
	case !takeover && site.Phase != tables.InUse, !wider && site.HasLeftover():
		return "it is being torn down there"
	case !wider && !site.Mountable():
		return "it is being set up there"
	case (takeover || !site.Mountable()) && calls:
		return "a call to set it up or tear it down may be under way; start maintenance, and adopt it then"
	}
	return ""
}

// markSetUp takes the host's word that a site is attached and staged.
func (tx *txn) markSetUp(site *tables.Site, cmd structs.Adopt) {
	site.StagingPath = cmd.StagingPath
	if len(cmd.PublishContext) > 0 {
		site.PublishContext = tables.ShareMap(maps.Clone(cmd.PublishContext))
	}
	if site.Attaches {
		site.Attach.Adopt()
	}
	if site.StagingPath != "" {
		site.Stage.Adopt()
	}
	for i := range site.FormerMounts {
		site.FormerMounts[i].Mount = tables.Step{}
	}
	tx.noteSetUp(site, structs.CallStage)
}
