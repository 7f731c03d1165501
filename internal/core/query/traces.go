package query

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// TracesOn returns up to limit of the findings, and of the leftovers, that are on a node.
func TracesOn(s State, node string, limit int) (findings []structs.Finding, leftovers []structs.LeftoverView) {
	viewer := viewerOf(s)
	n := viewer.T.Node(node)
	isHere := func(f *tables.Finding) bool {
		if f.Node == node || n == nil {
			return f.Node == node
		}
		instance := n.Instance(f.Plugin)
		return instance != nil && instance.Spec.ExternalNodeID == f.ExternalNodeID
	}
	for f := range viewer.T.Findings().All {
		if len(findings) < limit && isHere(f) {
			findings = append(findings, viewer.Finding(f))
		}
	}
	for _, site := range viewer.T.SitesOnNodeID(node) {
		if len(leftovers) < limit && site.HasLeftover() {
			leftovers = append(leftovers, viewer.Leftover(site))
		}
	}
	return findings, leftovers
}

// FailedLeftovers returns up to limit of the leftovers at which a call has failed.
func FailedLeftovers(s State, limit int) (leftovers []structs.LeftoverView) {
	viewer := viewerOf(s)
	for site := range viewer.T.Unfinished().All {
		failed := site.Stage.Failure != nil || slices.ContainsFunc(site.LeftoverMounts.Stirred(), func(m tables.LeftMount) bool { return m.Mount.Failure != nil })
		if failed && site.HasLeftover() && len(leftovers) < limit {
			leftovers = append(leftovers, viewer.Leftover(site))
		}
	}
	return leftovers
}

// HasSource reports whether the disk that a volume was cloned from is still a volume.
func HasSource(s State, clone structs.VolumeKey) bool {
	t := tables.Of(s)
	r := t.Resource(tables.VolumeResource(clone))
	return r != nil && t.HasSource(r)
}

// AttachConfirmed reports whether storage has confirmed the attach that a claim rests on.
func AttachConfirmed(s State, key structs.ClaimKey) bool {
	t := tables.Of(s)
	c := t.Claim(key)
	return c != nil && c.Started() && t.Site(c.Site).Attach.Progress == tables.Done
}
