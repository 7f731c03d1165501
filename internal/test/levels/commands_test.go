package levels

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// commands returns a random batch. Names are few, so that commands collide.
func (h *host) commands() []structs.Command {
	switch h.IntN(5) {
	case 0:
		return h.level2Commands()
	case 1:
		return h.level3Commands()
	}
	node, plugin, volume := pick(h, h.nodes...), pick(h, h.plugins...), h.volumeKey()
	var c structs.Command
	switch n := h.IntN(64); {
	case n < 12:
		c = h.plan()
	case n < 17:
		return h.mend()
	case n < 20:
		c = structs.Claim{Allocation: h.allocation().ID, Volume: h.request()}
	case n < 24:
		return h.adopt()
	case n < 27:
		c = structs.Unpublish{Claim: h.claim().ClaimKey, Unmounted: h.oneIn(2)}
	case n < 32:
		c = structs.UpsertAllocation(h.changed(h.allocation()))
	case n < 34:
		c = structs.DeleteAllocation{ID: h.allocation().ID}
	case n < 40:
		c = structs.UpsertNode(h.node(node))
	case n < 42:
		c = structs.FenceNode{ID: node, Decision: h.decision()}
	case n < 44:
		c = structs.DeleteNode{ID: node, Terminated: h.oneIn(2), Incarnation: h.incarnation(node)}
	case n < 48:
		c = structs.ForceRelease{Volume: volume, Node: pick(h, "", node, node), Detached: h.oneIn(2), Decision: h.decision()}
	case n < 52:
		c = h.sync()
	case n < 54:
		c = h.register(pick(h, h.volumes...))
	case n < 56:
		c = h.instance(plugin, node)
	case n < 58:
		c = structs.UpsertController{Plugin: plugin, ID: pick(h, "c1", "c2", "c0"), Healthy: !h.oneIn(3), Node: pick(h, "", node)}
	default:
		return h.rareCommands(node, plugin, volume)
	}
	return []structs.Command{c}
}

func (h *host) rareCommands(node, plugin string, volume structs.VolumeKey) []structs.Command {
	retire := []structs.Command{structs.DeleteController{Plugin: plugin, ID: "c1"}}
	for _, n := range h.nodes[h.IntN(2):] {
		retire = append(retire, structs.DeleteNodePlugin{Plugin: plugin, Node: n})
	}
	return pick(h,
		[]structs.Command{structs.Pause(volume)},
		[]structs.Command{structs.Resume(volume)},
		[]structs.Command{structs.Deregister{Volume: volume}},
		[]structs.Command{structs.Deregister{Volume: volume, Force: new(h.decision())}},
		[]structs.Command{h.plugin(plugin)},
		[]structs.Command{structs.DeleteNodePlugin{Plugin: plugin, Node: node}},
		[]structs.Command{structs.DeleteController{Plugin: plugin, ID: pick(h, "c1", "c2")}},
		[]structs.Command{structs.CollectPlugins{}},
		append(retire, structs.CollectPlugins{}),
		[]structs.Command{work.Reconcile{Volume: volume.Canonical()}},
		h.policy(),
	)
}

// mend supplies what is missing. Left to chance, a log soon has nothing but refusals.
func (h *host) mend() []structs.Command {
	var commands []structs.Command
	snap := h.snapshot()
	for _, id := range h.plugins {
		if p, _ := snap.Plugin(id); p.HealthyControllers == 0 {
			commands = append(commands, h.plugin(id), structs.UpsertController{Plugin: id, ID: "c1", Healthy: true})
		}
	}
	for _, id := range h.nodes {
		n, known := snap.Node(id)
		if !known || n.Draining || n.Status != structs.NodeReady && h.oneIn(2) {
			commands = append(commands, structs.UpsertNode{ID: id})
		}
		for _, plugin := range h.plugins {
			if !slices.ContainsFunc(n.Plugins, func(i structs.NodePlugin) bool { return i.Plugin == plugin && i.Healthy }) {
				commands = append(commands, h.instance(plugin, id))
			}
		}
	}
	for _, id := range h.volumes {
		v, known := snap.Volume(structs.VolumeKey{ID: id})
		switch {
		case !known && h.oneIn(2):
			commands = append(commands, h.create(id))
		case !known:
			fresh := h.register(id)
			fresh.Namespace, fresh.ExternalID = "", "disk of "+id
			commands = append(commands, fresh)
		case v.Status == structs.VolumePaused:
			commands = append(commands, structs.Resume{ID: id})
		}
	}
	return commands
}

func (h *host) plugin(id string) structs.UpsertPlugin {
	return structs.UpsertPlugin{
		ID: id, Attach: !h.oneIn(4), Stage: !h.oneIn(3), ReadOnlyAttach: h.oneIn(2), ExpectedControllers: h.IntN(3), ExpectedNodes: h.IntN(3),
		Features: h.features(),
	}
}

func (h *host) instance(plugin, node string) structs.UpsertNodePlugin {
	machine := h.machines[slices.Index(h.nodes, node)]
	if h.oneIn(4) {
		machine = pick(h, h.machines...)
	}
	return structs.UpsertNodePlugin{
		Plugin: plugin, Node: node, Healthy: !h.oneIn(8), ExternalNodeID: machine, Topology: h.topology(),
		MaxVolumes: pick(h, 0, 0, 1, 2), MountRoot: pick(h, "", "", "/mnt//é/"),
	}
}

func (h *host) topology() structs.Topology {
	return pick(h, nil, structs.Topology{"Zone": "a"}, structs.Topology{"zone": "A"},
		structs.Topology{"ZONE": "a", "RÉGION": "x", "İẞΣ\u212a": "y"}, structs.Topology{"zone": "a", "région": "x"})
}

func (h *host) node(id string) structs.Node {
	return structs.Node{ID: id, Down: h.oneIn(2), Draining: h.oneIn(10), BootID: pick(h, "", "", "b1", "b2")}
}

func (h *host) incarnation(node string) uint64 {
	n, _ := h.snapshot().Node(node)
	known := []uint64{0, 0, n.Incarnation, n.Incarnation + 1}
	leftovers, err := h.snapshot().Leftovers(state.Paging{})
	require.NoError(h.t, err)
	for _, l := range leftovers.Items {
		known = append(known, l.Incarnation, l.Incarnation)
	}
	return pick(h, known...)
}

func (h *host) volumeKey() structs.VolumeKey {
	return structs.VolumeKey{Namespace: pick(h, "", "default"), ID: pick(h, h.volumes...)}
}

func (h *host) capability() structs.Capability {
	modes := append(structs.AccessModes(), structs.MultiNodeMultiWriter, structs.MultiNodeSingleWriter)
	return structs.Capability{Mode: pick(h, modes...), Block: h.oneIn(6)}
}

func (h *host) register(id string) structs.Register {
	v := structs.Register{ID: id, Plugin: pick(h, h.plugins...), ExternalID: "disk of " + id}
	if old, known := h.snapshot().Volume(structs.VolumeKey{ID: id}); known && !h.oneIn(5) {
		v.Plugin = old.Volume.Plugin
	}
	if h.oneIn(6) {
		v.Namespace, v.ExternalID = pick(h, "", "other"), "disk of "+pick(h, h.volumes...)
	}
	for range h.IntN(4) {
		v.Capabilities = append(v.Capabilities, h.capability())
	}
	if h.oneIn(5) {
		v.Topologies = []structs.Topology{h.topology(), h.topology()}[:1+h.IntN(2)]
	}
	if h.oneIn(3) {
		v.FSType, v.MountFlags, v.SecretRef = "xfs", structs.MountFlags{"noatime", "uid=7"}, "vault:é"
		v.Context = map[string]string{"Tier": "gold", "a": ""}
	}
	return v
}

func (h *host) request() structs.VolumeRequest {
	key := h.volumeKey()
	r := structs.VolumeRequest{Namespace: key.Namespace, ID: key.ID, ReadOnly: h.oneIn(3)}
	if v, known := h.snapshot().Volume(key); known && h.oneIn(3) {
		r.Capability = pick(h, append(v.Volume.Capabilities, h.capability())...)
	}
	if h.oneIn(2) {
		r.ID, r.PerAllocation = strings.CutSuffix(key.ID, "[0]")
	}
	return r
}

// claim mostly returns one that exists.
func (h *host) claim() structs.ClaimView {
	claims, err := h.snapshot().Claims(state.ClaimQuery{})
	require.NoError(h.t, err)
	unknown := structs.ClaimKey{Volume: h.volumeKey(), Allocation: h.allocationID(), Generation: 1 + h.Uint64N(20)}
	c := pick(h, slices.Concat(claims.Items, claims.Items, []structs.ClaimView{{ClaimKey: unknown}})...)
	if h.oneIn(4) {
		c.Volume.Namespace = ""
	}
	return c
}

const allocationIDs = 8

func (h *host) allocationID() string { return fmt.Sprint("a", h.IntN(allocationIDs)) }

// allocation mostly returns one that has a claim.
func (h *host) allocation() structs.Allocation { return h.allocationCalled(h.claim().Allocation) }

func (h *host) allocationCalled(id string) structs.Allocation {
	if a, known := h.snapshot().Allocation(id); known {
		return a.Allocation
	}
	return structs.Allocation{ID: id, Node: pick(h, h.nodes...), Job: pick(h, "", "web"), Index: h.IntN(8) / 7}
}

func (h *host) changed(a structs.Allocation) structs.Allocation {
	a.Stop = h.oneIn(4)
	a.Status = pick(h, "", structs.AllocationRunning, structs.AllocationUnknown,
		structs.AllocationComplete, structs.AllocationFailed, structs.AllocationLost)
	if h.oneIn(8) {
		a.Node = pick(h, h.nodes...)
	}
	return a
}

func (h *host) plan() structs.Plan {
	a := h.allocationCalled(h.allocationID())
	for range 3 {
		if a.Stop || a.Status.Ended() {
			a = h.allocationCalled(h.allocationID())
		}
	}
	a.Stop, a.Status = false, ""
	requests := []structs.VolumeRequest{h.request()}
	if second := h.request(); second.Key(a) != requests[0].Key(a) && h.oneIn(2) {
		requests = append(requests, second)
	}
	plan := structs.Plan{Place: []structs.Placement{{Allocation: a, Volumes: requests}}}
	if other := h.allocation().ID; other != a.ID && h.oneIn(2) {
		plan.Stop = []string{other}
	}
	return plan
}

func (h *host) adopt() []structs.Command {
	a := h.allocationCalled(h.allocationID())
	adoption := structs.Adopt{
		Allocation: a.ID, Volume: h.request(), TargetPath: pick(h, "/t1", "/t2", "/t3"), StagingPath: pick(h, "", "/s1", "/s1", "/s1", "/s2"),
		PublishContext: pick(h, nil, map[string]string{"device": "/dev/sdb"}), ExternalNodeID: pick(h, "", "", "", pick(h, h.machines...)),
	}
	return []structs.Command{structs.UpsertAllocation(a), adoption}[h.IntN(5)/4:]
}

func (h *host) sync() structs.Sync {
	sync := structs.Sync{AsOf: h.asOf()}
	for _, id := range h.nodes {
		n, _ := h.snapshot().Node(id)
		same := structs.Node{ID: id, Down: n.Status != structs.NodeReady, Draining: n.Draining}
		if !h.oneIn(5) {
			sync.Nodes = append(sync.Nodes, pick(h, same, same, h.node(id)))
		}
	}
	for i := range allocationIDs {
		a := h.allocationCalled(fmt.Sprint("a", i))
		if known := a.Status != ""; known != h.oneIn(6) {
			sync.Allocations = append(sync.Allocations, pick(h, a, a, h.changed(a)))
		}
	}
	return sync
}

// asOf is mostly the present index, and otherwise stale or ahead of the log.
func (h *host) asOf() uint64 {
	return uint64(max(1, len(h.log)+pick(h, 0, 0, 0, 0, 0, -1, -2, -4, -8, -20, 1, 2)))
}

func (h *host) decision() structs.Decision {
	return structs.Decision{By: "operator", Why: "it is off", AsOf: h.asOf()}
}

func (h *host) policy() []structs.Command {
	return []structs.Command{structs.SetPolicy{
		SettleTime: pick(h, 0, time.Minute), FenceAfter: pick(h, 0, 10*time.Second), ForceDetachAfter: pick(h, 0, time.Minute),
	}}
}

// reachLimits sends the longest names and texts, which must stay readable, and more
// forced actions than the state keeps.
func (h *host) reachLimits() {
	id, text := strings.Repeat("x", structs.MaxIDBytes), strings.Repeat("/", structs.MaxTextBytes)
	h.send(structs.Register{
		Namespace: id, ID: id, Plugin: id, ExternalID: id, FSType: id, SecretRef: text,
		MountFlags: slices.Repeat([]string{id[:structs.MaxMapBytes/structs.MaxMapEntries]}, structs.MaxMapEntries),
	})
	h.send(structs.SetPolicy{SettleTime: 10 * time.Millisecond, FenceAfter: 10 * 365 * 24 * time.Hour})
	h.send(structs.FenceNode{ID: id, Decision: structs.Decision{By: id, Why: text, AsOf: 1}})
	h.send(structs.Register{ID: "idle", Plugin: "p1", ExternalID: "idle"})
	release := structs.ForceRelease{Volume: structs.VolumeKey{ID: "idle"}, Decision: structs.Decision{By: "operator", Why: "again", AsOf: 1}}
	h.send(slices.Repeat([]structs.Command{release}, 300)...)
}
