package extract

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// reportedMountsOf returns the findings of the mounts that nodes have reported of a volume.
func reportedMountsOf(snap *state.Snapshot, key structs.VolumeKey) []*tables.Finding {
	t := tables.Of(snap)
	v := t.Volume(key)
	if v == nil {
		return nil
	}
	return slices.DeleteFunc(t.FindingsOfDisk(v.Disk()).List(), func(f *tables.Finding) bool { return f.Mount == nil })
}

// mirrorReportedMounts mounts behind the records' back what a node has reported, and
// gives it up if that was done.
func (s *script) mirrorReportedMounts(snap *state.Snapshot) {
	for _, key := range s.volumes {
		for _, want := range reportedMountsOf(snap, key) {
			n := tables.Of(snap).Node(want.Node)
			if n == nil {
				continue
			}
			volume, node := s.names.volume(key), s.names.node(want.Node)
			if path := want.Mount.Spec.TargetPath; !s.reported[path] {
				s.reported[path] = true
				if s.knownNode(want.Node) == nil {
					s.readyNode(snap, n.Ref, want.ExternalNodeID)
				}
				s.say("storage-mount %s node=%s", volume, node)
				s.say("report %s", node)
			}
			open := func(got *tables.Finding) bool { return got.Node == node && !got.Mount.GivenUp }
			if want.Mount.GivenUp && slices.ContainsFunc(reportedMountsOf(s.rig.Snapshot(), s.names.volumeKey(key)), open) {
				s.say("give-up %s node=%s", volume, node)
			}
		}
	}
}

// mirrorRestore restores a backup of the present, if calls still wait for a restore.
func (s *script) mirrorRestore(snap *state.Snapshot) {
	t := tables.Of(snap)
	mayHaveDisk := slices.ContainsFunc(s.volumes, func(key structs.VolumeKey) bool {
		r := t.Resource(tables.VolumeResource(key))
		return r != nil && r.MayHaveDisk
	})
	if (t.RestoreSettleTime != 0 || mayHaveDisk) && s.restored != t.RestoredIndex {
		s.restored = t.RestoredIndex
		s.say("backup")
		s.say("restore")
	}
}

// mirrorMountProblems follows what nodes have said of their mounts.
func (s *script) mirrorMountProblems(snap *state.Snapshot) {
	troubled := func(c structs.ClaimView) bool {
		return c.Blocker != nil && c.Blocker.Obstacle == structs.ObstacleMountProblem
	}
	for _, want := range claimsOf(snap, s.volumes...) {
		allocation := s.names.allocation(want.Allocation)
		got := s.rig.Claim(allocation, s.names.volumeKey(want.Volume))
		if want.State == structs.ClaimMounted && troubled(want) != troubled(got) {
			s.say("mount-problem %s %s%s", allocation, s.names.volume(want.Volume), when(troubled(got), " over"))
		}
	}
}
