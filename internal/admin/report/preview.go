package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Preview runs commands on a copy of a state, and lists up to limit of the claims
// that they would affect, those that are in use first. Its error is the one that
// the commands would get.
func Preview(snap *state.Snapshot, commands []structs.Command, limit int) (api.Preview, error) {
	tried, err := snap.Try(commands...)
	if err != nil {
		return api.Preview{}, err
	}
	focus := query.Focus{Volumes: map[structs.VolumeKey]bool{}, Nodes: map[string]bool{}, Limit: maxExplained / 2}
	for _, command := range commands {
		a, _ := action.Of(command)
		focus.Volumes[a.Volume.Canonical()], focus.Nodes[a.Node] = true, true
	}
	preview := api.Preview{AsOf: AsOf(snap), Changes: []api.Change{}, InMaintenance: Maintenance(snap) != nil && Maintenance(tried) != nil}
	for _, command := range commands {
		if drain, ok := command.(structs.DrainNode); ok && drain.Draining {
			preview.Bound = append(preview.Bound, snap.VolumesBoundTo(drain.ID)...)
		}
		if rollback, ok := command.(structs.RollBackVolume); ok {
			preview.Warnings = append(preview.Warnings, sourceWarnings(snap, rollback)...)
		}
	}
	preview.Bound, preview.BoundCount = preview.Bound[:min(limit, len(preview.Bound))], len(preview.Bound)
	preview.Incomplete = !query.CompareClaims(snap, tried, focus, func(from, to structs.ClaimView) {
		change := changeOf(from, to)
		if b := from.Blocker; change.Summary == "" && b != nil && b.Claim != from.ClaimKey && isLive(snap, b.Claim) && !isLive(tried, b.Claim) {
			change.Summary = fmt.Sprintf("no longer waits for allocation %q to stop", b.Claim.Allocation)
		}
		if change.Summary == "" {
			return
		}
		preview.Affected++
		if change.Disrupts() {
			preview.InUse++
		}
		preview.Changes = append(preview.Changes, change)
	})
	slices.SortStableFunc(preview.Changes, func(a, b api.Change) int { return trueFirst(a.Disrupts(), b.Disrupts()) })
	preview.Changes = preview.Changes[:min(limit, len(preview.Changes))]
	return preview, nil
}

func isLive(snap *state.Snapshot, key structs.ClaimKey) bool {
	c := tables.Of(snap).Claim(key)
	return c != nil && c.Standing != tables.Past
}

// sourceWarnings says so if a volume is to go back to a snapshot that was not taken of its disk.
func sourceWarnings(snap *state.Snapshot, c structs.RollBackVolume) []string {
	s, found := snap.VolumeSnapshot(c.Snapshot)
	switch {
	case !found, s.FromVolume == c.Volume.Canonical() && !s.SourceGone:
		return nil
	case s.FromVolume.ID == "":
		return []string{fmt.Sprintf("It is not known which volume snapshot %q was taken of.", s.Snapshot)}
	case s.SourceGone:
		return []string{fmt.Sprintf("Snapshot %q was taken of another disk, that of the deleted volume %q.", s.Snapshot, s.FromVolume)}
	}
	return []string{fmt.Sprintf("Snapshot %q was taken of another disk, which is now volume %q.", s.Snapshot, s.FromVolume)}
}

// changeOf compares two views of a claim. The summary is empty if an operator
// would see no difference.
func changeOf(from, to structs.ClaimView) api.Change {
	if to.State == structs.ClaimGone {
		return api.Change{Claim: from.ClaimKey, Node: from.Node, From: from.State, To: to.State, Summary: "is released"}
	}
	var parts []string
	switch {
	case from.State == structs.ClaimGone:
		parts = append(parts, "is admitted")
	case from.State != structs.ClaimPast && to.State == structs.ClaimPast:
		parts = append(parts, "loses the volume")
	case from.State == structs.ClaimWaiting && to.State != structs.ClaimWaiting:
		parts = append(parts, "starts")
	case from.State == structs.ClaimMounted && to.State != structs.ClaimMounted:
		parts = append(parts, "is set up again")
	case !from.Leaving && to.Leaving:
		parts = append(parts, "is told to stop")
	}
	was, will := needsOperator(from.Blocker), needsOperator(to.Blocker)
	switch {
	case will != "" && will != was:
		parts = append(parts, "will wait for "+string(will))
	case will == "" && was != "":
		parts = append(parts, "no longer waits for "+string(was))
	}
	if will == "" && to.Step != "" && to.Step != from.Step {
		parts = append(parts, "goes on to "+string(to.Step))
	}
	return api.Change{Claim: to.ClaimKey, Node: to.Node, From: from.State, To: to.State, Summary: strings.Join(parts, ", and ")}
}

// needsOperator returns a blocker's root obstacle, unless that ends by itself.
func needsOperator(b *structs.Blocker) structs.Obstacle {
	if b == nil || EndsByItself(b.Root().Obstacle) {
		return ""
	}
	return b.Root().Obstacle
}
