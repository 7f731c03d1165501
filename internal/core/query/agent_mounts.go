package query

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// NodeMount is what a claim has on its node, or may have.
type NodeMount struct {
	Claim structs.ClaimKey

	// Problem is that of the last [structs.SetMountProblem].
	Problem string

	// Mounted says that the claim counts as mounted, and InUse that its allocation may
	// be using the mount even if it does not.
	Mounted, InUse bool

	// Request is the one that would make the mount.
	Request structs.NodeRequest
}

// NodeMounts returns the mounts of the claims that have started on a node's present machine, by target path.
func NodeMounts(snap tables.Carrier, node string) map[string]NodeMount {
	t := tables.Of(snap)
	n := t.Node(node)
	if n == nil {
		return nil
	}
	mounts := map[string]NodeMount{}
	for c := range t.ClaimsOnNode(n.Ref).All {
		if !c.Started() {
			continue
		}
		site := t.Site(c.Site)
		if n.Replaces(site) {
			continue
		}
		v := cmp.Or(c.Volume, site.Volume)
		m := NodeMount{
			Claim: c.Key, Mounted: c.Class() == tables.Mounted, InUse: c.InUse(),
			Request: structs.NodeRequest{
				Attachment: structs.Attachment{
					Volume: v.Key(), Plugin: v.Plugin, ExternalID: v.ExternalID, ExternalNodeID: site.ExternalNodeID,
					Capability: site.Capability, FSType: v.FSType, MountFlags: v.MountFlags, Context: v.Context, SecretRef: work.SecretRef(t, site),
				},
				Node: node, BootID: n.BootID, Epoch: t.EpochIndex, PublishContext: site.PublishContext, StagingPath: site.StagingPath,
				Allocation: c.Key.Allocation, TargetPath: c.TargetPath, ReadOnly: c.ReadOnly, Owner: c.Owner,
			},
		}
		if c.Problem != nil {
			m.Problem = c.Problem.Text
		}
		if a := t.Allocation(c.Key.Allocation); a != nil {
			m.Request.AllocationNamespace, m.Request.Job, m.Request.Index = a.Spec.Namespace, a.Spec.Job, a.Spec.Index
		}
		mounts[c.TargetPath] = m
	}
	return mounts
}

// MountOnRecord reports whether a claim or a leftover answers for a mount, or for a stage if m has no target.
func MountOnRecord(snap tables.Carrier, m structs.NodeRequest) bool {
	t := tables.Of(snap)
	site := t.Site(siteOf(m))
	if m.TargetPath == "" {
		return site != nil && site.Stage.MayExist()
	}
	return claimOfMount(t, m) != nil || site != nil && site.HasLeftMount(m.TargetPath)
}

func siteOf(m structs.NodeRequest) tables.SiteKey {
	return tables.SiteKey{Plugin: m.Plugin, ExternalNodeID: m.ExternalNodeID, ExternalID: m.ExternalID}
}

func claimOfMount(t *tables.Tables, m structs.NodeRequest) *tables.Claim {
	for c := range t.ClaimsOfAllocation(m.Allocation).All {
		if c.AnswersFor(m.TargetPath) && c.Site == siteOf(m) {
			return c
		}
	}
	return nil
}

// MountIsLost reports whether a mount is to be undone although nobody has seen its
// allocation end, and no operator has vouched for that.
func MountIsLost(snap tables.Carrier, m structs.NodeRequest) bool {
	t := tables.Of(snap)
	if a := t.Allocation(m.Allocation); a != nil && a.Spec.Status.Ended() && a.Spec.Status != structs.AllocationLost {
		return false
	}
	if c := claimOfMount(t, m); c != nil {
		_, cause := t.Denormalize(c)
		return cause.Code() == tables.AllocationLost || cause.Code() == tables.AllocationDeleted
	}
	// One that the node has reported is lost, unless a fence or a decision lets the detach go ahead without it.
	site := t.Site(siteOf(m))
	for f := range t.FindingsOfDisk(siteOf(m).Disk()).All {
		if f.Mount != nil && f.Site() == siteOf(m) && f.Mount.Spec.TargetPath == m.TargetPath {
			return site != nil && !site.Skipped && !isForcedOff(t, f.Disk(), m.Node)
		}
	}
	return false
}

// isForcedOff reports whether an operator has vouched that nothing uses a disk on a node, and nothing has
// overtaken that word. An agent goes on reporting a mount that was cleaned up by hand until it is told to undo it.
func isForcedOff(t *tables.Tables, disk tables.Disk, node string) bool {
	v, n := t.VolumeOfDisk(disk), t.Node(node)
	return v != nil && n != nil && slices.ContainsFunc(t.Forced, func(f *tables.Forced) bool {
		overtaken := f.Index < max(v.AddedIndex, v.UsedIndex, n.RevivedIndex, t.RestoredIndex)
		return f.Action == structs.ActionForceReleaseDetached && f.Volume == v.Spec.Key() && cmp.Or(f.Node, node) == node && !overtaken
	})
}

// VolumeOfDisk returns the name of the volume that a disk is registered as.
func VolumeOfDisk(snap tables.Carrier, plugin, externalID string) (key structs.VolumeKey, registered bool) {
	v := tables.Of(snap).VolumeOfDisk(tables.Disk{Plugin: plugin, ExternalID: externalID})
	if v == nil {
		return key, false
	}
	return v.Spec.Key(), true
}

// TopologiesOfDisk returns those of the volume that a disk is registered as. The caller must not change them.
func TopologiesOfDisk(snap tables.Carrier, plugin, externalID string) []structs.Topology {
	if v := tables.Of(snap).VolumeOfDisk(tables.Disk{Plugin: plugin, ExternalID: externalID}); v != nil {
		return v.Spec.Topologies
	}
	return nil
}

// UnadoptedMounts counts the findings of a disk's mounts that no claim answers for.
func UnadoptedMounts(snap tables.Carrier, plugin, externalID string) (n int) {
	for f := range tables.Of(snap).FindingsOfDisk(tables.Disk{Plugin: plugin, ExternalID: externalID}).All {
		if f.Kind == structs.FindingUnadoptedMount {
			n++
		}
	}
	return n
}

// UnadoptedAtResume returns a node that may be writing to a disk through a mount that the
// last maintenance ended without adopting, or "".
func UnadoptedAtResume(snap tables.Carrier, plugin, externalID string) string {
	t := tables.Of(snap)
	for f := range t.FindingsOfDisk(tables.Disk{Plugin: plugin, ExternalID: externalID}).All {
		holder := t.Node(f.Node)
		if f.Kind == structs.FindingUnadoptedMount && f.Since <= t.ResumedAt && (holder.Ready() || holder.Down()) {
			return f.Node
		}
	}
	return ""
}
