package work

import "github.com/volclaim/volclaim/internal/core/tables"

// RemovedControllerMayAct reports whether a call that a plugin's controller took before
// it left the records can still land at a given time. Nobody can be asked about such a call.
func RemovedControllerMayAct(t *tables.Tables, plugin string, at tables.Time) bool {
	p := t.Plugin(plugin)
	return p != nil && p.ControllerRemovedAt != 0 && at <= p.ControllerRemovedAt.Add(t.SettleTimeOf(plugin))
}
