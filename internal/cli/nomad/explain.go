package nomad

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Snapshot is what a Nomad snapshot says of its volumes.
type Snapshot struct {
	Index   uint64
	Volumes []Volume // by namespace and ID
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
		switch view := c.explainClaim(v, *row); {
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
	out.Findings = append(staleMode(v, claims), c.missing(v, claims)...)
	return out
}

func (c *cluster) explainClaim(v *volume, row tables.Claim) structs.ClaimView {
	row.Standing, row.Cause = c.t.Denormalize(&row)
	view := structs.ClaimView{
		ClaimKey: structs.ClaimKey{Volume: row.Key.Volume, Allocation: row.Key.Allocation},
		Job:      row.Job, Node: row.Node.ID, ExternalNodeID: row.Site.ExternalNodeID,
		Capability: row.Capability, ReadOnly: row.ReadOnly,
		State: row.State(), Leaving: row.Standing == tables.Leaving, Cause: row.Cause,
	}
	switch {
	case row.Standing == tables.Past:
		view.Step = c.nextStep(v, &row)
		view.Blocker = c.obstacle(v, &row, view.Step)
	case view.Leaving && c.t.Record(row.Node).Down():
		view.Blocker = c.nodeDown(row.Node.ID)
	}
	return view
}

// nextStep returns the first call of a past claim's release that is not on record.
func (c *cluster) nextStep(v *volume, row *tables.Claim) structs.Call {
	switch c.claims[row.Key].state {
	case stateTaken, stateUnpublishing:
		if c.t.Record(row.Node) != nil {
			return structs.CallUnmount
		}
		fallthrough
	case stateNodeDetached:
		if v.attaches || c.plugins[v.spec.Plugin].attaches {
			return structs.CallDetach
		}
	}
	return ""
}

// obstacle returns what the release of a past claim lacks, as far as records show.
func (c *cluster) obstacle(v *volume, row *tables.Claim, step structs.Call) *structs.Blocker {
	node, pluginID := row.Node.ID, v.spec.Plugin
	blocker := func(obstacle structs.Obstacle, format string, args ...any) *structs.Blocker {
		return &structs.Blocker{Obstacle: obstacle, Node: node, Message: fmt.Sprintf(format, args...)}
	}
	switch p := c.t.Plugin(pluginID); {
	case p == nil:
		return blocker(structs.Obstacle(PluginMissing), "The release needs plugin %q, which is gone.", pluginID)
	case step == "":
		return nil
	case c.t.Record(row.Node).Down():
		return c.nodeDown(node)
	case step == structs.CallUnmount && !c.plugins[pluginID].nodes[node].healthy:
		return blocker(structs.ObstaclePluginUnhealthy, "The unmount needs plugin %q on node %q, where it is unhealthy or stopped.", pluginID, node)
	case step == structs.CallDetach && row.Site.ExternalNodeID == "":
		return blocker(structs.Obstacle(ExternalNodeIDMissing), "The detach needs the external node ID of node %q.", node)
	case step == structs.CallDetach && len(c.t.HealthyControllers(p)) == 0:
		return blocker(structs.ObstacleControllerUnhealthy, "The detach needs a healthy controller of plugin %q, and there is none.", pluginID)
	}
	return nil
}

func (c *cluster) nodeDown(id string) *structs.Blocker {
	status := c.nodes[id].status
	if !slices.Contains([]string{"down", "disconnected", "initializing"}, status) {
		status = "not ready"
	}
	return &structs.Blocker{Obstacle: structs.ObstacleNodeDown, Node: id, Message: fmt.Sprintf("Node %q is %s.", id, status)}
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
			add(ExternalNodeIDMissing, "The external node ID of node %q is missing: no record says what storage calls that machine.", claim.Node)
		}
	}
	return findings
}
