// Package explain turns rows into the views that a host reads: denormalized,
// copied, and with the obstacle and remedy of whatever waits.
package explain

import (
	"cmp"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Viewer makes views of one state, as of one time.
type Viewer struct {
	T   *tables.Tables
	Now tables.Time

	// AsOfLastEntry says that Now is not the present, but the time of the last entry.
	AsOfLastEntry bool

	// These remember what many claims of one node share. They may be nil.
	fencings map[*tables.Node]fencing
	leaving  map[tables.NodePlugin][]*tables.Site
}

// Remembering returns a viewer that is quicker with many claims of one node, and is for
// one goroutine.
func (v Viewer) Remembering() Viewer {
	v.fencings, v.leaving = map[*tables.Node]fencing{}, map[tables.NodePlugin][]*tables.Site{}
	return v
}

// Cause words why a claim is past.
func Cause(c tables.Cause) string { return causes[c.Code()] }

var causes = map[tables.Cause]string{
	tables.AllocationDeleted:  "its allocation was deleted",
	tables.AllocationComplete: "its allocation ended as complete",
	tables.AllocationFailed:   "its allocation ended as failed",
	tables.AllocationLost:     "its allocation ended as lost",
	tables.NodeDeleted:        "its node was deleted",
	tables.NodeFenced:         "its node was fenced",
	tables.MachineFenced:      "its machine was replaced, and then fenced",
	tables.GivenUp:            "it was given up",
	tables.ForceReleased:      "it was force-released",
}

// CopyVolume returns a copy that shares nothing with v.
func CopyVolume(v *structs.Volume) structs.Volume {
	c := *v
	c.Capabilities = slices.Clone(v.Capabilities)
	c.MountFlags = slices.Clone(v.MountFlags)
	c.Context = maps.Clone(v.Context)
	c.Topologies = slices.Clone(v.Topologies)
	for i, topology := range c.Topologies {
		c.Topologies[i] = maps.Clone(topology)
	}
	return c
}

// Volume returns the view of a volume.
func (v Viewer) Volume(row *tables.Volume) structs.VolumeView {
	view := structs.VolumeView{Volume: CopyVolume(row.Spec), Status: row.ShownStatus(), Usage: v.T.Readings.Of(row.Disk(), v.Now.Std())}
	view.Labels = maps.Clone(v.T.Labels(tables.LabelsKey{Resource: tables.VolumeResource(row.Spec.Key())}))
	if row.Rollback != nil {
		view.Rollback = new(*row.Rollback)
	}
	claims := v.T.ClaimsOfVolume(row.Spec.Key()).List()
	slices.SortFunc(claims, func(a, b *tables.Claim) int { return cmp.Compare(a.Key.Generation, b.Key.Generation) })
	held := false
	for _, stored := range claims {
		c := v.Claim(stored)
		switch {
		case c.State == structs.ClaimPast:
			view.PastClaims = append(view.PastClaims, c)
		case c.ReadOnly:
			view.ReadClaims = append(view.ReadClaims, c)
		default:
			view.WriteClaims = append(view.WriteClaims, c)
		}
		if !held {
			view.Capability, held = c.Capability, c.State != structs.ClaimPast && !c.Leaving
		}
	}
	for site := range v.T.UnfinishedOfDisk(row.Disk()).All {
		if site.HasLeftover() {
			view.Leftovers = append(view.Leftovers, v.Leftover(site))
		}
	}
	for f := range v.T.FindingsOfDisk(row.Disk()).All {
		view.Findings = append(view.Findings, v.Finding(f))
	}
	if r := v.T.Resource(tables.VolumeResource(row.Spec.Key())); r != nil {
		view.Provisioning = new(v.Provisioning(r))
	}
	return view
}

// Claim returns the view of a claim.
func (v Viewer) Claim(stored *tables.Claim) structs.ClaimView {
	c := *stored
	c.Standing, c.Cause = v.T.Denormalize(stored)
	view := structs.ClaimView{
		ClaimKey: c.Key, Job: c.Job, Node: c.Node.ID, ExternalNodeID: c.Site.ExternalNodeID,
		Capability: c.Capability, ReadOnly: c.ReadOnly, TargetPath: c.TargetPath,
		State: c.State(), Leaving: c.Standing == tables.Leaving, Since: c.Since.Std(), Cause: Cause(c.Cause),
	}
	if c.Owner != nil {
		view.Owner = new(*c.Owner)
	}
	view.Step, view.Blocker = v.progress(&c)
	return view
}

// Leftover returns the view of a site's leftover.
func (v Viewer) Leftover(site *tables.Site) structs.LeftoverView {
	view := structs.LeftoverView{
		Volume: site.Volume.Key(), Plugin: site.Volume.Plugin, ExternalID: site.Volume.ExternalID,
		ExternalNodeID: site.ExternalNodeID, Node: site.Node.ID, Incarnation: site.Node.Incarnation,
		Blocker: v.leftoverBlocker(work.NewSurvey(v.T, site)),
	}
	for m := range site.LeftoverMounts.All {
		view.Paths = append(view.Paths, m.TargetPath)
	}
	if site.Skipped && site.Stage.MayExist() {
		view.Paths = append(view.Paths, site.StagingPath)
	}
	return view
}

// Attachment returns the view of a site's attachment.
func (Viewer) Attachment(site *tables.Site) structs.AttachmentView {
	return structs.AttachmentView{
		Volume: site.Volume.Key(), Plugin: site.Volume.Plugin, ExternalID: site.Volume.ExternalID,
		ExternalNodeID: site.ExternalNodeID, Node: site.Node.ID,
		Confirmed: site.Phase == tables.InUse && site.Attach.Progress == tables.Done,
	}
}

// Node returns the view of a node.
func (v Viewer) Node(n *tables.Node) structs.NodeView {
	view := structs.NodeView{
		ID: n.Ref.ID, Incarnation: n.Ref.Incarnation, Status: n.Status, Since: n.Since.Std(),
		Draining: n.Draining, Silent: n.Silent, BootID: n.BootID, Identity: n.Identity,
		ReplacedMachines: v.T.ReplacedMachines(n), Fencing: n.Fencing(), SelfFenceTime: n.SelfFenceTime,
	}
	for _, instance := range n.Instances {
		if !instance.Removed {
			instance.Spec.Topology = maps.Clone(instance.Spec.Topology)
			view.Plugins = append(view.Plugins, instance.Spec)
		}
	}
	return view
}

// Plugin returns the view of a plugin, counting its instances as they are now.
func (v Viewer) Plugin(p *tables.Plugin) structs.PluginView {
	view := structs.PluginView{Plugin: p.Spec, SettleTime: p.SettleTime, CallTimeout: p.CallTimeout, Local: v.T.IsLocal(p.Spec.ID), Locality: p.Locality}
	for c := range v.T.ControllersOf(p.Spec.ID).All {
		view.Controllers = append(view.Controllers, *c)
		if v.T.Serves(c) {
			view.HealthyControllers++
		}
	}
	for n := range v.T.NodesOfPlugin(p.Spec.ID) {
		instance := n.Instance(p.Spec.ID)
		if !instance.Removed {
			view.Nodes++
		}
		if n.Ready() && instance.Healthy() {
			view.HealthyNodes++
		}
	}
	return view
}

// Forced returns the view of a forced action.
func (Viewer) Forced(f tables.Forced) structs.ForcedAction {
	why := f.Why
	switch {
	case why != "":
	case f.Action == structs.ActionRepair:
		why = "storage did not have the attachment"
	case f.Action == structs.ActionForceDetach:
		why = "the node was down for " + f.After.String()
	default:
		why = "a claim waited on the down node for " + f.After.String()
	}
	return structs.ForcedAction{
		Index: f.Index, At: f.At.Std(), Action: f.Action, Volume: f.Volume, Node: f.Node, By: f.By, Why: why,
		ExternalNodeID: f.ExternalNodeID, Snapshot: f.Snapshot, Other: f.Other, Plugin: f.Plugin,
	}
}
