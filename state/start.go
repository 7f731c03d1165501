package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// startWaiting starts, oldest first, the claims whose last obstacle has gone. It
// looks only at those that the consequences name, so that a release costs the same
// however many other claims wait.
func (tx *txn) startWaiting() {
	var waiting []*tables.Claim
	for _, key := range tx.freed.take() {
		// Holders share one capability, so a started claim of another keeps them all waiting.
		u := tx.Usage(key)
		if u.Waiting != nil && (u.Started == nil || u.Started.Capability == u.Waiting.Capability) {
			waiting = slices.AppendSeq(waiting, tx.WaitingFor(key))
		}
	}
	for _, at := range tx.cleared.take() {
		waiting = slices.AppendSeq(waiting, tx.ClaimsAt(at.Node, at.Volume, tables.Waiting).All)
	}
	for _, node := range tx.startable.take() {
		waiting = slices.AppendSeq(waiting, tx.WaitingOnNode(node).All)
	}
	for _, at := range tx.slotFreed.take() {
		waiting = append(waiting, tx.nextForSlots(at)...)
	}
	slices.SortFunc(waiting, func(a, b *tables.Claim) int { return cmp.Compare(a.Key.Generation, b.Key.Generation) })
	for _, c := range slices.Compact(waiting) {
		tx.tryStart(c, c)
	}
}

// nextForSlots returns the oldest claims that could fill a node's free slots, each
// with the others that would share its attachment.
func (tx *txn) nextForSlots(at tables.NodePlugin) []*tables.Claim {
	n := tx.Record(at.Node)
	if n == nil {
		return nil
	}
	instance := n.Instance(at.Plugin)
	free := instance.Spec.MaxVolumes - instance.Attached
	var next []*tables.Claim
	var volumes worklist[tables.NodeVolume]
	type demand struct {
		volume structs.VolumeKey
		use    admission.Use
	}
	behindClaim := map[demand]bool{} // of each that was judged, as any number of claims may wait for one volume
	var aside []*tables.Claim
	for c := range tx.WaitingForSlots(at) {
		if volumes.len() >= free {
			break
		}
		d := demand{c.Key.Volume, admission.UseOf(c)}
		if _, judged := behindClaim[d]; !judged {
			wait, site := admission.Start(&tx.Tables, c)
			behindClaim[d] = wait.Claim != nil
			if wait.Obstacle == "" && site == nil {
				volumes.add(tables.NodeVolume{Node: at.Node, Volume: c.Key.Volume})
			}
		}
		if behindClaim[d] {
			aside = append(aside, c)
		}
	}
	for _, c := range aside {
		tx.SetAside(c)
	}
	for _, v := range volumes.take() {
		next = slices.AppendSeq(next, tx.ClaimsAt(v.Node, v.Volume, tables.Waiting).All)
	}
	return next
}

// tryStart starts c unless something is in its way. stored is c, or nil if c is new.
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
	site := &tables.Site{
		ID:             tx.NextSerial(),
		Node:           c.Node,
		Volume:         tx.Volume(c.Key.Volume).Spec,
		ExternalNodeID: externalNodeID,
		Capability:     c.Capability,
		Attaches:       plugin.Attach,
		ReadOnly:       plugin.ReadOnlyAttach && c.Capability.Mode.ReaderOnly(),
	}
	site.Identity = tx.Record(c.Node).Identity
	tx.noteBoot(site, tx.Record(c.Node))
	if r := tx.Resource(tables.VolumeResource(c.Key.Volume)); r != nil && r.ExpandsNode {
		site.ExpandTo = r.Bytes
	}
	// A stray attachment to this machine is now the site's to undo, whether or not its
	// own attach is ever made.
	if stray := tx.Finding(tables.StrayAt(site.Key())); stray != nil && site.Attaches {
		site.Attach.Progress = tables.Maybe
		tx.dropFinding(stray)
	}
	return site
}

// join starts a claim on a site.
func (tx *txn) join(stored, c *tables.Claim, site *tables.Site) {
	instance := tx.Record(c.Node).Instance(c.Site.Plugin)
	started := *c
	started.Site = site.Key()

	// A late unmount may yet land on the path that a restarted claim had before.
	pathNumber := c.Key.Generation
	if c.Restarted {
		pathNumber = tx.NextSerial()
	}
	started.TargetPath = targetPath(instance.Spec, site, pathNumber)

	// Both of these matter only at a site that was there before.
	if tx.Format().AppliesCorrections() && site.UsedIndex != 0 {
		present := tx.Volume(c.Key.Volume).Spec
		if !work.SameOptions(site.Volume, present) {
			started.Volume, site.MixedOptions = present, true
		}
		// A plugin that has restarted may have lost what it had staged.
		oldest := tx.OldestClaims(site.Node, c.Key.Volume)
		if instance.RevivedIndex > site.StagedIndex && oldest.Live() == nil {
			site.Stage.Doubt()
		}
	}
	site.UsedIndex = tx.Index
	tx.putClaim(stored, &started)
}
