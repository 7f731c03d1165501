package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }

// maybe returns text one time in n.
func (g *generator) maybe(n int, text string) string {
	if g.IntN(n) == 0 {
		return text
	}
	return ""
}

// node describes a node anew. Where machines are drawn from a pool, that may rename
// its machine, though never to the name of one that it has replaced.
func (g *generator) node(id string) string {
	if g.machines != nil && !slices.Contains(g.replaced, id) {
		return g.nodeOn(id, g.pick(g.machines...))
	}
	return g.nodeOn(id, g.rig.Machine(id, g.plugins[0]))
}

func (g *generator) nodeOn(id, machine string) string {
	line := "node " + id + g.maybe(4, " topology=zone:"+g.pick("a", "b"))
	if machine != id {
		line += " external-id=" + machine
	}
	if g.limits {
		line += " max-volumes=" + g.pick("1", "2", "2", "0")
	}
	// A node that has never named its machine could hide a reboot from anyone.
	if _, known := g.rig.Snapshot().Node(id); known && machine == g.rig.Machine(id, g.plugins[0]) {
		line += g.maybe(8, " plugins="+g.pick("none", g.plugins[0]))
	} else if !known {
		line += g.maybe(6, " plugins="+g.pick(g.plugins...))
	}
	return line
}

func (g *generator) newMachine() string {
	g.newMachines++
	return fmt.Sprint("i-", g.newMachines)
}

func (g *generator) replaceNode() string {
	id := g.pick(g.nodes...)
	g.replaced, g.retired = append(g.replaced, id), append(g.retired, g.rig.Machine(id, g.plugins[0]))
	return "node-replace " + id + " external-id=" + g.newMachine()
}

// rejoin brings a machine back under a new node ID, perhaps after a reboot.
func (g *generator) rejoin() string {
	const id = "n4"
	machine := g.pick(append(slices.Clip(g.retired), g.rig.Machine(g.pick(g.nodes...), g.plugins[0]))...)
	if slices.Contains(g.nodes, id) {
		return ""
	}
	g.nodes = append(g.nodes, id)
	return "node " + id + " external-id=" + machine + g.maybe(2, " rebooted")
}

// upgradePlugin gives a plugin a step that it lacked.
func (g *generator) upgradePlugin() string {
	id := g.pick(g.plugins...)
	view, known := g.rig.Snapshot().Plugin(id)
	if !known {
		return ""
	}
	line := "plugin " + id + g.pluginOptions[id]
	if !view.Plugin.Attach && !view.Plugin.Stage {
		line += g.pick("", " attach=no", " stage=no")
	}
	return line
}

// addVolume registers a volume, or has it created.
func (g *generator) addVolume(id string) string {
	if g.has(Provisioning) && g.IntN(4) > 0 {
		return g.create(id)
	}
	return g.volume(id)
}

func (g *generator) create(id string) string {
	return "create " + id + " modes=" + g.mode() + g.maybe(4, " plugin="+g.pick(g.plugins...)) + g.maybe(3, " size="+g.pick("2", "3")) +
		g.maybe(8, g.pick(" topology=zone:a", " topology=zone:a topology=zone:b")) + g.maybe(4, " on-first-claim") +
		g.maybe(2, g.pick(" from="+g.pick(g.volumes...), " snapshot="+g.snapshot())) + g.options() +
		g.maybe(5, atLevel3(func(*generator) string { return " set=iops:1" })(g))
}

func (g *generator) modify() string {
	return "modify " + g.pick(g.volumes...) + g.pick(" set=iops:1", " set=iops:2", " set=iops:3,tier:a", " set=tier:b", " cancel")
}

// rollback mostly ends a volume's claims first, and takes the snapshot if there is none.
func (g *generator) rollback() string {
	id, snapshot := g.pick(g.volumes...), g.snapshot()
	view, _ := g.rig.Snapshot().Volume(rig.Key(id))
	lines := g.maybe(2, "snapshot "+snapshot+" volume="+id+"\n")
	for _, c := range view.Claims() {
		lines += g.pick("exit ", "exit ", "lose ", "stop ") + c.Allocation + "\n"
	}
	return lines + "rollback " + id + " snapshot=" + snapshot + g.maybe(2, " keep-as="+g.pick(g.volumes...))
}

func (g *generator) snapshot() string { return g.pick("s1", "s1", "ns/s1") }

// options returns the values of a volume that a correction can change.
func (g *generator) options() string {
	if !g.has(Corrections) {
		return ""
	}
	return g.pick("", " flags=f1", " flags=f2", " flags=f1,f2") + g.pick("", " secret=s1", " secret=s2")
}

// correctVolume changes a volume's options, and keeps the modes that may be in use.
func (g *generator) correctVolume() string {
	id := g.pick(g.volumes...)
	view, known := g.rig.Snapshot().Volume(rig.Key(id))
	if !known || view.Volume.ExternalID == "" {
		return ""
	}
	var modes []string
	for _, c := range view.Volume.Capabilities {
		modes = append(modes, string(c.Mode))
	}
	return "volume " + id + " modes=" + strings.Join(modes, ",") + g.options() + g.keptTopology(view)
}

// keptTopology says again where a created disk is. To say otherwise would be a lie
// that nothing can notice.
func (g *generator) keptTopology(view structs.VolumeView) string {
	var options string
	for _, topology := range view.Volume.Topologies {
		options += " topology=zone:" + topology["zone"]
	}
	return options
}

func (g *generator) volume(id string) string {
	view, known := g.rig.Snapshot().Volume(rig.Key(id))
	if _, on := g.rig.Snapshot().Maintenance(); (on || g.hasBackup) && known && view.Volume.ExternalID == "" {
		return "" // it would be believed, and would name a disk that was never made
	}
	if strings.HasPrefix(view.Volume.ExternalID, "disk-") {
		return "volume " + id + " modes=" + g.mode() + g.options() + g.keptTopology(view)
	}
	modes := []string{g.mode()}
	if g.IntN(3) == 0 {
		modes = append(modes, g.mode())
	}
	return "volume " + id + " modes=" + strings.Join(modes, ",") + g.maybe(3, " plugin="+g.pick(g.plugins...)) +
		g.maybe(3, " external-id="+g.pick("d1", "d2")) + g.maybe(12, " topology=zone:a") + g.options()
}

func (g *generator) mode() string {
	modes := append(structs.AccessModes(), structs.SingleNodeWriter, structs.MultiNodeSingleWriter, structs.MultiNodeMultiWriter)
	return string(modes[g.IntN(len(modes))])
}

// newAllocation mostly returns an ID that is free, often one that was used before.
func (g *generator) newAllocation() string {
	id := fmt.Sprint("a", g.IntN(8))
	for range 3 {
		if _, taken := g.rig.Snapshot().Allocation(id); taken {
			id = fmt.Sprint("a", g.IntN(24))
		}
	}
	return id
}

func (g *generator) placement() string {
	volume := g.pick(g.volumes...)
	line := g.newAllocation() + " node=" + g.pick(g.nodes...) + g.maybe(3, " read-only")
	if view, ok := g.rig.Snapshot().Volume(rig.Key(volume)); ok && g.IntN(2) == 0 {
		line += " mode=" + string(view.Volume.Capabilities[g.IntN(len(view.Volume.Capabilities))].Mode)
	}
	if name, indexed := strings.CutSuffix(volume, "[0]"); indexed && g.IntN(2) == 0 {
		return line + " volumes=" + name + " index=0"
	}
	if other := g.pick(g.volumes...); other != volume {
		volume += g.maybe(2, ","+other)
	}
	return line + " volumes=" + volume
}

// adopt has the host mount a volume by itself, but not while a call from before a
// restore is on its way. No record of it is left that could warn the host.
func (g *generator) adopt() string {
	line := "adopt " + g.placement()
	if tables.Of(g.rig.Snapshot()).RestoreSettleTime != 0 && g.rig.Storage.Busy() {
		return ""
	}
	return line
}

// allocation mostly returns one that has a claim.
func (g *generator) allocation() string {
	claims, _ := g.rig.Snapshot().Claims(state.ClaimQuery{})
	if len(claims.Items) == 0 || g.IntN(8) == 0 {
		return fmt.Sprint("a", g.IntN(8))
	}
	return claims.Items[g.IntN(len(claims.Items))].Allocation
}

// site mostly returns a volume and a node that a claim has.
func (g *generator) site() string {
	claims, _ := g.rig.Snapshot().Claims(state.ClaimQuery{})
	if len(claims.Items) == 0 || g.IntN(8) == 0 {
		return g.pick(g.volumes...) + " node=" + g.pick(g.nodes...)
	}
	c := claims.Items[g.IntN(len(claims.Items))]
	return strings.TrimPrefix(c.Volume.String(), "default/") + " node=" + c.Node
}

func (g *generator) forceRelease() string {
	return "force-release " + g.pick(g.volumes...) + g.maybe(2, " node="+g.pick(g.nodes...)) + g.maybe(2, " detached")
}

// clockStep goes either way at any time, except that level 2 ends deadlines by their
// dates. There a host must not let a step forward pass a call that may land.
func (g *generator) clockStep() string {
	sign := g.pick("", "-")
	if g.rig.Storage.Busy() && g.rig.Snapshot().FormatLevel() < 3 {
		sign = "-"
	}
	return "clock-step " + sign + g.pick("1m", "1h", "24h")
}

// unknownMount has a ready node report a mount that no claim made. No call may be on its
// way, as nothing can keep one that has begun from meeting it. Nor may the node have the disk
// under an earlier external ID: the simulated storage keeps its books by those.
func (g *generator) unknownMount() string {
	snap, node, volume := g.rig.Snapshot(), g.pick(g.nodes...), g.pick(g.volumes...)
	n, _ := snap.Node(node)
	v, _ := snap.Volume(rig.Key(volume))
	elsewhere := func(id, machine string) bool {
		return id == node && machine != "" && machine != g.rig.Machine(node, v.Volume.Plugin)
	}
	renamed := slices.ContainsFunc(v.Claims(), func(c structs.ClaimView) bool { return elsewhere(c.Node, c.ExternalNodeID) }) ||
		slices.ContainsFunc(v.Leftovers, func(l structs.LeftoverView) bool { return elsewhere(l.Node, l.ExternalNodeID) })
	unnamed := v.Volume.ExternalID == "" // no statement could give up a mount of a disk that is not on record
	if g.rig.Storage.Busy() || n.Status != structs.NodeReady || renamed || unnamed {
		return ""
	}
	return "storage-mount " + volume + " node=" + node + "\nreport " + node
}

func (g *generator) report(node string) string {
	if view, _ := g.rig.Snapshot().Node(node); view.Status != structs.NodeReady {
		return ""
	}
	return "report " + node
}

// lateDecision commits a decision on a state that may have been overtaken.
func (g *generator) lateDecision() string {
	volume, node := g.pick(g.volumes...), g.pick(g.nodes...)
	line := g.pick("deregister "+volume, "deregister "+volume+" force", g.forceRelease(), "node-fence "+node, "node-gc "+node,
		"detach-stray "+g.site(), "delete "+volume+" registered")
	switch {
	case strings.HasPrefix(line, "delete") && !g.has(Provisioning):
		return ""
	case !g.rig.HasLooked():
		return "look"
	}
	return line + " late"
}

func (g *generator) backup() string {
	g.hasBackup = true
	return "backup"
}

// restore goes back to the last backup, and does what the manual then asks of a host.
func (g *generator) restore() string {
	if !g.hasBackup {
		return g.backup()
	}
	if g.rig.Snapshot().FormatLevel() >= 3 && g.IntN(3) > 0 {
		return "restore\nrecover at-once\nmaintenance off" + g.maybe(3, g.pick("\nfailover", "\nclock-step 1h"))
	}
	return "restore\n" + g.maybe(3, g.pick("wait 25m\n", "failover\n", "restart\n")) + "recover\nmaintenance off"
}

func (g *generator) instance() string {
	return g.pick(g.plugins...) + g.maybe(2, " node="+g.pick(g.nodes...))
}

func (g *generator) policy() string {
	return "policy" + g.maybe(2, " fence-after="+g.pick("30s", "2m")) + g.maybe(2, " force-detach-after="+g.pick("1m", "6m"))
}

// delay keeps to the host's duty: no call lands later than the settle time.
func (g *generator) delay() string { return g.pick("1s", "20s", "90s", "150s", "3m") }

func (g *generator) times() string { return g.pick("", " times=1", " times=1", " times=2", " times=5") }

func (g *generator) fault() string {
	call := g.pick("attach", "stage", "mount", "unmount", "unstage", "detach", "attach", "mount", "detach", "fence")
	return "fail " + call + g.how() + g.maybe(4, " node="+g.pick(g.nodes...)) + g.maybe(6, " volume="+g.pick(g.volumes...))
}

// how returns a way to fail, and how often.
func (g *generator) how() string {
	how := g.pick("error", "not-found", "denied", "partial", "partial", "hang", "slow:", "slow:", "tardy:", "tardy:", "late:", "late:", "crash", "orphan:")
	times := g.times()
	if times == "" && (how == "crash" || how == "orphan:") {
		times = " times=3" // for ever only makes a history long
	}
	if strings.HasSuffix(how, ":") {
		how += g.delay()
	}
	return " how=" + how + times
}
