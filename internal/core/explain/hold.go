package explain

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// held explains a wait for a stray attachment or a reported mount.
func (v Viewer) held(hold *tables.Finding) *structs.Blocker {
	f := v.Finding(hold)
	b := &structs.Blocker{
		Obstacle: structs.ObstacleStrayAttachment, Plugin: f.Plugin, Node: f.Node, Since: f.Since,
		Message: f.Message, Remedy: f.Remedy, Remedies: f.Remedies,
	}
	if hold.Kind == structs.FindingUnadoptedMount {
		b.Obstacle = structs.ObstacleReportedMount
	}
	if hold.Mount != nil && hold.Mount.GivenUp {
		b.Behind = v.cleanUp(hold)
	}
	if hold.Mount != nil && hold.Mount.Deferred {
		b.Behind = v.otherSite(hold)
	}
	return b
}

// beneathMount explains a teardown that waits for another node's deferred mount. That node's
// own teardown may be waiting in the same way, so unless it has a running claim, an operator decides.
func (v Viewer) beneathMount(s *work.Survey, f *tables.Finding) *structs.Blocker {
	volume := v.volumeOf(s.Site)
	if !v.canForce(volume, f.Node) {
		return v.held(f)
	}
	return &structs.Blocker{
		Obstacle: structs.ObstacleReportedMount, Plugin: f.Plugin, Node: f.Node, Since: f.Since.Std(), Message: v.Finding(f).Message,
		Remedy:   fmt.Sprintf("Stop what uses it there, and force-release the volume on %q.", f.Node),
		Remedies: []structs.Remedy{{Action: structs.ActionForceRelease, Volume: volume, Node: f.Node}},
	}
}

// otherSite explains what keeps the site from going that a deferred mount waits for.
func (v Viewer) otherSite(f *tables.Finding) *structs.Blocker {
	site := v.T.SiteOnNode(v.T.Node(f.Node).Ref, f.Disk())
	if site == nil {
		return nil
	}
	s := work.NewSurvey(v.T, site)
	if c := s.Oldest.Started(); c != nil {
		return v.behindClaim(c)
	}
	return v.leftoverBlocker(s)
}

func giveUp(f *tables.Finding) structs.Remedy {
	return structs.Remedy{Action: structs.ActionGiveUpMounts, Node: f.Node, Plugin: f.Plugin, ExternalID: f.ExternalID}
}

// cleanUp explains why a mount that was given up is still there.
func (v Viewer) cleanUp(f *tables.Finding) *structs.Blocker {
	s := work.NewSurvey(v.T, v.T.Site(f.Site()))
	if v.T.Maintenance == nil && s.Node.Down() && !s.Replaced() && !s.Site.Skipped {
		return v.mayStillWrite(s, f.Mount.Spec.Allocation)
	}
	return v.leftoverBlocker(s)
}

func describeReportedMount(view *structs.Finding, f *tables.Finding) {
	view.Message = fmt.Sprintf("Node %q has disk %q mounted with no record, and may be writing to it.", f.Node, f.ExternalID)
	problem := f.Detail
	if m := f.Mount; m != nil {
		view.Allocation, view.TargetPath, view.GivenUp, problem = m.Spec.Allocation, m.Spec.TargetPath, m.GivenUp || m.Deferred, m.Spec.Problem
		view.Message = fmt.Sprintf("Allocation %q on node %q has disk %q mounted with no record, and may be writing to it.",
			m.Spec.Allocation, f.Node, f.ExternalID)
	}
	if view.GivenUp && view.TargetPath == "" {
		view.Message = fmt.Sprintf("Node %q has disk %q staged with no record.", f.Node, f.ExternalID)
		view.Remedy = "Outside maintenance, the watcher cleans that up."
		return
	}
	if view.GivenUp {
		view.Remedy = "Outside maintenance, the allocation is stopped and the watcher cleans up after it."
		return
	}
	if problem != "" {
		view.Message += fmt.Sprintf(" It cannot be adopted: %q.", problem)
	}
	view.Remedy = "Remove what keeps it from being adopted, or give it up, which stops its allocation."
	view.Remedies = []structs.Remedy{giveUp(f)}
}
