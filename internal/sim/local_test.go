package sim

import (
	"crypto/sha256"
	"flag"
	"maps"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var localHistories = flag.Uint64("local-histories", 150, "how many histories with local disks to play, from -seed on")

// localMoves are those of a history on three nodes whose storage is often full.
var localMoves = []move{
	{12, func(g *generator) string {
		where := " topology=node:" + g.pick(g.nodes...)
		if g.rig.Storage.IsLocal("p") { // the simulated cloud chooses no zone by itself
			where = g.maybe(4, where)
		}
		return "create " + g.pick(g.volumes...) + " size=" + g.pick("1", "2", "3") +
			g.pick(where, where, where, " on-first-claim", " on-first-claim"+where) + g.maybe(4, " parameters=pool:fast") +
			g.maybe(3, g.pick(" from="+g.pick(g.volumes...), " snapshot="+g.snapshot()))
	}},
	{4, func(g *generator) string { return "delete " + g.pick(g.volumes...) }},
	{4, func(g *generator) string { return "expand " + g.pick(g.volumes...) + " size=" + g.pick("2", "3", "4") }},
	{2, (*generator).modify},
	{4, func(g *generator) string { return "snapshot " + g.snapshot() + " volume=" + g.pick(g.volumes...) }},
	{2, func(g *generator) string { return "delete-snapshot " + g.snapshot() }},
	{12, func(g *generator) string {
		return "place " + g.placement() + g.maybe(2, " replaces="+g.allocation()) + g.maybe(4, " class=c")
	}},
	{5, func(g *generator) string { return g.pick("exit ", "stop ") + g.allocation() }},
	{6, func(g *generator) string { return g.pick("node-down ", "node-up ", "node-up ") + g.pick(g.nodes...) }},
	{6, func(g *generator) string {
		return g.pick("plugin-down", "plugin-stop", "plugin-up", "plugin-up", "plugin-up") + " p node=" + g.pick(g.nodes...)
	}},
	{6, func(g *generator) string {
		return "fail " + g.pick("create", "create", "delete", "expand", "modify", "snapshot", "delete-snapshot", "attach", "detach") + g.how()
	}},
	{2, func(*generator) string { return "heal" }},
	{3, func(g *generator) string { return g.pick("failover", "restart") }},
	{8, func(g *generator) string { return "wait " + g.pick("1s", "1m", "1m", "5m", "5m", "25m") }},
}

var localNodes = []string{"n1", "n2", "n3"}

const (
	localPlugin = "plugin p local"

	// cloudPlugin has a zone for each node, and one controller for all. Its word that a zone is full proves nothing.
	cloudPlugin = "plugin p"
)

// beginLocal plays the random part of a history. The caller ends it with [History.endEmpty].
func beginLocal(seed uint64, plugin string) *History {
	h := &History{seed: seed, rig: rig.New(rig.Config{})}
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 2)), rig: h.rig, nodes: localNodes, volumes: []string{"v1", "v2", "v3", "v4"}}
	h.play(plugin + " shrinks capacity=" + g.pick("2", "3", "4") + g.maybe(3, " largest=2") + g.maybe(2, " attach=no"))
	for _, n := range localNodes {
		h.playf("node %[1]s topology=node:%[1]s", n)
	}
	h.play("class c size=2 parameters=pool:fast")
	var deck []move
	for _, m := range localMoves {
		deck = append(deck, slices.Repeat([]move{m}, m.weight)...)
	}
	for range 20 + g.IntN(40) {
		h.step(deck[g.IntN(len(deck))].step(g) + g.maybe(2, "\nrun"))
	}
	return h
}

// endEmpty heals the faults, deletes everything, and demands that storage and the records are empty.
func (h *History) endEmpty() {
	defer h.rig.Close()
	h.play("heal")
	h.play("plugin-up p")
	for _, n := range localNodes {
		h.playf("node-up %s", n)
		h.playf("plugin-up p node=%s", n)
	}
	h.exit(func(structs.ClaimView) bool { return true })

	const rounds = 20 // a source goes only after its copies, and most histories need few and short ones
	for round := range rounds {
		volumes, _ := h.rig.Snapshot().Volumes(state.VolumeQuery{})
		snapshots, _ := h.rig.Snapshot().VolumeSnapshots(state.VolumeSnapshotQuery{})
		if len(volumes.Items)+len(snapshots.Items) == 0 {
			break
		}
		for _, v := range volumes.Items {
			if v.Status != structs.VolumeDeleting {
				h.playf("delete %s", v.Volume.Key())
			}
		}
		for _, s := range snapshots.Items {
			h.playf("delete-snapshot %s", s.Snapshot)
		}
		h.playf("wait %v", min(time.Second<<(3*min(round, 4)), 30*time.Minute))
		if round >= 4 {
			h.awaitCopies()
		}
	}
	h.step("expect disks 0\nexpect snapshots 0\nexpect settled\nexpect replay")
}

// reached names the corners that a history has come to.
func (h *History) reached() (corners []string) {
	script, log := strings.Join(h.Script, "\n"), slices.Concat(h.Log()...)
	for corner, did := range map[string]bool{
		"a disk was deleted":       h.rig.Storage.Calls(storagesim.Tally{Call: structs.CallDelete}) > 0,
		"a snapshot was deleted":   h.rig.Storage.Calls(storagesim.Tally{Call: structs.CallDeleteSnapshot}) > 0,
		"a disk was mounted":       h.rig.Storage.Calls(storagesim.Tally{Call: structs.CallMount}) > 0,
		"a create found no room":   strings.Contains(string(log), "there is "+structs.ErrFull.Error()),
		"a plan did not fit":       strings.Contains(script, string(structs.ReasonNoCapacity)),
		"a create was handed over": strings.Contains(string(log), "abandoned-"),
	} {
		if did {
			corners = append(corners, corner)
		}
	}
	return corners
}

// playUntilEmpty plays histories on all cores, and returns how many reached each corner.
func playUntilEmpty(t *testing.T, plugin string, count uint64) map[string]int {
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var (
		next    atomic.Uint64
		mu      sync.Mutex
		scripts = map[[sha256.Size]byte]bool{}
		corners = map[string]int{}
		failed  int
		workers sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < count; i = next.Add(1) - 1 {
				h := beginLocal(*seed+i, plugin)
				h.endEmpty()
				mu.Lock()
				scripts[sha256.Sum256([]byte(strings.Join(h.Script, "\n")))] = true
				for _, corner := range h.reached() {
					corners[corner]++
				}
				if h.Err != nil {
					t.Errorf("%v", h)
					if failed++; failed >= *failures {
						next.Store(count)
					}
				}
				if len(scripts)%10_000 == 0 {
					t.Logf("%d played, %d failed", len(scripts), failed)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	require.Zero(t, failed)
	assert.Zero(t, int(count)-len(scripts), "histories that repeat another")
	for _, corner := range slices.Sorted(maps.Keys(corners)) {
		t.Logf("in %d of %d histories, %s", corners[corner], count, corner)
	}
	return corners
}

func TestLocalDisksAreNeverLeaked(t *testing.T) {
	corners := playUntilEmpty(t, localPlugin, *localHistories)
	for _, corner := range []string{"a disk was deleted", "a snapshot was deleted", "a disk was mounted", "a create found no room", "a plan did not fit"} {
		assert.Greater(t, corners[corner], int(*localHistories/20), corner)
	}
}

func TestFullZonesLeakNothing(t *testing.T) {
	assert.Positive(t, playUntilEmpty(t, cloudPlugin, *localHistories/3)["a create found no room"])
}

// To call a local plugin shared sends deletions to controllers that lack the disks, which leaks them.
func TestALeakOfALocalDiskIsNoticed(t *testing.T) {
	for seed := range uint64(20) {
		h := beginLocal(seed, localPlugin)
		require.NoError(t, h.rig.Do(structs.SetLocality{Plugin: "p", Locality: structs.LocalityShared}))
		h.play("plugin-down p node=n1")
		for _, volume := range []string{"v1", "v2", "v3", "v4"} {
			h.playf("delete %s", volume)
		}
		h.play("wait 10m")
		h.endEmpty()
		if h.Err != nil && h.Script[len(h.Script)-1] == "expect disks 0" {
			return
		}
	}
	t.Error("no history has noticed a leak")
}
