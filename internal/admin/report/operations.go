package report

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
)

// operations returns up to limit of the volumes and snapshots that wait for storage:
// those that are stuck first, and within that, the oldest.
func operations(snap *state.Snapshot, limit int) []api.Operation {
	viewer := viewerOf(snap)
	rows := viewer.T.UnfinishedResources().List()
	slices.SortStableFunc(rows, func(a, b *tables.Resource) int { return cmp.Compare(a.Since, b.Since) })
	all := []api.Operation{}
	for _, row := range rows[:min(len(rows), maxExplained)] {
		view := viewer.Provisioning(row)
		if view.Step != "" {
			stuck := Stuck(view.Blocker, snap.Time().Sub(view.Since))
			all = append(all, api.Operation{Volume: row.Key.VolumeKey(), Snapshot: row.Key.SnapshotKey(), Stuck: stuck, ProvisioningView: view})
		}
	}
	slices.SortStableFunc(all, func(a, b api.Operation) int { return trueFirst(a.Stuck, b.Stuck) })
	return all[:min(limit, len(all))]
}
