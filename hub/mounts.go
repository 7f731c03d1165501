package hub

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// maxDetailRunes keeps the text of a finding within [structs.MaxTextBytes].
const maxDetailRunes = structs.MaxTextBytes / 4

func targetsOf(mounts []link.ReportedMount) map[string]bool {
	targets := make(map[string]bool, len(mounts))
	for _, m := range mounts {
		targets[m.TargetPath] = true
	}
	return targets
}

// recordMounts compares a node's mounts with a state from before they were listed.
// It is not done while a mount is left that the records do not have.
func (s *session) recordMounts(before *tables.Tables, mounts []link.ReportedMount) (done bool, _ error) {
	snap, err := s.epoch.snapshot()
	if err != nil {
		return false, err
	}
	now := tables.Of(snap)
	if err := s.repairMissing(before, now, targetsOf(mounts)); err != nil {
		return false, err
	}
	var conflicts []tables.Finding
	for _, m := range mounts {
		if onRecord(before, m) || onRecord(now, m) {
			continue
		}
		// At any other time, a node could take whatever volume it likes by reporting it.
		cause := "mounts are adopted only during maintenance"
		if before.Maintenance != nil && now.Maintenance != nil {
			err := s.adopt(now, m)
			refusal, refused := errors.AsType[*structs.Refusal](err)
			if err != nil && !refused {
				return false, err
			}
			if !refused {
				continue
			}
			cause = refusal.Message
		}
		conflicts = append(conflicts, tables.Finding{
			Plugin: m.Plugin, ExternalID: m.ExternalID, Kind: structs.FindingUnadoptedMount, ExternalNodeID: m.ExternalNodeID, Node: s.hello.Node,
			Detail: fmt.Sprintf("%.*s", maxDetailRunes, fmt.Sprintf("allocation %q has it at %q: %s", m.Allocation, m.TargetPath, cause)),
		})
	}
	return len(conflicts) == 0, s.showConflicts(now, conflicts)
}

// repairMissing has the volumes mounted again that counted as mounted both before
// and after the agent listed what is present, and are not in that list.
func (s *session) repairMissing(before, after *tables.Tables, present map[string]bool) error {
	record := before.Node(s.hello.Node)
	if record == nil || record.BootID != s.hello.BootID {
		return nil // a new boot has all of them mounted again anyway
	}
	var failures []error
	repaired := map[structs.VolumeKey]bool{}
	missing := map[structs.ClaimKey]bool{}
	for c := range before.ClaimsOnNode(record.Ref).All {
		missing[c.Key] = c.Class() == tables.Mounted && !present[c.TargetPath]
	}
	for c := range after.ClaimsOnNode(record.Ref).All {
		if !missing[c.Key] || c.Class() != tables.Mounted || repaired[c.Key.Volume] {
			continue
		}
		repaired[c.Key.Volume] = true
		s.epoch.hub.cfg.Logger.Warn("a node lacks a mount that is on record; repairing it", "node", s.hello.Node, "volume", c.Key.Volume.String())
		failures = append(failures, s.epoch.apply(s.ctx, structs.Repair{Volume: c.Key.Volume, Node: s.hello.Node}))
	}
	return errors.Join(failures...)
}

// onRecord reports whether a claim or a leftover answers for a mount.
func onRecord(t *tables.Tables, m link.ReportedMount) bool {
	for c := range t.ClaimsOfAllocation(m.Allocation).All {
		if c.TargetPath == m.TargetPath {
			return true
		}
	}
	site := t.Site(tables.SiteKey{Plugin: m.Plugin, ExternalNodeID: m.ExternalNodeID, ExternalID: m.ExternalID})
	return site != nil && slices.ContainsFunc(site.LeftoverMounts, func(left tables.LeftMount) bool { return left.TargetPath == m.TargetPath })
}

// adopt records a mount that was made after the backup from which the records come.
func (s *session) adopt(t *tables.Tables, m link.ReportedMount) error {
	refuse := func(format string, args ...any) error {
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf(format, args...)}
	}
	// By the disk, since the volume's name may have been another disk's at the time of the backup.
	volume := t.VolumeOfDisk(tables.Disk{Plugin: m.Plugin, ExternalID: m.ExternalID})
	if volume == nil {
		return refuse("the disk was volume %q, and is not registered; register it again", m.Volume)
	}
	var commands []structs.Command
	if a := t.Allocation(m.Allocation); a == nil {
		commands = append(commands, structs.UpsertAllocation{
			ID: m.Allocation, Namespace: m.Volume.Namespace, Node: s.hello.Node, Status: structs.AllocationUnknown,
		})
	} else if a.Spec.Node != s.hello.Node {
		return refuse("the records have that allocation on node %q", a.Spec.Node)
	}
	return s.epoch.apply(s.ctx, append(commands, structs.Adopt{
		Allocation: m.Allocation,
		Volume:     structs.VolumeRequest{Namespace: volume.Spec.Namespace, ID: volume.Spec.ID, Capability: m.Capability, ReadOnly: m.ReadOnly},
		TargetPath: m.TargetPath, StagingPath: m.StagingPath, PublishContext: m.PublishContext, ExternalNodeID: m.ExternalNodeID,
	})...)
}

// showConflicts makes the node's findings of unadopted mounts equal to conflicts.
func (s *session) showConflicts(t *tables.Tables, conflicts []tables.Finding) error {
	// One finding stands for all mounts of a disk on a machine.
	wanted := map[tables.SiteKey]bool{}
	keyOf := func(f *tables.Finding) tables.SiteKey {
		return tables.SiteKey{Plugin: f.Plugin, ExternalNodeID: f.ExternalNodeID, ExternalID: f.ExternalID}
	}
	slices.SortFunc(conflicts, func(a, b tables.Finding) int { return cmp.Compare(a.Detail, b.Detail) })
	report := work.ReportFindings{AsOf: t.Index}
	room := func() bool { return len(report.Found)+len(report.Gone) < work.MaxFindings }
	for _, f := range conflicts {
		old := t.Finding(&f)
		if !wanted[keyOf(&f)] && room() && (old == nil || old.Node == f.Node && old.Detail != f.Detail) {
			report.Found = append(report.Found, f)
		}
		wanted[keyOf(&f)] = true
	}
	for f := range t.FindingsOnNode(s.hello.Node).All {
		if f.Kind == structs.FindingUnadoptedMount && !wanted[keyOf(f)] && room() {
			report.Gone = append(report.Gone, *f)
		}
	}
	if !room() {
		s.askForSync() // for the rest
	}
	if len(report.Found)+len(report.Gone) == 0 {
		return nil
	}
	return s.epoch.apply(s.ctx, report)
}

// dropOrphanedFindings removes the unadopted mounts of deleted nodes, which no report will withdraw.
func (e *epoch) dropOrphanedFindings(t *tables.Tables) {
	report := work.ReportFindings{AsOf: t.Index}
	for f := range t.Findings().All {
		if f.Kind == structs.FindingUnadoptedMount && t.Node(f.Node) == nil && len(report.Gone) < work.MaxFindings {
			report.Gone = append(report.Gone, *f)
		}
	}
	if len(report.Gone) > 0 {
		_ = e.apply(e.ctx, report) // if it fails, the next look finds them again
	}
}

// checkNoConflict refuses to set a disk up while a mount of it is left that maintenance
// ended without adopting. The records take the disk for free, or for another
// allocation's, and would give it a second writer.
//
// A mount that was first reported later does not count, or any node could hold up any volume.
func checkNoConflict(snap *state.Snapshot, call verb.Call) error {
	var a structs.Attachment
	switch call.Verb {
	case verb.Attach.Name:
		a = call.Request.(structs.ControllerRequest).Attachment
	case verb.Stage.Name, verb.Mount.Name:
		a = call.Request.(structs.NodeRequest).Attachment
	default:
		return nil
	}
	t := tables.Of(snap)
	if mode := a.Capability.Mode; mode == structs.MultiNodeMultiWriter || mode == structs.MultiNodeReaderOnly {
		return nil
	}
	for f := range t.FindingsOfDisk(tables.Disk{Plugin: a.Plugin, ExternalID: a.ExternalID}).All {
		holder := t.Node(f.Node)
		if f.Kind == structs.FindingUnadoptedMount && f.Since <= t.ResumedAt && (holder.Ready() || holder.Down()) {
			return unsent("node %q has the disk mounted with no record, and may be writing to it; "+
				"start maintenance and have that mount adopted, or unmount it there", f.Node)
		}
	}
	return nil
}
