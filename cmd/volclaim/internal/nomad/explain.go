package nomad

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Snapshot is what a Nomad snapshot says of its volumes.
type Snapshot struct {
	Index   uint64
	Volumes []Volume // by namespace and ID

	// Notes say what the source leaves out.
	Notes []string
}

// Volume is a volume, denormalized. Its capability is that of its claims.
type Volume struct {
	structs.VolumeView

	// StoredMode is the access mode in Nomad's record of the volume.
	StoredMode structs.AccessMode
	Findings   []Finding
}

// Finding is something wrong with Nomad's records of a volume.
type Finding struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`
}

// Kind is a kind of [Finding]. One that keeps a claim from being released is
// also that claim's obstacle.
type Kind string

// The kinds of finding.
const (
	StaleMode             Kind = "stale-mode"
	PluginMissing         Kind = "plugin-missing"
	NodeMissing           Kind = "node-missing"
	ExternalNodeIDMissing Kind = "external-node-id-missing"
	UnmountSkipped        Kind = "unmount-skipped"
)

func (c *cluster) explain() []Volume {
	var volumes []Volume
	for row := range c.t.Volumes().All {
		volumes = append(volumes, c.explainVolume(new(c.volumes[row.Spec.Key()])))
	}
	return volumes
}

func (c *cluster) explainVolume(v *volume) Volume {
	out := Volume{VolumeView: structs.VolumeView{Volume: v.spec, Status: structs.VolumeActive}, StoredMode: v.stored.Mode}
	rows := c.t.ClaimsOfVolume(v.spec.Key()).List()
	slices.SortFunc(rows, func(a, b *tables.Claim) int { return cmp.Compare(a.Key.Allocation, b.Key.Allocation) })
	for _, row := range rows {
		view := c.explainClaim(v, *row)
		switch {
		case view.State == structs.ClaimPast:
			out.PastClaims = append(out.PastClaims, view)
		case view.ReadOnly:
			out.ReadClaims = append(out.ReadClaims, view)
		default:
			out.WriteClaims = append(out.WriteClaims, view)
		}
	}
	claims := slices.Concat(out.WriteClaims, out.ReadClaims, out.PastClaims)
	if len(claims) > 0 {
		holder := slices.IndexFunc(claims, func(c structs.ClaimView) bool { return c.State != structs.ClaimPast && !c.Leaving })
		out.Capability = claims[max(holder, 0)].Capability
	}
	out.Findings = slices.Concat(staleMode(v, claims), c.missing(v, claims), c.skippedUnmounts(claims))
	return out
}

func (c *cluster) explainClaim(v *volume, row tables.Claim) structs.ClaimView {
	row.Standing, row.Cause = c.t.Denormalize(&row)
	view := structs.ClaimView{
		ClaimKey: structs.ClaimKey{Volume: row.Key.Volume, Allocation: row.Key.Allocation},
		Job:      row.Job, Node: row.Node.ID, ExternalNodeID: row.Site.ExternalNodeID,
		Capability: row.Capability, ReadOnly: row.ReadOnly,
		State: row.State(), Leaving: row.Standing == tables.Leaving, Cause: explain.Cause(row.Cause),
	}
	switch {
	case row.Standing == tables.Past:
		view.Step = c.nextStep(v, &row)
		view.Blocker = c.obstacle(v, &row, view.Step)
	case view.Leaving:
		view.Blocker = c.unreachable(row.Node.ID)
	}
	return view
}

// nextStep returns the first call of a past claim's release that Nomad has yet to make.
func (c *cluster) nextStep(v *volume, row *tables.Claim) structs.Call {
	stored := c.claims[row.Key]
	if past, listed := v.past[row.Key.Allocation]; listed {
		stored = past // Nomad releases this record, whose modes are mostly blank
	}
	node, known := c.nodes[row.Node.ID]
	mounted := stored.state == stateTaken || stored.state == stateUnpublishing
	switch {
	case mounted && known && node.status != statusDown && stored.capability.Mode != "":
		return structs.CallUnmount
	case (mounted || stored.state == stateNodeDetached) && c.attaches(v):
		return structs.CallDetach
	}
	return ""
}

// attaches reports whether a volume's release has a detach. What the plugin's
// controllers say they support decides; the flags count only if none has said.
func (c *cluster) attaches(v *volume) bool {
	p, said := c.plugins[v.spec.Plugin], false
	for _, controller := range p.controllers {
		if controller.attaches != nil && *controller.attaches {
			return true
		}
		said = said || controller.attaches != nil
	}
	return !said && (v.needsController || p.needsController)
}

// obstacle returns what the release of a past claim lacks, as far as records show.
func (c *cluster) obstacle(v *volume, row *tables.Claim, step structs.Call) *structs.Blocker {
	node, pluginID := row.Node.ID, v.spec.Plugin
	blocker := func(obstacle structs.Obstacle, format string, args ...any) *structs.Blocker {
		return &structs.Blocker{Obstacle: obstacle, Node: node, Message: fmt.Sprintf(format, args...)}
	}
	p := c.t.Plugin(pluginID)
	switch {
	case p == nil:
		return blocker(structs.Obstacle(PluginMissing), "The release needs plugin %q, which is gone.", pluginID)
	case step == structs.CallUnmount && c.unreachable(node) != nil:
		return c.unreachable(node)
	case step == structs.CallUnmount && !c.plugins[pluginID].nodes[node].healthy:
		return blocker(structs.ObstaclePluginUnhealthy, "The unmount needs plugin %q on node %q, where it is unhealthy or stopped.", pluginID, node)
	case step == structs.CallDetach && row.Site.ExternalNodeID == "" && c.since110:
		return nil // the finding says what that costs
	case step == structs.CallDetach && row.Site.ExternalNodeID == "":
		return blocker(structs.Obstacle(ExternalNodeIDMissing),
			"The detach needs the external node ID of node %q, if the servers run a Nomad before 1.10.", node)
	case step == structs.CallDetach && c.t.NextController(pluginID, "") == nil:
		return blocker(structs.ObstacleControllerUnhealthy, "The detach needs a healthy controller of plugin %q, and there is none.", pluginID)
	}
	return nil
}

// unreachable returns the obstacle of a node that Nomad waits for, or nil. It does
// not wait for one that is down.
func (c *cluster) unreachable(id string) *structs.Blocker {
	status := c.nodes[id].status
	if status != "disconnected" && status != "initializing" {
		return nil
	}
	return &structs.Blocker{Obstacle: structs.ObstacleNodeDown, Node: id, Message: fmt.Sprintf("Node %q is %s.", id, status)}
}

// skippedUnmounts warns of the claims that end while their node is down.
func (c *cluster) skippedUnmounts(claims []structs.ClaimView) (findings []Finding) {
	for _, claim := range claims {
		if c.nodes[claim.Node].status != statusDown || claim.State != structs.ClaimPast && !claim.Leaving {
			continue
		}
		risk := "so a second writer may start while the allocation still writes"
		if claim.ReadOnly {
			risk = "so the mount stays there"
		}
		findings = append(findings, Finding{UnmountSkipped, fmt.Sprintf(
			"Node %q of allocation %q is down. Since 1.3.4 Nomad skips the unmount there, %s; an older Nomad waits for the node.",
			claim.Node, claim.Allocation, risk)})
	}
	return findings
}

func staleMode(v *volume, claims []structs.ClaimView) []Finding {
	var but string
	other := slices.IndexFunc(claims, func(c structs.ClaimView) bool { return c.Capability != v.stored })
	switch {
	case other >= 0:
		but = fmt.Sprintf("allocation %q claimed it as %q", claims[other].Allocation, claims[other].Capability)
	case len(claims) == 0 && v.follows && v.stored.Mode != "":
		but = "it has no claim"
	default:
		return nil
	}
	return []Finding{{StaleMode, fmt.Sprintf(
		"The volume's stored access mode is %q, but %s. Nomad admits new claims by the stored mode.", v.stored, but)}}
}

// missing names the records that a volume and its claims refer to in vain.
func (c *cluster) missing(v *volume, claims []structs.ClaimView) (findings []Finding) {
	seen := map[Finding]bool{}
	add := func(kind Kind, format string, args ...any) {
		if f := (Finding{kind, fmt.Sprintf(format, args...)}); !seen[f] {
			seen[f], findings = true, append(findings, f)
		}
	}
	if c.t.Plugin(v.spec.Plugin) == nil {
		add(PluginMissing, "Plugin %q is missing from the snapshot.", v.spec.Plugin)
	}
	for _, claim := range claims {
		if claim.Node == "" {
			add(NodeMissing, "No record says which node allocation %q ran on.", claim.Allocation)
			continue
		}
		if c.t.Node(claim.Node) == nil {
			add(NodeMissing, "Node %q is missing from the snapshot.", claim.Node)
		}
		if claim.ExternalNodeID == "" {
			add(ExternalNodeIDMissing, "The external node ID of node %q is missing: no record says what storage calls that machine. "+
				"From 1.10 on, Nomad then frees the claim and leaves the disk attached; an older Nomad keeps the claim.", claim.Node)
		}
	}
	return findings
}
