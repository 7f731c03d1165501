package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// generator writes a history line by line. Its world is tiny, so that IDs are
// reused and claims collide, and it looks at the state to aim its next line.
type generator struct {
	*rand.Rand
	rig *rig.Rig

	themes []Theme

	// raises says that the history starts at an older level, and goes on at the newest.
	raises bool

	plugins, nodes, machines, volumes []string
	limits                            bool

	pluginOptions map[string]string // those that no upgrade changes
	retired       []string          // the machines that were replaced
	replaced      []string          // the nodes that had them
	newMachines   int
	hasBackup     bool
}

// raise is the step that takes a history from one level to the next.
var raise = fmt.Sprint("format ", structs.FormatLevel)

func newGenerator(seed uint64, plan plan, r *rig.Rig) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), rig: r, themes: plan.themes, raises: plan.first != plan.last}
	g.plugins = []string{"p1", "p2"}[:1+g.IntN(4)/3]
	g.nodes = []string{"n1", "n2", "n3"}[:1+g.IntN(3)]
	g.volumes = []string{"v1", "ns/v1", "v2[0]"}[:1+g.IntN(3)]
	g.limits = g.IntN(3) == 0
	if g.IntN(2) == 0 {
		g.machines = []string{"m1", "m2", "m3"}[:2+g.IntN(2)]
	}
	g.pluginOptions = map[string]string{}
	for _, p := range g.plugins {
		g.pluginOptions[p] = g.maybe(4, " track=yes") + g.pick("", " exclusive=no", " exclusive=no", " exclusive=no")
		if g.has(Provisioning) {
			g.pluginOptions[p] += g.maybe(3, " expand=offline") + g.maybe(3, " snapshot-time=90s")
		}
	}
	return g
}

func (g *generator) has(theme Theme) bool { return slices.Contains(g.themes, theme) }

// steps yields the set-up, then moves. Each history leaves some kinds of move
// out and favours others, which reaches corners that an even mix never would.
func (g *generator) steps(yield func(string) bool) {
	more := true
	play := func(step string) { more = more && (step == "" || yield(step)) }
	for _, p := range g.plugins {
		play("plugin " + p + g.maybe(4, " attach=no") + g.maybe(4, " stage=no") + g.pluginOptions[p])
	}
	for _, n := range g.nodes {
		play(g.node(n))
	}
	for _, v := range g.volumes {
		play(g.addVolume(v))
	}
	if g.IntN(3) == 0 {
		play(g.policy())
	}

	var deck []move
	for _, theme := range g.themes {
		for _, m := range moves[theme] {
			favour := []int{0, 1, 1, 3}[g.IntN(4)]
			if m.weight > 10 || theme == Restores {
				favour = max(favour, 1)
			}
			deck = append(deck, slices.Repeat([]move{m}, m.weight*favour)...)
		}
	}
	eager, length := 2+g.IntN(8), 20+g.IntN(80)
	raiseAt := g.IntN(length)
	for i := 0; i < length && more; i++ {
		if g.raises && i == raiseAt {
			play(raise)
		}
		play(deck[g.IntN(len(deck))].step(g))
		play(g.maybe(eager, "run"))
	}
}

// advance places an allocation, or mends what would refuse it. Left to chance, a
// history soon has no node or volume that works, and tests little but refusals.
func (g *generator) advance() string {
	id, node := g.pick(g.volumes...), g.pick(g.nodes...)
	key := rig.Key(id)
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
	verdict, err := g.rig.Verdict(p)
	if err != nil || verdict.Refusal() == nil {
		return line
	}
	switch verdict.Refusal().Reason {
	case structs.ReasonVolumeNotFound:
		return g.addVolume(id)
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
