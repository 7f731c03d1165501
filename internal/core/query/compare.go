package query

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Focus says which claims to compare first, where there are too many to compare them all.
type Focus struct {
	Volumes map[structs.VolumeKey]bool
	Nodes   map[string]bool

	// Limit bounds the claims that are explained although their rows are the same.
	Limit int
}

// CompareClaims calls visit with both views of each claim that may differ between a state
// and one that was made from it. A claim that a state lacks is "gone" there. It reports
// whether it has visited them all.
func CompareClaims(earlier, later State, focus Focus, visit func(from, to structs.ClaimView)) (complete bool) {
	before, after := viewerOf(earlier), viewerOf(later)
	if before.T.Maintenance != nil && after.T.Maintenance != nil {
		// It is every claim's obstacle in both, and would hide what has changed behind it.
		before.T, after.T = withoutMaintenance(*before.T), withoutMaintenance(*after.T)
	}
	compare := func(from, to *tables.Claim) { visit(viewOrGone(before, from), viewOrGone(after, to)) }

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
		case UnderWay(before.T, row):
			unchanged = append(unchanged, row)
		}
	}
	for _, added := range rowsAfter {
		compare(nil, added)
	}

	// A claim whose row stays the same may still be rid of its blocker.
	for _, row := range focus.nearest(unchanged) {
		compare(row, row)
	}
	return len(unchanged) <= focus.Limit
}

// nearest returns the first of the claims, beginning with those of the volumes that
// are in focus, or that have one of the claims on a node that is.
func (f Focus) nearest(claims []*tables.Claim) []*tables.Claim {
	onNodes := map[structs.VolumeKey]bool{}
	for _, c := range claims {
		if f.Nodes[c.Node.ID] {
			onNodes[c.Key.Volume] = true
		}
	}
	var near, far []*tables.Claim
	for _, c := range claims {
		if f.Volumes[c.Key.Volume] || onNodes[c.Key.Volume] {
			near = append(near, c)
		} else if len(far) < f.Limit {
			far = append(far, c)
		}
	}
	return append(near, far...)[:min(f.Limit, len(claims))]
}

func viewOrGone(viewer explain.Viewer, row *tables.Claim) structs.ClaimView {
	if row == nil {
		return structs.ClaimView{State: structs.ClaimGone}
	}
	return viewer.Claim(row)
}

func withoutMaintenance(t tables.Tables) *tables.Tables {
	t.Maintenance = nil
	return &t
}
