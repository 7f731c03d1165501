package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// generator writes a history line by line. Its world is tiny, so that IDs are
// reused and claims collide, and it looks at the state to aim its next line.
type generator struct {
	*rand.Rand
	rig *rig.Rig

	plugins, nodes, machines, volumes []string
	limits                            bool

	next string // a line that has to follow the last
}

// move is a kind of line, and how likely it is in an ordinary history.
type move struct {
	weight int
	line   func(*generator) string
}

var moves = []move{
	{8, func(g *generator) string { return "place " + g.placement() + g.maybe(3, " replaces="+g.allocation()) }},
	{30, (*generator).advance},
	{3, func(g *generator) string { return "adopt " + g.placement() }},
	{3, func(g *generator) string { return "stop " + g.allocation() }},
	{7, func(g *generator) string { return "exit " + g.allocation() }},
	{4, func(g *generator) string { return "lose " + g.allocation() }},
	{6, func(g *generator) string { return "gc " + g.allocation() }},
	{1, func(g *generator) string { return "touch " + g.allocation() }},
	{2, func(g *generator) string {
		return "unpublish " + g.allocation() + " " + g.pick(g.volumes...) + g.maybe(2, " unmounted")
	}},

	{4, func(g *generator) string { return g.node(g.pick(g.nodes...)) }},
	{5, func(g *generator) string { return "node-down " + g.pick(g.nodes...) }},
	{5, func(g *generator) string { return "node-up " + g.pick(g.nodes...) }},
	{1, func(g *generator) string { return "node-drain " + g.pick(g.nodes...) }},
	{2, func(g *generator) string { return "node-fence " + g.pick(g.nodes...) }},
	{2, func(g *generator) string { return "node-gc " + g.pick(g.nodes...) + g.maybe(2, " unconfirmed") }},
	{3, func(g *generator) string { return "node-reboot " + g.pick(g.nodes...) }},

	{2, func(g *generator) string { return g.pick("plugin-down ", "plugin-stop ") + g.instance() }},
	{4, func(g *generator) string { return "plugin-up " + g.instance() }},
	{1, func(*generator) string { return "plugin-gc" }},

	{3, func(g *generator) string { return g.volume(g.pick(g.volumes...)) }},
	{1, func(g *generator) string { return g.pick("pause ", "resume ", "resume ") + g.pick(g.volumes...) }},
	{2, func(g *generator) string { return "deregister " + g.pick(g.volumes...) + g.maybe(2, " force") }},
	{4, func(g *generator) string {
		return "force-release " + g.pick(g.volumes...) + g.maybe(2, " node="+g.pick(g.nodes...)) + g.maybe(2, " detached")
	}},
	{1, (*generator).policy},

	{10, (*generator).fault},
	{2, func(g *generator) string {
		return "fail commit how=" + g.pick("error", "unacknowledged", "late:"+g.delay(), "twice:0s", "twice:"+g.delay()) + g.times()
	}},
	{2, func(g *generator) string { // a decision that commits again when the world has moved on
		g.next = g.pick("force-release "+g.pick(g.volumes...)+g.maybe(2, " node="+g.pick(g.nodes...))+g.maybe(2, " detached"), "node-fence "+g.pick(g.nodes...))
		return "fail commit times=1 how=twice:" + g.delay()
	}},
	{2, func(*generator) string { return "heal" }},
	{3, func(g *generator) string { return g.pick("failover", "failover abrupt", "restart") }},
	{8, func(*generator) string { return "run" }},
	{12, func(g *generator) string { return "wait " + g.pick("1s", "10s", "30s", "1m", "2m", "3m", "7m") }},
}

func newGenerator(seed uint64, r *rig.Rig) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), rig: r}
	g.plugins = []string{"p1", "p2"}[:1+g.IntN(4)/3]
	g.nodes = []string{"n1", "n2", "n3"}[:1+g.IntN(3)]
	g.volumes = []string{"v1", "ns/v1", "v2[0]"}[:1+g.IntN(3)]
	g.limits = g.IntN(3) == 0
	if g.IntN(2) == 0 {
		g.machines = []string{"m1", "m2", "m3"}[:2+g.IntN(2)]
	}
	return g
}

// lines yields the set-up, then moves. Each history leaves some kinds of move
// out and favours others, which reaches corners that an even mix never would.
func (g *generator) lines(yield func(string) bool) {
	var setUp []string
	for _, p := range g.plugins {
		setUp = append(setUp, "plugin "+p+g.maybe(4, " attach=no")+g.maybe(4, " stage=no"))
	}
	for _, n := range g.nodes {
		setUp = append(setUp, g.node(n))
	}
	for _, v := range g.volumes {
		setUp = append(setUp, g.volume(v))
	}
	if g.IntN(3) == 0 {
		setUp = append(setUp, g.policy())
	}
	for _, line := range setUp {
		if !yield(line) {
			return
		}
	}

	var deck []move
	for _, m := range moves {
		favour := []int{0, 1, 1, 3}[g.IntN(4)]
		if m.weight > 10 {
			favour = max(favour, 1)
		}
		deck = append(deck, slices.Repeat([]move{m}, m.weight*favour)...)
	}
	eager := 2 + g.IntN(8)
	for range 20 + g.IntN(80) {
		if g.next = ""; g.IntN(eager) == 0 {
			g.next = "run"
		}
		if !yield(deck[g.IntN(len(deck))].line(g)) || g.next != "" && !yield(g.next) {
			return
		}
	}
}

// advance places an allocation, or mends what would refuse it. Left to chance, a
// history soon has no node or volume that works, and tests little but refusals.
func (g *generator) advance() string {
	id, node := g.pick(g.volumes...), g.pick(g.nodes...)
	key := scenario.VolumeKey(id)
	view, _ := g.rig.Snapshot().Volume(key)
	p := structs.Placement{Volumes: []structs.VolumeRequest{{Namespace: key.Namespace, ID: key.ID, ReadOnly: g.IntN(3) == 0}}}
	p.Allocation.Node = node
	line := "place " + g.newAllocation() + " node=" + node + " volumes=" + id
	if p.Volumes[0].ReadOnly {
		line += " read-only"
	}
	if other := g.pick(g.volumes...); other != id && g.IntN(3) == 0 {
		line = strings.Replace(line, "volumes=", "volumes="+other+",", 1)
	}
	verdict, _ := g.rig.Verdict(p)
	if verdict.Refusal() == nil {
		return line
	}
	switch verdict.Refusal().Reason {
	case structs.ReasonVolumeNotFound:
		return g.volume(id)
	case structs.ReasonVolumeUnavailable:
		return g.pick("resume "+id, "wait 1m")
	case structs.ReasonInUse, structs.ReasonModeConflict:
		claims := slices.DeleteFunc(view.Claims(), func(c structs.ClaimView) bool { return c.Leaving || c.State == structs.ClaimPast })
		return g.pick(line+" replaces=", "exit ", "gc ", "lose ") + claims[0].Allocation
	case structs.ReasonControllerUnhealthy:
		return "plugin-up " + view.Volume.Plugin
	case structs.ReasonVolumeLimit:
		return "exit " + g.allocation()
	}
	return g.node(node)
}

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }

// maybe returns text one time in n.
func (g *generator) maybe(n int, text string) string {
	if g.IntN(n) == 0 {
		return text
	}
	return ""
}

func (g *generator) node(id string) string {
	line := "node " + id + g.maybe(4, " topology=zone:"+g.pick("a", "b"))
	if g.machines != nil {
		line += " external-id=" + g.pick(g.machines...)
	}
	if g.limits {
		line += " max-volumes=" + g.pick("1", "2", "2", "0")
	}
	// A node that has never named its machine could hide a reboot from anyone.
	if _, known := g.rig.Snapshot().Node(id); known && g.machines == nil {
		line += g.maybe(8, " plugins="+g.pick("none", g.plugins[0]))
	} else if !known {
		line += g.maybe(6, " plugins="+g.pick(g.plugins...))
	}
	return line
}

func (g *generator) volume(id string) string {
	modes := []string{g.mode()}
	if g.IntN(3) == 0 {
		modes = append(modes, g.mode())
	}
	return "volume " + id + " modes=" + strings.Join(modes, ",") + g.maybe(3, " plugin="+g.pick(g.plugins...)) +
		g.maybe(3, " external-id="+g.pick("d1", "d2")) + g.maybe(12, " topology=zone:a")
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
	if view, ok := g.rig.Snapshot().Volume(scenario.VolumeKey(volume)); ok && g.IntN(2) == 0 {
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

// allocation mostly returns one that has a claim.
func (g *generator) allocation() string {
	claims, _ := g.rig.Snapshot().Claims(state.ClaimQuery{})
	if len(claims.Items) == 0 || g.IntN(8) == 0 {
		return fmt.Sprint("a", g.IntN(8))
	}
	return claims.Items[g.IntN(len(claims.Items))].Allocation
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
	how, times := g.pick("error", "not-found", "denied", "hang", "slow:", "slow:", "tardy:", "tardy:", "late:", "late:", "crash", "orphan:"), g.times()
	if times == "" && (how == "crash" || how == "orphan:") {
		times = " times=3" // for ever only makes a history long
	}
	if strings.HasSuffix(how, ":") {
		how += g.delay()
	}
	return "fail " + call + " how=" + how + times + g.maybe(4, " node="+g.pick(g.nodes...)) + g.maybe(6, " volume="+g.pick(g.volumes...))
}
