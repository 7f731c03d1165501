package state

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
)

func (tx *txn) reportCapacity(cmd work.ReportCapacity) {
	for _, c := range cmd.Unknown {
		if old := tx.Capacity(c.Plugin, c.Topology); old != nil {
			tx.PutCapacity(old, nil)
		}
	}
	for _, c := range cmd.Known {
		if tx.Plugin(c.Plugin) != nil {
			c.Topology = tx.canonicalTopology(c.Topology)
			tx.PutCapacity(tx.Capacity(c.Plugin, c.Topology), &c)
		}
	}
}

// takeCapacity counts a new disk against its topology, until that is read again.
func (tx *txn) takeCapacity(r *tables.Resource) {
	if old := tx.Capacity(r.Plugin, tx.PlaceOf(r)); old != nil {
		c := *old
		c.Bytes = max(0, c.Bytes-r.Bytes)
		tx.PutCapacity(old, &c)
	}
}
