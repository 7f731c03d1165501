package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// preference is what the records say for and against a feasible node, beside its score.
type preference struct {
	troubled   bool // its calls keep failing, or storage has refused to make a disk there
	score      uint16
	nearSource int // how many of the copies that are yet to be made would be beside their sources
	room       int64
}

// compare puts the better of two first.
func (p preference) compare(other preference) int {
	if p.troubled != other.troubled {
		if p.troubled {
			return +1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(other.score, p.score), cmp.Compare(other.nearSource, p.nearSource), cmp.Compare(other.room, p.room))
}

// refine sorts the feasible verdicts, which come first, by preference. Mostly there is none.
func (r *request) refine(verdicts []Verdict) {
	t, troubled := r.viewer.T, r.troubledNodes()
	unmade := slices.DeleteFunc(slices.Clone(r.demands), func(d *admission.Demand) bool { return d.Resource == nil || !d.Resource.AwaitsClaim })
	if len(troubled) == 0 && len(unmade) == 0 {
		return
	}
	if end := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Fit == Infeasible }); end >= 0 {
		verdicts = verdicts[:end]
	}
	preferences := make(map[string]preference, len(verdicts))
	for _, v := range verdicts {
		n := t.Node(v.Node)
		p := preference{troubled: troubled[n.Ref], score: r.score(n)}
		for _, d := range unmade {
			topology := n.Instance(d.Resource.Plugin).Spec.Topology
			p.troubled = p.troubled || slices.ContainsFunc(d.Resource.RefusedIn, func(refused structs.Topology) bool { return maps.Equal(refused, topology) })
			if source := work.HomeOfSource(t, d.Resource); len(source.Topologies) > 0 && source.Reaches(n) {
				p.nearSource++
			}
			p.room = max(p.room, d.RoomOn(n))
		}
		preferences[v.Node] = p
	}
	slices.SortStableFunc(verdicts, func(a, b Verdict) int { return preferences[a.Node].compare(preferences[b.Node]) })
}

// troubledNodes returns the nodes on which the set-up of any volume of the request's plugins
// keeps failing, or has gone unanswered.
func (r *request) troubledNodes() map[tables.NodeRef]bool {
	t, troubled, seen := r.viewer.T, map[tables.NodeRef]bool{}, map[*tables.Plugin]bool{nil: true}
	for _, d := range r.demands {
		if seen[d.Plugin] {
			continue
		}
		seen[d.Plugin] = true
		for site := range t.UnfinishedOfPlugin(d.Plugin.Spec.ID).All {
			if keepsFailing(site.Attach) || keepsFailing(site.Stage) || site.Unsound && mountKeepsFailing(t, site) {
				troubled[site.Node] = true
			}
		}
	}
	return troubled
}

func keepsFailing(step tables.Step) bool {
	return step.Failure != nil && step.Failure.Attempts > 1 || step.UpUntil != 0 && step.Progress != tables.Done
}

// mountKeepsFailing is for a site at which a stage or a mount has failed. If no claim is still
// trying there, it has given up or is being rebuilt.
func mountKeepsFailing(t *tables.Tables, site *tables.Site) bool {
	c := work.NewSurvey(t, site).Oldest[tables.Mounting]
	return c == nil || c.Failure != nil || keepsFailing(c.Mount)
}
