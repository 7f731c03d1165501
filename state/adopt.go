package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// adopt records a mount that the host made. Its allocation may have ended: the
// claim is then past at once, and the watcher cleans up after the host.
func (tx *txn) adopt(cmd structs.Adopt) *structs.Refusal {
	a := tx.Allocation(cmd.Allocation)
	if a == nil {
		return refuse(structs.ReasonInvalid, "allocation %q cannot adopt volume %q: it is unknown", cmd.Allocation, cmd.Volume.ID)
	}
	d := admission.Resolve(&tx.Tables, a.Spec, cmd.Volume)
	for c := range tx.ClaimsOfAllocation(a.Spec.ID).All {
		if c.Key.Volume == d.Key && c.TargetPath == cmd.TargetPath {
			return nil // a repeat
		}
	}
	node := tx.Node(a.Spec.Node)
	if refusal := d.Adoptable(node).Refusal(a.Spec.Node); refusal != nil {
		return refusal
	}
	other := tx.liveClaim(a.Spec.ID, d.Key)
	if !d.SharesWith(d.Usage.Started, node.Ref) {
		other = d.Usage.Started
	}
	if other != nil {
		return refuse(structs.ReasonInUse, "volume %q cannot be adopted beside the %s claim of allocation %q on node %q",
			d.Key, other.State(), other.Key.Allocation, other.Node.ID)
	}

	c := tx.newClaim(a.Spec, d, node)
	old, site, refusal := tx.adoptSite(cmd, c, node)
	if refusal != nil {
		return refusal
	}
	c.Site, c.TargetPath, c.Mount.Progress = site.Key(), cmd.TargetPath, tables.Done
	site.Used = tx.Index
	tx.setRevoked(a.Spec.ID, d.Key, false)
	tx.putClaim(nil, c)
	tx.review(old, site)
	tx.denormalize([]*tables.Claim{c})
	tx.startable.add(node.Ref) // claims that waited for a slot can share this one
	return nil
}

// adoptSite returns the site that an adopted claim joins, as stored and as a
// copy to change. The stored one is nil if the claim is the first there.
func (tx *txn) adoptSite(cmd structs.Adopt, c *tables.Claim, node *tables.Node) (old, site *tables.Site, _ *structs.Refusal) {
	key, plugin := c.Site, tx.Plugin(c.Site.Plugin).Spec
	instance := node.Instance(plugin.ID)
	if key.ExternalNodeID = cmd.ExternalNodeID; instance != nil {
		key.ExternalNodeID = cmp.Or(cmd.ExternalNodeID, instance.Spec.ExternalNodeID)
	}
	switch {
	case key.ExternalNodeID == "":
		return nil, nil, refuse(structs.ReasonPluginMissing,
			"volume %q cannot be adopted on node %q: plugin %q does not run there, so give the external node ID",
			c.Key.Volume, node.Ref.ID, plugin.ID)
	case plugin.Stage != (cmd.StagingPath != ""):
		return nil, nil, refuse(structs.ReasonInvalid,
			"volume %q cannot be adopted: a staging path is needed if and only if plugin %q stages", c.Key.Volume, plugin.ID)
	}

	if old = cmp.Or(tx.Site(key), tx.SiteOnNode(node.Ref, key.Disk())); old != nil {
		taken := slices.ContainsFunc(work.NewSurvey(&tx.Tables, old).List(tables.Interrupted, tables.Mounted),
			func(other *tables.Claim) bool { return other.TargetPath == cmd.TargetPath })
		if taken || old.Key() != key || old.Node != node.Ref || old.Phase != tables.InUse || old.HasLeftover() ||
			!old.Mountable() || old.StagingPath != cmd.StagingPath {
			return nil, nil, refuse(structs.ReasonInUse,
				"volume %q cannot be adopted on node %q: its record there has other paths, or is being set up or torn down",
				c.Key.Volume, node.Ref.ID)
		}
		return old, old.Clone(), nil
	}

	if instance == nil {
		tx.putInstance(node, tables.Instance{Removed: true, Spec: structs.NodePlugin{
			Plugin: plugin.ID, Node: node.Ref.ID, ExternalNodeID: key.ExternalNodeID,
		}})
	}
	site = tx.newSite(c, key.ExternalNodeID)
	site.StagingPath, site.PublishContext = cmd.StagingPath, maps.Clone(cmd.PublishContext)
	if plugin.Attach {
		site.Attach.Progress = tables.Done
	}
	if plugin.Stage {
		site.Stage.Progress = tables.Done
	}
	return nil, site, nil
}
