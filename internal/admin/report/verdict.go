package report

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Every verdict that the page, the API, the metrics and the commands show comes from this file.

// overdueAfter is when a wait that should end by itself counts as stuck.
const overdueAfter = 5 * time.Minute

// EndsByItself reports whether an obstacle is part of a claim's ordinary life.
func EndsByItself(obstacle structs.Obstacle) bool {
	return slices.Contains([]structs.Obstacle{
		structs.ObstacleClaim, structs.ObstacleLeftover, structs.ObstacleSettling, structs.ObstacleCallPending, structs.ObstacleProvisioning,
	}, obstacle)
}

// judgeWait judges something that has been on its way since a time. b may be nil.
func judgeWait(snap *state.Snapshot, b *structs.Blocker, since time.Time) api.Verdict {
	if b != nil && (!EndsByItself(b.Root().Obstacle) || snap.Time().Sub(since) >= overdueAfter) {
		return api.Stuck
	}
	return api.UnderWay
}

// Provisioning judges the making, growing or deleting of a disk or a snapshot.
func Provisioning(snap *state.Snapshot, p structs.ProvisioningView) api.Verdict {
	if p.Blocker == nil && (p.Step == "" || p.AwaitsClaim) {
		return api.Fine
	}
	// A copy, and the wait for an unanswered one, may rightly be long. Both have a limit.
	if b := p.Blocker; b != nil {
		copying := (p.FromVolume.ID != "" || p.FromSnapshot.ID != "") && (p.Step == structs.CallCreate || p.Step == structs.CallSnapshot)
		if b.Obstacle == structs.ObstacleSettling || b.Obstacle == structs.ObstacleCallPending && copying {
			return api.UnderWay
		}
	}
	return judgeWait(snap, p.Blocker, p.Since)
}

// Claim judges a claim.
func Claim(snap *state.Snapshot, view structs.ClaimView) api.Claim {
	c := api.Claim{ClaimView: view, Verdict: api.Fine}
	if view.State != structs.ClaimMounted || view.Blocker != nil {
		c.Verdict = judgeWait(snap, view.Blocker, view.Since)
	} else if query.LivenessOf(snap, view.Node).Status == structs.NodeDown {
		n, _ := snap.Node(view.Node)
		c.Verdict, c.Concern = api.Attention, new(downConcern(n.ID, n.Since, "the volume"))
	}
	return c
}

// cleanupFails reports whether a machine fails to undo a leftover. One that only waits
// for its machine to return is the ordinary result of a fence.
func cleanupFails(l structs.LeftoverView) bool {
	return l.Blocker != nil && l.Blocker.Root().Obstacle == structs.ObstacleCallFailing
}

// Volume judges a volume, and returns what may be shown of it.
func Volume(snap *state.Snapshot, view structs.VolumeView) api.Volume {
	v := api.VolumeOf(view)
	consider := func(verdict api.Verdict, reason string) {
		if v.Verdict.Or(verdict) != v.Verdict || verdict == v.Verdict && v.Reason == "" {
			v.Verdict, v.Reason = verdict, reason
		}
	}
	considerDisk := func(p *structs.ProvisioningView) {
		reason := ""
		if p.Blocker != nil {
			reason = string(p.Blocker.Root().Obstacle)
		}
		consider(Provisioning(snap, *p), reason)
	}
	if view.Provisioning != nil {
		considerDisk(view.Provisioning)
	}
	if r := view.Rollback; r != nil && r.Volume == v.VolumeKey {
		if coming, _ := snap.Volume(r.KeepAs); coming.Provisioning != nil {
			v.RollbackBlocker = coming.Provisioning.Blocker
			considerDisk(coming.Provisioning)
		}
	}
	for _, view := range view.Claims() {
		c := Claim(snap, view)
		v.Claims = append(v.Claims, c)
		consider(c.Verdict, c.Reason())
	}
	if slices.ContainsFunc(view.Leftovers, cleanupFails) {
		consider(api.Attention, string(api.ConcernCleanupFailing))
	}
	for _, finding := range view.Findings {
		consider(api.Attention, string(finding.Kind))
	}
	return v
}

// Plugin returns a plugin's view, in which a controller is healthy only if its node is there to say so.
func Plugin(snap *state.Snapshot, view structs.PluginView) structs.PluginView {
	for i, c := range view.Controllers {
		if c.Healthy && c.Node != "" && !query.LivenessOf(snap, c.Node).Ready() {
			view.Controllers[i].Healthy, view.Controllers[i].Problem = false, "its node is not ready"
		}
	}
	return view
}

// judgeCluster gives the verdict that follows from the rest of a status.
func judgeCluster(s api.Status) api.Verdict {
	switch {
	case s.Stuck > 0 || s.StuckOperations > 0:
		return api.Stuck
	case len(s.Attention) > 0 || s.DriftCount > 0:
		return api.Attention
	case s.UnderWay > 0 || s.OperationCount > 0:
		return api.UnderWay
	}
	return api.Fine
}
