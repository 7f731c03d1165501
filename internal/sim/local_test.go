package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var localHistories = flag.Uint64("local-histories", 150, "how many histories with local disks to play")

// localMoves are those of a history on three nodes whose disks are their own, and often full.
var localMoves = []move{
	{10, func(g *generator) string {
		return "create " + g.pick(g.volumes...) + " size=" + g.pick("1", "2", "3") + g.maybe(3, " on-first-claim") +
			g.maybe(4, " topology=node:"+g.pick(g.nodes...)) + g.maybe(3, g.pick(" from="+g.pick(g.volumes...), " snapshot="+g.snapshot()))
	}},
	{4, func(g *generator) string { return "delete " + g.pick(g.volumes...) }},
	{4, func(g *generator) string { return "expand " + g.pick(g.volumes...) + " size=" + g.pick("2", "3", "4") }},
	{4, func(g *generator) string { return "snapshot " + g.snapshot() + " volume=" + g.pick(g.volumes...) }},
	{2, func(g *generator) string { return "delete-snapshot " + g.snapshot() }},
	{12, func(g *generator) string { return "place " + g.placement() + g.maybe(2, " replaces="+g.allocation()) }},
	{5, func(g *generator) string { return g.pick("exit ", "stop ") + g.allocation() }},
	{6, func(g *generator) string { return g.pick("node-down ", "node-up ", "node-up ") + g.pick(g.nodes...) }},
	{6, func(g *generator) string {
		return g.pick("plugin-down", "plugin-stop", "plugin-up", "plugin-up", "plugin-up") + " p node=" + g.pick(g.nodes...)
	}},
	{6, func(g *generator) string {
		return "fail " + g.pick("create", "create", "delete", "expand", "snapshot", "delete-snapshot", "attach", "detach") + g.how()
	}},
	{2, func(*generator) string { return "heal" }},
	{3, func(g *generator) string { return g.pick("failover", "restart") }},
	{8, func(g *generator) string { return "wait " + g.pick("1s", "1m", "5m", "25m") }},
}

// At the end everything is deleted, and storage must be empty.
func TestLocalDisksAreNeverLeaked(t *testing.T) {
	var deck []move
	for _, m := range localMoves {
		for range m.weight {
			deck = append(deck, m)
		}
	}
	for seed := range *localHistories {
		h := &History{seed: seed, rig: rig.New(rig.Config{})}
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 2)), rig: h.rig, nodes: []string{"n1", "n2", "n3"}, volumes: []string{"v1", "v2", "v3", "v4"}}
		h.step("plugin p local capacity=4 shrinks" + g.maybe(3, " largest=2") + g.maybe(2, " attach=no") + "\nnode n1\nnode n2\nnode n3")
		for range 20 + g.IntN(40) {
			h.step(deck[g.IntN(len(deck))].step(g) + g.maybe(2, "\nrun"))
		}
		h.step("heal")
		for _, n := range g.nodes {
			h.step(fmt.Sprintf("node-up %[1]s\nplugin-up p node=%[1]s", n))
		}
		deleteEverything(h)
		h.step("expect disks 0\nexpect snapshots 0\nexpect settled\nexpect replay")
		h.rig.Close()
		require.NoError(t, h.Err, "seed %d:\n%s", seed, strings.Join(h.Script, "\n"))
	}
}

// deleteEverything takes some rounds, as a source goes only after its copies.
func deleteEverything(h *History) {
	h.exit(func(structs.ClaimView) bool { return true })
	for range 8 {
		volumes, _ := h.rig.Snapshot().Volumes(state.VolumeQuery{})
		snapshots, _ := h.rig.Snapshot().VolumeSnapshots(state.VolumeSnapshotQuery{})
		if len(volumes.Items)+len(snapshots.Items) == 0 {
			return
		}
		for _, v := range volumes.Items {
			h.playf("delete %s", v.Volume.Key())
		}
		for _, s := range snapshots.Items {
			h.playf("delete-snapshot %s", s.Snapshot)
		}
		h.play("wait 70m")
	}
}
