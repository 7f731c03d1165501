package rig

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// ReportMounts reports all that a node's present machine has mounted, as its agent would.
func (r *Rig) ReportMounts(node string) error {
	report := structs.ReportMounts{Node: node, AsOf: r.Snapshot().Index()}
	for _, disk := range r.Storage.Disks() {
		effects := r.Storage.Effects(disk)
		for _, e := range effects {
			// A mount that the records know of is left out, even if they have given up on it.
			if e.Call != structs.CallMount || !e.Unrecorded || !r.Storage.IsOn(node, e) {
				continue
			}
			m := structs.ReportedMount{
				Allocation: cmp.Or(e.Owner, "unknown"), ExternalNodeID: e.Machine, Capability: e.Capability, ReadOnly: e.ReadOnly,
				TargetPath: e.Path, StagingPath: stagingPath(effects, e.Machine),
				Volume: structs.Volume{
					Namespace: e.Volume.Namespace, ID: e.Volume.ID, Plugin: disk.Plugin, ExternalID: disk.ExternalID,
					Capabilities: []structs.Capability{e.Capability}, MountFlags: e.Flags,
				},
			}
			if slices.Contains(r.Storage.Attached(disk), e.Machine) {
				m.PublishContext = storagesim.PublishContext()
			}
			report.Mounts = append(report.Mounts, m)
		}
	}
	return r.Do(report)
}

// GiveUpMounts gives up the mounts of a volume's disk that a node has reported.
func (r *Rig) GiveUpMounts(volume structs.VolumeKey, node string) error {
	disk := r.Disk(volume)
	return r.Do(structs.GiveUpMounts{Node: node, Plugin: disk.Plugin, ExternalID: disk.ExternalID})
}

// followGivenUpMounts stops the workloads whose reported mounts are to be undone, as an agent does.
func (r *Rig) followGivenUpMounts() {
	for f := range r.tables().Findings().All {
		if f.Mount != nil && f.Mount.GivenUp {
			r.Storage.GiveUp(storagesim.Disk(f.Disk()), f.Mount.Spec.TargetPath, false)
		}
	}
}

// EndMaintenance ends it. After a restore it first reports for the nodes that are ready, and
// vouches that there are no others unless a machine that has lost its node's ID is in use.
func (r *Rig) EndMaintenance() error {
	if t := r.tables(); !t.Restoring() || !t.Format().ChecksRestores() {
		return r.Do(structs.EndMaintenance{})
	}
	for n := range r.tables().Nodes().All {
		if known, ok := r.reported[n.Ref.ID]; ok && !known.Down {
			if err := r.ReportMounts(n.Ref.ID); err != nil {
				return err
			}
		}
	}
	hidden := slices.ContainsFunc(r.Storage.Disks(), func(disk storagesim.Disk) bool {
		return slices.ContainsFunc(r.Storage.Effects(disk), func(e storagesim.Effect) bool {
			return e.Replaced && e.Unrecorded && e.Allocation != ""
		})
	})
	return r.Do(structs.EndMaintenance{NoOtherNodes: !hidden})
}
