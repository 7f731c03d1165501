package state

import (
	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
)

func (tx *txn) reportCapacity(cmd work.ReportCapacity) {
	for _, c := range cmd.Unknown {
		if old := tx.Capacity(c.Plugin, c.Pool, c.Topology); old != nil {
			tx.PutCapacity(old, nil)
		}
	}
	for _, c := range cmd.Known {
		if tx.Plugin(c.Plugin) != nil {
			c.Topology = tx.canonicalTopology(c.Topology)
			tx.PutCapacity(tx.Capacity(c.Plugin, c.Pool, c.Topology), &c)
		}
	}
}

// takeCapacity counts a new disk against its topology, until that is read again.
func (tx *txn) takeCapacity(r *tables.Resource) {
	if old := tx.Capacity(r.Plugin, tables.PoolOf(r.Request.Parameters), tx.PlaceOf(r)); old != nil {
		c := *old
		c.Bytes = max(0, c.Bytes-r.Bytes)
		tx.PutCapacity(old, &c)
	}
}

// askForCapacity has the watcher read the room for some parameters now, unless that is known.
func (tx *txn) askForCapacity(plugin string, parameters map[string]string) {
	if len(parameters) > 0 && tx.CapacitiesOfPool(plugin, tables.PoolOf(parameters)).First() == nil {
		tx.newPools.add(plugin)
	}
}

// believesFull reports whether storage's word that there is no room for r shows that the call
// made nothing. A node's does. But a cloud says the same when it throttles a call that has had
// its effect. So there the word counts only to end a create that nobody wants any more: once it
// has been repeated after a long pause, and the plugin's own figure for the room agrees.
func (tx *txn) believesFull(r *tables.Resource) bool {
	if tx.IsLocal(r.Plugin) {
		return true
	}
	if !r.Deleting || !r.Full || r.Step.UpUntil != 0 || r.Step.Failure == nil || r.Step.Failure.Attempts < work.QuickRepeats {
		return false
	}
	return admission.FitsNowhere(&tx.Tables, r)
}
