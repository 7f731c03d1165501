package rig

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// ReportMounts reports what a node's present machine has that the records lack, as its agent would.
func (r *Rig) ReportMounts(node string) error {
	report := structs.ReportMounts{Node: node, AsOf: r.Snapshot().Index()}
	for _, disk := range r.Storage.Disks() {
		effects := r.Storage.Effects(disk)
		for _, e := range effects {
			if !e.Unrecorded || !r.Storage.IsOn(node, e) || e.Call == structs.CallAttach {
				continue
			}
			if e.Call == structs.CallStage {
				above := func(m storagesim.Effect) bool { return m.Call == structs.CallMount && m.Machine == e.Machine }
				if slices.ContainsFunc(effects, above) {
					continue
				}
				e.Path = "" // a stage with no mount on it
			}
			if e.Path != "" {
				e.Owner = cmp.Or(e.Owner, "unknown") // of a leftover in the state that the test began with
			}
			m := structs.ReportedMount{
				Allocation: e.Owner, ExternalNodeID: e.Machine, Capability: e.Capability, ReadOnly: e.ReadOnly,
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

// GiveUpMounts gives up the mounts of a volume's disk that a node has reported. Where it
// has reported none of that disk, the name may mean the disk that it was mounted as.
func (r *Rig) GiveUpMounts(volume structs.VolumeKey, node string) error {
	disk, t := tables.Disk(r.Disk(volume)), r.tables()
	for _, f := range t.OpenMountsOn(node) {
		if f.Mount != nil && f.Mount.Spec.Volume.Key() == volume.Canonical() && len(t.OpenMountsOf(disk, node)) == 0 {
			disk = f.Disk()
		}
	}
	return r.Do(structs.GiveUpMounts{Node: node, Plugin: disk.Plugin, ExternalID: disk.ExternalID})
}

// followGivenUpMounts lets an agent stop the workloads whose reported mounts are to be undone.
func (r *Rig) followGivenUpMounts() {
	for f := range r.tables().Findings().All {
		if f.Mount != nil && (f.Mount.GivenUp || f.Mount.Deferred) {
			r.Storage.Condemn(f.Mount.Spec.TargetPath)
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

// canReport reports whether a ready node has the machine of an effect.
func (r *Rig) canReport(e storagesim.Effect) bool {
	for id, n := range r.reported {
		if !n.Down && r.Storage.IsOn(id, e) {
			return true
		}
	}
	return false
}

// SetMountProblem reports a problem of an allocation's mount, or with none, that it works again.
func (r *Rig) SetMountProblem(allocation string, volume structs.VolumeKey, problem string) error {
	c, err := r.KnownClaim(allocation, volume)
	if err != nil || c.TargetPath == "" {
		return err
	}
	return r.Do(structs.SetMountProblem{Claim: c.ClaimKey, TargetPath: c.TargetPath, Problem: problem})
}
