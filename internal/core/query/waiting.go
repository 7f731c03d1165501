package query

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// UnderWay reports whether a claim is on its way up or down, or its mount has a problem. One that is leaving, and
// still mounted, counts only while its node is away: otherwise it is simply in use.
func UnderWay(t *tables.Tables, c *tables.Claim) bool {
	return c.State() != structs.ClaimMounted || c.Problem != nil || c.Standing == tables.Leaving && !t.Record(c.Node).Ready()
}

// ClaimsUnderWay explains the oldest claims that are on their way up or down, and counts the others.
func ClaimsUnderWay(s State, limit int) (oldest []structs.ClaimView, more int) {
	viewer := viewerOf(s)
	type entry struct {
		since tables.Time // beside the pointer, so that sorting follows none
		claim *tables.Claim
	}
	var all []entry
	for c := range viewer.T.Claims().All {
		if UnderWay(viewer.T, c) {
			all = append(all, entry{c.Since, c})
		}
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.since, b.since) })
	for _, e := range all[:min(limit, len(all))] {
		oldest = append(oldest, viewer.Claim(e.claim))
	}
	return oldest, len(all) - len(oldest)
}

// Operation is a volume or a snapshot that waits for storage. One of its keys is set.
type Operation struct {
	Volume   structs.VolumeKey
	Snapshot structs.SnapshotKey
	structs.ProvisioningView
}

// Operations explains the oldest volumes and snapshots that are being created, expanded or deleted.
func Operations(s State, limit int) []Operation {
	viewer := viewerOf(s)
	t := viewer.T
	rows := t.UnfinishedResources().List()

	// The node's part of an expansion is the work of a site, and leaves its resource finished.
	listed := map[*tables.Resource]bool{nil: true}
	for _, r := range rows {
		listed[r] = true
	}
	for site := range t.Unfinished().All {
		if site.ExpandTo == 0 {
			continue
		}
		if r := t.Resource(tables.VolumeResource(site.Volume.Key())); !listed[r] {
			rows, listed[r] = append(rows, r), true
		}
	}

	slices.SortStableFunc(rows, func(a, b *tables.Resource) int { return cmp.Compare(a.Since, b.Since) })
	var all []Operation
	for _, r := range rows[:min(limit, len(rows))] {
		if view := viewer.Provisioning(r); view.Step != "" || view.Blocker != nil {
			all = append(all, Operation{r.Key.VolumeKey(), r.Key.SnapshotKey(), view})
		}
	}
	return all
}
