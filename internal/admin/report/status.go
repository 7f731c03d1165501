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

	// noticeAfter is when a wait that ends by itself is worth a line.
	noticeAfter = 3 * time.Second
)

// AsOf says which state a snapshot is.
func AsOf(snap *state.Snapshot) api.AsOf { return api.AsOf{Index: snap.Index(), Time: snap.Time()} }

// Status sums up a state. Each list in it has at most limit items, except for
// those of causes and of concerns. others are the concerns that no state shows.
func Status(snap *state.Snapshot, limit int, others ...api.Concern) (api.Status, error) {
	counts := query.Count(snap)
	s := api.Status{
		AsOf: AsOf(snap), FormatLevel: snap.FormatLevel(), Maintenance: Maintenance(snap),
		Claims: counts.Claims, Nodes: counts.Nodes, DriftCount: counts.Findings, Attention: append(concerns(snap, limit), others...),
	}
	waiting, unexamined := query.ClaimsUnderWay(snap, maxExplained)
	s.Causes, s.UnderWay, s.Unexamined = causes(snap, waiting, limit), len(waiting)+unexamined, unexamined
	for _, cause := range s.Causes {
		if cause.Stuck {
			s.Stuck += cause.Claims
		}
	}

	operations := []api.Operation{}
	for _, o := range query.Operations(snap, maxExplained) {
		stuck := Provisioning(snap, o.ProvisioningView) == api.Stuck
		if stuck {
			s.StuckOperations++
		}
		operations = append(operations, api.Operation{Volume: o.Volume, Snapshot: o.Snapshot, Stuck: stuck, ProvisioningView: o.ProvisioningView})
	}
	slices.SortStableFunc(operations, func(a, b api.Operation) int { return trueFirst(a.Stuck, b.Stuck) })
	s.Operations, s.OperationCount = first(operations, limit), len(operations)

	drift, err := snap.Findings(state.FindingQuery{Paging: state.Paging{Limit: limit}})
	s.Drift, s.Notes, s.Verdict = drift.Items, notes(s), judgeCluster(s)
	return s, err
}

// Maintenance returns the maintenance that is under way, or nil.
func Maintenance(snap *state.Snapshot) *structs.Maintenance {
	if m, ok := snap.Maintenance(); ok {
		return &m
	}
	return nil
}

// causes groups the claims that wait by their root obstacle.
func causes(snap *state.Snapshot, waiting []structs.ClaimView, limit int) []api.Cause {
	type volumeOfCause struct {
		cause  int
		volume structs.VolumeKey
	}
	all := []api.Cause{}
	places, counted := map[subject]int{}, map[volumeOfCause]bool{}
	for _, view := range waiting {
		claim := Claim(snap, view)
		root, stuck := claim.Blocker.Root(), claim.Verdict == api.Stuck
		if root == nil || !stuck && snap.Time().Sub(claim.Since) < noticeAfter {
			continue
		}
		if claim.Blocker.Obstacle == structs.ObstacleProvisioning && !stuck {
			continue // The list of operations says the same.
		}
		key := subjectOf(root, stuck)
		place, known := places[key]
		if !known {
			place = len(all)
			places[key] = place
			all = append(all, api.Cause{ID: key.id(), Title: key.title(), Stuck: stuck, Since: claim.Since, Root: root})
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
	return all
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
