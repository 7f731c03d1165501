package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Finding returns the view of a finding.
func (v Viewer) Finding(f *tables.Finding) structs.Finding {
	view := structs.Finding{
		Kind: f.Kind, Plugin: f.Plugin, ExternalID: f.ExternalID, ExternalNodeID: f.ExternalNodeID, Node: f.Node, Since: f.Since.Std(),
	}
	if volume := v.T.VolumeOfDisk(f.Disk()); volume != nil && !f.OfNode() && f.Kind != structs.FindingUnrecordedSnapshot && f.Kind != structs.FindingLostSnapshot {
		view.Volume = volume.Spec.Key()
	}
	switch f.Kind {
	case structs.FindingStrayAttachment:
		v.describeStray(&view)
	case structs.FindingMissingDisk:
		view.Message = fmt.Sprintf("Plugin %q does not list disk %q.", f.Plugin, f.ExternalID)
		view.Remedy = "Check the external ID. If the disk is gone for good, deregister the volume."
	case structs.FindingUnrecordedDisk:
		view.Message = fmt.Sprintf("Disk %q of plugin %q bears a name that this cluster gave, and has no record.", f.ExternalID, f.Plugin)
		view.Remedy = "Register it as a volume, to use it or to delete it."
	case structs.FindingUnrecordedSnapshot:
		view.Message = fmt.Sprintf("Snapshot %q of plugin %q bears a name that this cluster gave, and has no record.", f.ExternalID, f.Plugin)
		view.Remedy = "Register it as a snapshot, to use it or to delete it."
	case structs.FindingRefusedAgent:
		view.Message = fmt.Sprintf("An agent that calls itself node %q is turned away: %q.", f.Node, f.Detail)
		view.Remedy = "Remove the cause, or stop that agent. Its workloads may still be writing, so do not use their disks elsewhere."
	case structs.FindingRefusedPlugin:
		view.Message = fmt.Sprintf("Plugin %q is not used on node %q: %q.", f.Plugin, f.Node, f.Detail)
		view.Remedy = "Correct the plugin's configuration there, and restart it."
	case structs.FindingExpiringCertificate:
		view.Message = fmt.Sprintf("The certificate of node %q, or its copy of the authority's, is valid until %s. After that, its agent cannot connect again.", f.Node, f.Detail)
		view.Remedy = `Renew it, as with "volclaim cert renew", and replace its file on the node. The agent picks it up by itself.`
	case structs.FindingUnknownMount:
		view.Message = fmt.Sprintf("Neither the agent of node %q nor the records know what is mounted there at %q.", f.Node, f.Detail)
		view.Remedy = "Stop what uses it and unmount it, or reboot the machine."
	case structs.FindingLostDisk, structs.FindingLostSnapshot:
		describeLost(&view)
	case structs.FindingUnadoptedMount:
		describeReportedMount(&view, f)
	}
	return view
}

func (v Viewer) describeStray(view *structs.Finding) {
	var claim *tables.Claim
	for n := range v.T.NodesOfMachine(tables.Machine{Plugin: view.Plugin, ExternalNodeID: view.ExternalNodeID}) {
		oldest := v.T.OldestClaims(n.Ref, view.Volume)
		view.Node, claim = cmp.Or(view.Node, n.Ref.ID), cmp.Or(claim, oldest.Live(), oldest.Holder())
	}
	where := fmt.Sprintf("machine %q", view.ExternalNodeID)
	if view.Node != "" {
		where += fmt.Sprintf(" (node %q)", view.Node)
	}
	view.Message = fmt.Sprintf("Storage has the disk attached to %s with no record, and something may be writing to it there.", where)

	key := tables.SiteKey{Plugin: view.Plugin, ExternalNodeID: view.ExternalNodeID, ExternalID: view.ExternalID}
	site := v.T.Site(key)
	switch {
	case site.Attached() && !site.Attaches:
		view.Remedy = "Its claims there were set up before the plugin could attach. It can be detached once they have gone."
	case site.Attached():
		view.Remedy = "It is being detached."
	case slices.ContainsFunc(v.T.OpenMountsOf(key.Disk(), ""), func(f *tables.Finding) bool { return f.Site() == key }):
		view.Remedy = "A node has reported a mount of it there. Adopt that, or give it up."
	case claim != nil && claim.Started():
		view.Remedy = fmt.Sprintf("Allocation %q has the volume on that node, under another external ID. End it first.", claim.Key.Allocation)
	case claim != nil:
		view.Remedy = "A claim on that machine takes it over when it starts."
	default:
		view.Remedy = "Once you know that nothing uses it there, detach the stray attachment."
		view.Remedies = []structs.Remedy{{Action: structs.ActionDetachStray, Volume: view.Volume, Node: view.Node, ExternalNodeID: view.ExternalNodeID}}
	}
}
