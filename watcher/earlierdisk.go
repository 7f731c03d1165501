package watcher

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// After a restore, a volume may have a disk that the records have lost, and its create waits.
// An audit ends that wait by showing that storage has no such disk.

// accountsForEveryDisk reports whether each listed disk is a volume's, or certainly not this
// cluster's. That one bears none of its names shows so only if the plugin lists names at all.
func accountsForEveryDisk(t *tables.Tables, plugin string, inventory structs.Inventory) bool {
	c := comparison{t: t, plugin: plugin}
	listsNames, others := false, false
	for _, disk := range inventory.Disks {
		named, recorded := len(c.namesIn(disk)) > 0, c.isVolume(disk.ExternalID)
		if named && !recorded {
			return false
		}
		listsNames, others = listsNames || named, others || !recorded
	}
	return listsNames || !others
}

// accounted notes whether a listing accounted for every disk, and reports whether enough in a row have.
func (as *audits) accounted(plugin string, all bool) bool {
	as.mu.Lock()
	defer as.mu.Unlock()
	audit := as.byPlugin[plugin]
	audit.accounted++
	if !all {
		audit.accounted = 0
	}
	return audit.accounted >= auditsToAgree
}

// allowCreates ends the waits of a plugin's volumes, and spares those that its classes will
// make. t is the state from before the listing.
func (w *Watcher) allowCreates(t *tables.Tables, plugin string) {
	if !t.Format().GuardsEarlierDisks() || t.RestoredIndex == 0 {
		return
	}
	waits := func(r *tables.Resource) bool { return r.MayHaveDisk && r.Plugin == plugin }
	makes := func(c *structs.Class) bool { return c.Plugin == plugin && t.MayHaveUnrecordedDisks(t.Plugin(plugin)) }
	if slices.ContainsFunc(t.Resources().List(), waits) || slices.ContainsFunc(t.VolumeClasses().List(), makes) {
		decision := structs.Decision{By: "audit", Why: "storage has no disk of this cluster that the records lack", AsOf: t.Index}
		_ = w.commit(w.ctx, structs.AllowCreate{Plugin: plugin, Decision: decision}) // If it fails, the next audit sees the same.
	}
}
