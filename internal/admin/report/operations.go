package report

import (
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
)

// operations returns up to limit of the volumes and snapshots that wait for storage:
// those that are stuck first, and within that, the oldest.
func operations(snap *state.Snapshot, limit int) []api.Operation {
	all := []api.Operation{}
	for _, o := range query.Operations(snap, maxExplained) {
		stuck := Stuck(o.Blocker, snap.Time().Sub(o.Since))
		all = append(all, api.Operation{Volume: o.Volume, Snapshot: o.Snapshot, Stuck: stuck, ProvisioningView: o.ProvisioningView})
	}
	slices.SortStableFunc(all, func(a, b api.Operation) int { return trueFirst(a.Stuck, b.Stuck) })
	return all[:min(limit, len(all))]
}
