package sim

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Only paging can make a query fail, so this file drops their errors.

// finish does what any host does in the end, and no more: it mends its plugins,
// gets each silent node back or fences it, and lets stopped allocations end.
func (h *History) finish() {
	defer h.rig.Close()
	if h.rig.Snapshot().FormatLevel() != h.plan.last {
		h.playf("format %d", h.plan.last)
	}
	if h.plan.operated {
		h.play("heal commit")
		h.exit(func(structs.ClaimView) bool { return true })
		h.play("follow-remedies")
	}
	h.play("heal")
	if _, on := h.rig.Snapshot().Maintenance(); on {
		h.giveUpOpenMounts()
		h.play("maintenance off")
	}
	h.revive()
	h.end(func(c structs.ClaimView) bool { return c.Leaving })

	h.Calls, h.Entries = h.rig.Storage.Calls(storagesim.Tally{}), h.rig.Entries()
	for _, line := range []string{"mark", "wait 1h", "expect entries count=0", "expect calls any count=0"} {
		h.play(line)
	}
	h.end(func(structs.ClaimView) bool { return true })
	h.play("expect replay")
}

func (h *History) revive() {
	snap := h.rig.Snapshot()
	nodes, _ := snap.Nodes(state.Paging{})
	plugins, _ := snap.Plugins(state.Paging{})
	for _, p := range plugins.Items {
		if (p.Plugin.Attach || slices.Contains(h.plan.themes, Provisioning)) && p.HealthyControllers == 0 {
			h.playf("plugin-up %s", p.Plugin.ID)
		}
	}
	for _, n := range nodes.Items {
		for _, p := range plugins.Items {
			if !slices.ContainsFunc(n.Plugins, func(i structs.NodePlugin) bool { return i.Plugin == p.Plugin.ID && i.Healthy }) {
				h.playf("plugin-up %s node=%s", p.Plugin.ID, n.ID)
			}
		}
		if now, _ := h.rig.Snapshot().Node(n.ID); len(now.ReplacedMachines) > 0 {
			h.playf("node-fence %s", n.ID)
		}
		switch heads := h.seed>>(n.ID[len(n.ID)-1]%8)&1 == 0; {
		case n.Status != structs.NodeReady && heads:
			h.playf("node-up %s", n.ID)
		case n.Status == structs.NodeDown:
			h.playf("node-fence %s", n.ID)
		}
	}
}

// exit ends the allocations of some claims.
func (h *History) exit(which func(structs.ClaimView) bool) {
	claims, _ := h.rig.Snapshot().Claims(state.ClaimQuery{})
	for _, c := range claims.Items {
		if a, _ := h.rig.Snapshot().Allocation(c.Allocation); which(c) && c.State != structs.ClaimPast && !a.Status.Ended() {
			h.playf("exit %s", c.Allocation)
		}
	}
}

// end ends the allocations of some claims, and demands that all comes to rest.
func (h *History) end(which func(structs.ClaimView) bool) {
	h.exit(which)
	h.play("wait 30m")
	h.awaitCopies() // until the last attempt that hangs has timed out
	h.awaitCopies() // and until it can no longer land

	// Drift takes longer. Two audits must agree on a finding, steps are mended
	// hourly, and to deal with one thing may bring the next to light.
	const rounds = 8
	for i := 0; i < rounds && len(h.plan.themes) > 1 && h.Err == nil && h.rig.CheckSettled() != nil; i++ {
		h.reportMounts()
		h.dealWithFindings()
		h.dealWithClaims()
		h.dealWithCopies()
		h.play("wait 30m")
	}
	h.play("expect settled")
}

// awaitCopies outwaits the copies that have hung or gone unanswered, which take longer than other calls.
func (h *History) awaitCopies() {
	t, longest := tables.Of(h.rig.Snapshot()), time.Duration(0)
	for r := range t.Resources().All {
		if r.Step.Intent == tables.Up || r.Step.UpUntil != 0 {
			longest = max(longest, t.CopyTimeout(r))
		}
	}
	if longest > 0 {
		h.playf("wait %v", tables.SettleTimeAfter(longest))
	}
}

func (h *History) giveUpOpenMounts() {
	m, _ := h.rig.Snapshot().Maintenance()
	for _, f := range m.OpenMounts {
		if effects := h.rig.Storage.Effects(storagesim.Disk{Plugin: f.Plugin, ExternalID: f.ExternalID}); f.Volume.ID == "" && len(effects) > 0 {
			f.Volume = effects[0].Volume // it was deregistered
		}
		h.playf("give-up %s node=%s", f.Volume, f.Node)
	}
}

// reportMounts does what each ready node's agent does from time to time.
func (h *History) reportMounts() {
	nodes, _ := h.rig.Snapshot().Nodes(state.Paging{})
	for _, n := range nodes.Items {
		if n.Status == structs.NodeReady && h.plan.last >= 3 {
			h.playf("report %s", n.ID)
		}
	}
}

// dealWithFindings does what the audit leaves to an operator.
func (h *History) dealWithFindings() {
	findings, _ := h.rig.Snapshot().Findings(state.FindingQuery{})
	for _, f := range findings.Items {
		if f.Kind == structs.FindingUnadoptedMount {
			h.makeWayForCleanUp(f)
		}
		if f.Kind != structs.FindingStrayAttachment {
			continue
		}
		if len(f.Remedies) == 0 { // a claim on that machine is in the way, which will never take the attachment over
			h.exit(func(c structs.ClaimView) bool {
				return c.Volume == f.Volume && h.rig.Machine(c.Node, f.Plugin) == f.ExternalNodeID
			})
		}
		h.playf("detach-stray %s machine=%s", f.Volume, f.ExternalNodeID)
	}
}

// makeWayForCleanUp removes what a reported mount waits for: a machine that was replaced,
// and the claims that have its disk on the node under another external ID.
func (h *History) makeWayForCleanUp(f structs.Finding) {
	if n, _ := h.rig.Snapshot().Node(f.Node); len(n.ReplacedMachines) > 0 {
		h.playf("node-fence %s", f.Node)
	}
	h.exit(func(c structs.ClaimView) bool {
		return c.Node == f.Node && c.Volume == f.Volume && c.ExternalNodeID != "" && c.ExternalNodeID != f.ExternalNodeID
	})
}

// dealWithClaims does what only an agent or the host can. An agent reports a mount
// that has vanished, and a host stops an allocation that storage will never serve.
func (h *History) dealWithClaims() {
	claims, _ := h.rig.Snapshot().Claims(state.ClaimQuery{})
	for _, c := range claims.Items {
		disk := h.rig.Disk(c.Volume)
		var attached, mounted, damaged, foreign bool
		for _, e := range h.rig.Storage.Effects(disk) {
			attached = attached || e.Machine == c.ExternalNodeID && e.Call == structs.CallAttach
			mounted = mounted || e.Path == c.TargetPath
			damaged = damaged || e.Machine == c.ExternalNodeID && e.Damaged
			foreign = foreign || e.Call != structs.CallMount && e.Unrecorded && (e.Machine == c.ExternalNodeID || h.rig.Storage.IsOn(c.Node, e))
		}
		plugin, _ := h.rig.Snapshot().Plugin(disk.Plugin)
		upgraded := h.rig.Storage.Upgraded(disk.Plugin)

		switch {
		case c.State == structs.ClaimMounted && !mounted && (attached || !plugin.Plugin.Attach || upgraded):
			// Had the attachment gone too, the audit would have to notice.
			h.playf("repair %s node=%s", c.Volume, c.Node)
		case c.State == structs.ClaimStarting && (damaged || upgraded):
			// The attachment cannot be built anew beneath whoever may be using it.
			h.exit(func(other structs.ClaimView) bool {
				return other.Volume == c.Volume && other.Node == c.Node && h.rig.Storage.MayBeUsed(other.TargetPath)
			})
		case c.State == structs.ClaimWaiting && !h.rig.Reaches(c.Node, c.Volume),
			c.State == structs.ClaimMounted && foreign: // a stage or an attachment that it never had is not undone beside it
			h.exit(func(other structs.ClaimView) bool { return other.ClaimKey == c.ClaimKey })
		}
	}
}

// dealWithCopies deletes the volumes and snapshots that cannot be made or used. They are
// copies that wait for a claim which nobody makes, or a restore has brought them back
// although their disks or their sources have been deleted since.
func (h *History) dealWithCopies() {
	snap, restored := h.rig.Snapshot(), slices.Contains(h.Script, "restore")
	// deletion returns the options to delete with, and whether to.
	deletion := func(p *structs.ProvisioningView, missing bool) (string, bool) {
		if restored && (missing || failing(p)) {
			return " gone", true
		}
		neverMade := func(source *structs.ProvisioningView) bool { return source.AwaitsClaim || restored && failing(source) }
		return "", waitsForSource(snap, p, neverMade) || isUnclaimedCopy(p)
	}

	volumes, _ := snap.Volumes(state.VolumeQuery{})
	for _, v := range volumes.Items {
		if p := v.Provisioning; p != nil && p.Blocker != nil && slices.ContainsFunc(p.Blocker.Remedies, allowsCreate) {
			h.playf("allow-create %s", v.Volume.Key())
		}
		bytes, _ := h.rig.Storage.Size(h.rig.Disk(v.Volume.Key()))
		if options, hopeless := deletion(v.Provisioning, bytes == 0 && v.Volume.ExternalID != ""); hopeless {
			h.exit(func(c structs.ClaimView) bool { return c.Volume == v.Volume.Key() })
			h.playf("delete %s registered%s", v.Volume.Key(), options)
		}
	}
	snapshots, _ := snap.VolumeSnapshots(state.VolumeSnapshotQuery{})
	for _, s := range snapshots.Items {
		exists := slices.ContainsFunc(h.rig.Storage.Made(), func(m storagesim.Made) bool { return m.ExternalID == s.ExternalID })
		if options, hopeless := deletion(&s.ProvisioningView, !exists && s.ExternalID != ""); hopeless {
			h.playf("delete-snapshot %s%s", s.Snapshot, options)
		}
	}
}

func allowsCreate(r structs.Remedy) bool { return r.Action == structs.ActionAllowCreate }

func failing(p *structs.ProvisioningView) bool {
	return p != nil && p.Blocker != nil && p.Blocker.Obstacle == structs.ObstacleCallFailing
}

// waitsForSource reports whether p, which may be nil, waits for a source of some kind,
// directly or through other copies.
func waitsForSource(snap *state.Snapshot, p *structs.ProvisioningView, ofKind func(*structs.ProvisioningView) bool) bool {
	if p == nil || p.Blocker == nil || p.Blocker.Obstacle != structs.ObstacleProvisioning {
		return false
	}
	volume, _ := snap.Volume(p.FromVolume)
	source := volume.Provisioning
	if snapshot, ok := snap.VolumeSnapshot(p.FromSnapshot); ok {
		source = &snapshot.ProvisioningView
	}
	return source != nil && (ofKind(source) || waitsForSource(snap, source, ofKind))
}

// isUnclaimedCopy reports whether p, which may be nil, is a copy that waits for its first
// claim. Its source cannot be deleted meanwhile.
func isUnclaimedCopy(p *structs.ProvisioningView) bool {
	return p != nil && p.AwaitsClaim && (p.FromVolume.ID != "" || p.FromSnapshot.ID != "")
}
