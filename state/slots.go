package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
)

// The counts that a volume limit is checked against live on the node's row, so
// that a verdict reads nothing else. This file keeps them true.

// countHeld follows a holder's arrival, before it is stored, or its departure,
// after. Only the first to come and the last to go change the count.
func (tx *txn) countHeld(c *tables.Claim, delta int) {
	n := tx.Record(c.Node)
	if n == nil || !n.Instance(c.Site.Plugin).Limited() {
		return
	}
	if oldest := tx.OldestClaims(c.Node, c.Key.Volume); oldest.Holder() == nil {
		tx.updateInstance(n, c.Site.Plugin, func(i *tables.Instance) { i.Held += delta })
	}
}

// countAttached follows a site that fills a slot or frees one, on every node
// that is its machine.
func (tx *txn) countAttached(site *tables.Site, delta int) {
	for _, n := range tx.NodesAround(site) {
		if instance := n.Instance(site.Volume.Plugin); instance.Limited() {
			tx.updateInstance(n, site.Volume.Plugin, func(i *tables.Instance) { i.Attached += delta })
			if delta < 0 && instance.Attached >= instance.Spec.MaxVolumes {
				tx.slotFreed.add(tables.NodePlugin{Node: n.Ref, Plugin: site.Volume.Plugin})
			}
		}
	}
}

func (tx *txn) updateInstance(old *tables.Node, plugin string, update func(*tables.Instance)) {
	n := *old
	n.Instances = slices.Clone(old.Instances)
	update(n.Instance(plugin))
	tx.PutNode(old, &n)
}
