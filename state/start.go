package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// startWaiting starts, oldest first, the claims on these volumes and nodes that
// nothing holds back any more.
func (tx *txn) startWaiting(volumes []structs.VolumeKey, nodes []tables.NodeRef) {
	var waiting []*tables.Claim
	for _, key := range volumes {
		// Holders share one capability, so a claim of another holds back all.
		if u := tx.Usage(key); u.Waiting != nil && (u.Started == nil || u.Started.Capability == u.Waiting.Capability) {
			waiting = slices.AppendSeq(waiting, tx.WaitingFor(key))
		}
	}
	for _, node := range nodes {
		for c := range tx.ClaimsOnNode(node).All {
			if c.Class() == tables.Waiting {
				waiting = append(waiting, c)
			}
		}
	}
	slices.SortFunc(waiting, func(a, b *tables.Claim) int { return cmp.Compare(a.Key.Generation, b.Key.Generation) })
	for _, c := range slices.Compact(waiting) {
		tx.tryStart(c, c)
	}
}

// tryStart starts c unless something holds it. stored is c, or nil if c is new.
func (tx *txn) tryStart(stored, c *tables.Claim) bool {
	wait, old := admission.Start(&tx.Tables, c)
	if wait.Obstacle != "" {
		return false
	}
	var site *tables.Site
	if old != nil {
		site = old.Clone()
	} else {
		instance := tx.Record(c.Node).Instance(c.Site.Plugin).Spec
		site = tx.newSite(c, instance.ExternalNodeID)
		if tx.Plugin(c.Site.Plugin).Spec.Stage {
			site.StagingPath = stagingPath(instance.MountRoot, site)
		}
	}
	tx.join(stored, c, site)
	tx.review(old, site)
	return true
}

// newSite copies all that undoing it will need, since the volume, the node and
// the plugin may have changed or gone by then.
func (tx *txn) newSite(c *tables.Claim, externalNodeID string) *tables.Site {
	plugin := tx.Plugin(c.Site.Plugin).Spec
	return &tables.Site{
		ID:             tx.NextSerial(),
		Node:           c.Node,
		Volume:         tx.Volume(c.Key.Volume).Spec,
		ExternalNodeID: externalNodeID,
		Capability:     c.Capability,
		Attaches:       plugin.Attach,
		ReadOnly:       plugin.ReadOnlyAttach && c.Capability.Mode.ReaderOnly(),
	}
}

// join starts a claim on a site.
func (tx *txn) join(stored, c *tables.Claim, site *tables.Site) {
	started := *c
	started.Site = site.Key()
	started.TargetPath = targetPath(tx.Record(c.Node).Instance(c.Site.Plugin).Spec.MountRoot, site, c.Key.Generation)
	site.Used = tx.Index
	tx.putClaim(stored, &started)
}
