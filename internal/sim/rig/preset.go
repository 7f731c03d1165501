package rig

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// preset sets the simulated world up to match the state that the rig starts
// from. A step that may have begun is taken to have happened.
func (r *Rig) preset() {
	t := r.tables()
	for p := range t.Plugins().All {
		r.notePlugin(p.Spec)
		r.names.add(KindPlugin, p.Spec.ID, p.Spec.ID)
	}
	for v := range t.Volumes().All {
		r.Storage.SetVolume(v.Spec.Key(), storagesim.Disk(v.Disk()))
		r.names.addKey(KindVolume, v.Spec.Key())
	}
	for resource := range t.Resources().All {
		if resource.Key.Snapshot {
			r.names.addKey(KindSnapshot, structs.VolumeKey(resource.Key.SnapshotKey()))
		}
		if resource.ExternalID != "" {
			r.Storage.PresetMade(storagesim.Made{Disk: storagesim.Disk(resource.Disk()), Name: resource.Name, Snapshot: resource.Key.Snapshot}, resource.Bytes)
		}
	}
	for n := range t.Nodes().All {
		r.followInstances(n.Ref.ID)
		r.names.add(KindNode, n.Ref.ID, n.Ref.ID)
		if n.FenceFailure != nil && r.cfg.KeepFailing {
			r.Storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallFence, Node: n.Ref.ID}, Message: n.FenceFailure.Error})
		}
	}
	for a := range t.Allocations().All {
		r.allocations[a.Spec.ID] = a.Spec
		r.Storage.StartAllocation(a.Spec.ID, a.Spec.Node)
		r.names.addAllocation(a.Spec)
	}
	for c := range t.Claims().All { // a claim outlives its allocation and its node
		r.names.addAllocation(structs.Allocation{ID: c.Key.Allocation, Namespace: c.Key.Volume.Namespace})
		r.names.add(KindNode, c.Node.ID, c.Node.ID)
	}
	for site := range t.Sites().All {
		r.presetSurvey(work.NewSurvey(t, site))
	}
	for n := range t.Nodes().All {
		r.followNode(t, n.Ref.ID)
		if n.Down() {
			r.Storage.DownSince(n.Ref.ID, n.Since.Std())
		}
	}
	r.Storage.SetForceDetachAfter(t.Policy.ForceDetachAfter)
}

func (r *Rig) presetSurvey(s *work.Survey) {
	site, disk := s.Site, storagesim.Disk(s.Site.Key().Disk())
	if r.Disk(site.Volume.Key()) == (storagesim.Disk{}) {
		r.Storage.SetVolume(site.Volume.Key(), disk)
	}
	r.names.addKey(KindVolume, site.Volume.Key())
	r.names.add(KindNode, site.Node.ID, site.Node.ID)
	if r.cfg.KeepFailing {
		r.presetFaults(s)
	}
	r.presetSite(site)
	for m := range site.LeftoverMounts.All {
		r.presetMount(site, "", m.TargetPath, m.ReadOnly)
	}
	if site.Skipped || site.LeftoverMounts.Len() > 0 {
		r.Storage.Force(disk, site.Node.ID)
	}
	for _, c := range s.List(tables.Interrupted, tables.Mounted) {
		if c.Mount.Progress == tables.Undone {
			continue
		}
		r.presetMount(site, c.Key.Allocation, c.TargetPath, c.ReadOnly)
		if c.State() == structs.ClaimMounted {
			r.Storage.HandOver(c.TargetPath)
		}
		if c.Standing == tables.Past {
			r.Storage.GiveUp(disk, c.TargetPath, false)
		}
	}
}

func (r *Rig) presetSite(site *tables.Site) {
	if site.Attach.Progress != tables.Undone {
		r.Storage.Preset(structs.CallAttach, request(site))
	}
	if site.Stage.Progress != tables.Undone {
		r.Storage.Preset(structs.CallStage, request(site))
	}
}

func (r *Rig) presetMount(site *tables.Site, allocation, path string, readOnly bool) {
	mount := request(site)
	mount.Allocation, mount.TargetPath, mount.ReadOnly = allocation, path, readOnly
	r.Storage.Preset(structs.CallMount, mount)
}

func request(site *tables.Site) structs.NodeRequest {
	return structs.NodeRequest{Node: site.Node.ID, StagingPath: site.StagingPath, Attachment: structs.Attachment{
		Volume: site.Volume.Key(), Plugin: site.Volume.Plugin, ExternalID: site.Volume.ExternalID,
		ExternalNodeID: site.ExternalNodeID, Capability: site.Capability, MountFlags: site.Volume.MountFlags,
	}}
}

// presetFaults makes the calls that are failing at a site go on failing.
func (r *Rig) presetFaults(s *work.Survey) {
	for task := range s.Tasks {
		if task.Step.Failure == nil {
			continue
		}
		fault := storagesim.Fault{Tally: storagesim.Tally{Call: task.Call, Volume: s.Site.Volume.Key()}, Message: task.Step.Failure.Error}
		fault.Node = s.Site.Node.ID
		if task.Node != nil {
			fault.Node = task.Node.Ref.ID
		}
		r.Storage.Fail(fault)
	}
}
