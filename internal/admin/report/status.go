// Package report answers an operator's questions from a snapshot: what is stuck,
// what has a given ID, and what a command would do. An answer may read a whole
// table, but it explains a bounded number of claims, which costs far more.
package report

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// maxExplained bounds the claims that one answer explains. When a whole
	// cluster is stuck, the page is needed more than ever, and has to load.
	maxExplained = 2000

	// A wait that ends by itself is not worth a line before noticeAfter, and counts
	// as stuck after overdueAfter.
	noticeAfter  = 3 * time.Second
	overdueAfter = 5 * time.Minute
)

// AsOf says which state a snapshot is.
func AsOf(snap *state.Snapshot) api.AsOf { return api.AsOf{Index: snap.Index(), Time: snap.Time()} }

// Status sums up a state. Each list in it, and in each cause, has at most limit
// items, except for the list of causes.
func Status(snap *state.Snapshot, limit int) (api.Status, error) {
	counts := query.Count(snap)
	status := api.Status{
		AsOf: AsOf(snap), FormatLevel: snap.FormatLevel(), Maintenance: Maintenance(snap),
		Claims: counts.Claims, Nodes: counts.Nodes, Operations: operations(snap, limit),
	}
	status.Causes, status.Unexamined = causes(snap, limit)
	for _, cause := range status.Causes {
		if cause.Stuck {
			status.Stuck += cause.Claims
		}
	}
	drift, err := snap.Findings(state.FindingQuery{Paging: state.Paging{Limit: limit}})
	status.Drift, status.DriftCount = drift.Items, counts.Findings
	return status, err
}

// Maintenance returns the maintenance that is under way, or nil.
func Maintenance(snap *state.Snapshot) *structs.Maintenance {
	if m, ok := snap.Maintenance(); ok {
		return &m
	}
	return nil
}

// causes groups the claims that wait by their root obstacle.
func causes(snap *state.Snapshot, limit int) (all []api.Cause, unexamined int) {
	waiting, unexamined := query.ClaimsUnderWay(snap, maxExplained)

	type volumeOfCause struct {
		cause  int
		volume structs.VolumeKey
	}
	all = []api.Cause{}
	places, counted := map[subject]int{}, map[volumeOfCause]bool{}
	for _, claim := range waiting {
		root, age := claim.Blocker.Root(), snap.Time().Sub(claim.Since)
		if root == nil || EndsByItself(root.Obstacle) && age < noticeAfter {
			continue
		}
		if claim.Blocker.Obstacle == structs.ObstacleProvisioning && !Stuck(root, age) {
			continue // The list of operations says the same.
		}
		key := subjectOf(root)
		place, known := places[key]
		if !known {
			place = len(all)
			places[key] = place
			all = append(all, api.Cause{ID: key.id(), Title: key.title(), Stuck: Stuck(root, age), Since: claim.Since, Root: root})
		}
		cause := &all[place]
		cause.Claims++
		if !counted[volumeOfCause{place, claim.Volume}] {
			counted[volumeOfCause{place, claim.Volume}] = true
			cause.Volumes++
		}
		if len(cause.Oldest) < limit {
			cause.Oldest = append(cause.Oldest, claim)
		}
	}
	slices.SortStableFunc(all, func(a, b api.Cause) int { return trueFirst(a.Stuck, b.Stuck) })
	return all, unexamined
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// EndsByItself reports whether an obstacle is part of a claim's ordinary life.
func EndsByItself(obstacle structs.Obstacle) bool {
	return slices.Contains([]structs.Obstacle{
		structs.ObstacleClaim, structs.ObstacleLeftover, structs.ObstacleSettling, structs.ObstacleCallPending, structs.ObstacleProvisioning,
	}, obstacle)
}

// Stuck reports whether something that has waited so long for a blocker needs a look.
func Stuck(b *structs.Blocker, waited time.Duration) bool {
	return b != nil && (!EndsByItself(b.Root().Obstacle) || waited >= overdueAfter)
}
