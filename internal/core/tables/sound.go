package tables

import (
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// These are the checks on the rows of a snapshot. The invariants are not their business:
// a state that breaks one must still load, or nobody could mend it.

func soundPlugin(p *Plugin) bool {
	last := ""
	for _, c := range p.SnapshotControllers {
		if c.ID <= last || c.Plugin != p.Spec.ID {
			return false
		}
		last = c.ID
	}
	return p.Spec.ID != ""
}

func soundNode(n *Node) bool {
	return n.Ref.ID != "" && !slices.ContainsFunc(n.Instances, func(i Instance) bool { return i.Spec.Plugin == "" })
}

func soundSpec(v *structs.Volume) bool {
	return v != nil && v.ID != "" && len(v.Capabilities) > 0 && !slices.Contains(v.Capabilities, structs.Capability{})
}

func soundAllocation(a *Allocation) bool {
	return a.Spec.ID != "" && !slices.Contains(a.Revoked, structs.VolumeKey{})
}

func soundClaim(c *Claim) bool {
	return c.Key.Allocation != "" && slices.Contains(standings, c.Standing) && soundStep(c.Mount)
}

func soundSite(s *Site) bool {
	unsound := func(m LeftMount) bool { return m.TargetPath == "" || !soundStep(m.Mount) }
	return soundSpec(s.Volume) && slices.Contains(phases, s.Phase) && soundStep(s.Attach) && soundStep(s.Stage) &&
		!slices.ContainsFunc(s.SnapshotMounts, unsound) && !slices.ContainsFunc(s.FormerMounts, unsound)
}

func soundResource(r *Resource) bool {
	registered := r.Name == "" && r.Ready && !r.Key.Snapshot
	return r.Key.ID != "" && (registered || r.Request != nil) && soundStep(r.Step) && soundStep(r.Expand) && soundStep(r.Modify)
}

func soundStep(s Step) bool {
	return slices.Contains(progresses, s.Progress) && slices.Contains(directions, s.Intent) && slices.Contains(directions, s.Repeat)
}

var (
	standings  = []Standing{Holder, Leaving, Past}
	phases     = []Phase{InUse, TearingDown, Released}
	progresses = []Progress{Undone, Maybe, Done}
	directions = []Direction{Idle, Up, Down}
)
