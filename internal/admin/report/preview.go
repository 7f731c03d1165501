package report

import (
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/explain"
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
	before, after := viewerOf(snap), viewerOf(tried)
	preview := api.Preview{AsOf: AsOf(snap), Changes: []api.Change{}}
	compare := func(from, to *tables.Claim) {
		change := changeOf(view(before, from), view(after, to))
		if change.Summary == "" {
			return
		}
		preview.Affected++
		if change.Disrupts() {
			preview.InUse++
		}
		preview.Changes = append(preview.Changes, change)
	}

	// Rows are never changed in place, so the two states share those that stay the same.
	rowsAfter := after.T.Claims().List()
	var unchanged []*tables.Claim
	for row := range before.T.Claims().All {
		next := row
		if len(rowsAfter) == 0 || rowsAfter[0] != row {
			next = after.T.Claim(row.Key)
		}
		if next != nil {
			// Both lists are in one order, so what comes before next is new.
			place := slices.Index(rowsAfter, next)
			for _, added := range rowsAfter[:place] {
				compare(nil, added)
			}
			rowsAfter = rowsAfter[place+1:]
		}
		switch {
		case next != row:
			compare(row, next)
		case underWay(row):
			unchanged = append(unchanged, row)
		}
	}
	for _, added := range rowsAfter {
		compare(nil, added)
	}

	// A claim whose row stays the same may still be rid of its blocker.
	if len(unchanged) > maxExplained/2 {
		unchanged = nearest(unchanged, commands, maxExplained/2)
		preview.Incomplete = true
	}
	for _, row := range unchanged {
		compare(row, row)
	}

	slices.SortStableFunc(preview.Changes, func(a, b api.Change) int { return trueFirst(a.Disrupts(), b.Disrupts()) })
	preview.Changes = preview.Changes[:min(limit, len(preview.Changes))]
	return preview, nil
}

// nearest returns limit of the claims, beginning with those of the volumes and nodes that commands name.
func nearest(claims []*tables.Claim, commands []structs.Command, limit int) []*tables.Claim {
	volumes, nodes := map[structs.VolumeKey]bool{}, map[string]bool{}
	for _, command := range commands {
		a, _ := action.Of(command)
		volumes[a.Volume.Canonical()], nodes[a.Node] = true, true
	}
	for _, c := range claims {
		if nodes[c.Node.ID] {
			volumes[c.Key.Volume] = true
		}
	}
	var near, far []*tables.Claim
	for _, c := range claims {
		if volumes[c.Key.Volume] {
			near = append(near, c)
		} else if len(far) < limit {
			far = append(far, c)
		}
	}
	return append(near, far...)[:limit]
}

func view(viewer explain.Viewer, row *tables.Claim) structs.ClaimView {
	if row == nil {
		return structs.ClaimView{State: structs.ClaimGone}
	}
	return viewer.Claim(row)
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
