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
	view := structs.VolumeView{Volume: CopyVolume(row.Spec), Status: row.Status}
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
	return view
}

// Claim returns the view of a claim.
func (v Viewer) Claim(stored *tables.Claim) structs.ClaimView {
	c := *stored
	c.Standing, c.Cause = v.T.Denormalize(stored)
	view := structs.ClaimView{
		ClaimKey: c.Key, Job: c.Job, Node: c.Node.ID, ExternalNodeID: c.Site.ExternalNodeID,
		Capability: c.Capability, ReadOnly: c.ReadOnly, TargetPath: c.TargetPath,
		State: c.State(), Leaving: c.Standing == tables.Leaving, Since: c.Since.Std(), Cause: c.Cause,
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
	for _, m := range site.Mounts {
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
func (Viewer) Node(n *tables.Node) structs.NodeView {
	view := structs.NodeView{
		ID: n.Ref.ID, Incarnation: n.Ref.Incarnation, Status: n.Status, Since: n.Since.Std(),
		Draining: n.Draining, BootID: n.BootID,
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
	view := structs.PluginView{
		Plugin: p.Spec, Controllers: slices.Clone(p.Controllers), HealthyControllers: len(v.T.HealthyControllers(p)),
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
