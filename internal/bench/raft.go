package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// callers is how many call at once in the rows under load, on both sides.
const callers = 64

// host drives an engine on the leader.
type host struct{ *volclaim.Engine }

func (h host) apply(commands ...structs.Command) { must(h.Apply(background, commands...)) }

func (h host) index() uint64 { return must(h.Read(background, local)).Index() }

// mount places a claim, and returns the time until it is mounted.
func (h host) mount(c claim) time.Duration {
	plan := c.place()
	return timed(func() {
		h.apply(plan)
		must(h.WaitMounted(background, volclaim.MountQuery{Allocation: c.ID, ReadOptions: local}))
	})
}

// release ends a claim's allocation, and returns the time until its volume is free.
func (h host) release(c claim) time.Duration {
	return timed(func() {
		h.apply(c.end(structs.AllocationComplete))
		check(h.WaitFree(background, volclaim.FreeQuery{Volume: c.volume, ReadOptions: local}))
	})
}

// await blocks until so many claims are mounted, and there is no other.
func (h host) await(mounted int) {
	must(h.Wait(background, func(s *state.Snapshot) bool {
		counts := tables.Of(s).Counts
		return counts == tables.Counts{Nodes: counts.Nodes, Mounted: mounted}
	}))
}

// cluster is three servers and what they are compared with.
type cluster struct {
	host
	servers     []*volclaim.Server
	stock       *stock
	nodes, made int
}

func (c *cluster) fresh(n int) []claim {
	claims := make([]claim, n)
	for i := range claims {
		c.made++
		claims[i] = newClaim(c.made, c.made%c.nodes, i)
	}
	return claims
}

// clear releases and collects claims, and lets the followers catch up, so that
// none of our work is left to slow the baseline down.
func (c *cluster) clear(claims []claim) {
	together(callers, len(claims), func(i int) { c.apply(structs.DeleteAllocation{ID: claims[i].ID}) })
	c.await(0)
	for _, s := range c.servers {
		must(s.Read(background, volclaim.ReadOptions{}))
	}
	runtime.GC()
}

func measureRaft(r *report, size sizes) {
	root := must(os.MkdirTemp("", "volclaim-bench"))
	defer func() { check(os.RemoveAll(root)) }()
	c := &cluster{stock: startStock(root), nodes: size.burst/claimsPerNode + 1}
	defer c.stock.close()
	for i := range servers {
		cfg := volclaim.ServerConfig{Config: instantly, Dir: filepath.Join(root, fmt.Sprint(i)), Listen: "127.0.0.1:0", Bootstrap: i == 0}
		s := must(volclaim.Open(cfg))
		defer func() { check(s.Close()) }()
		c.servers = append(c.servers, s)
		if i > 0 {
			check(c.servers[0].Join(background, s.Self()))
		}
	}
	c.host = host{c.servers[0].Engine}
	inChunks(append(addFleet(c.nodes), addVolumes(size.burst)...), c.apply)

	if r.wants("claim_latency", "claim_latency_mean") {
		c.measurePlans(r, size)
	}
	if r.wants("mount_latency", "release_latency", "entries_per_life") {
		c.measureOneLife(r, size)
	}
	if r.wants("claim_throughput") {
		c.measureBurst(r, size)
	}
	if r.wants("life_throughput", "claim_lives_per_second", "mount_latency_p99") {
		perLife, perEntry := c.measureLives(r, size)
		if r.wants("mount_latency_p99") {
			c.measureHalfLoad(r, size, perLife, perEntry)
		}
	}
}

// measurePlans commits plans back to back, while the watcher mounts them.
func (c *cluster) measurePlans(r *report, size sizes) {
	var medians, means pairs
	for range size.rounds {
		claims := c.fresh(size.samples)
		ours := sample(size.samples, func(i int) time.Duration {
			plan := claims[i].place()
			return timed(func() { c.apply(plan) })
		})
		c.clear(claims)
		base := c.stock.latencies(size.samples)
		medians.add(median(ours), median(base))
		means.add(mean(ours), mean(base))
	}
	r.add("claim_latency", medians.ratio(), "", "%v, by the median", &medians)
	r.add("claim_latency_mean", means.ratio(), "≤ 1.5", "%v", &means)
}

// measureOneLife takes one claim at a time from its plan to a free volume.
func (c *cluster) measureOneLife(r *report, size sizes) {
	var mounting, releasing pairs
	var entries []float64
	for range size.rounds {
		claims, first := c.fresh(size.samples/4), c.index()
		var mounts, releases []time.Duration
		for _, claim := range claims {
			mounts = append(mounts, c.mount(claim))
			releases = append(releases, c.release(claim))
		}
		entries = append(entries, float64(c.index()-first)/float64(len(claims)))
		c.clear(claims)
		commit := median(c.stock.latencies(size.samples))
		mounting.add(median(mounts), commit)
		releasing.add(median(releases), commit)
	}
	r.add("mount_latency", mounting.ratio(), "≤ 6", "%v", &mounting)
	r.add("release_latency", releasing.ratio(), "≤ 5", "%v", &releasing)
	r.add("entries_per_life", median(entries), "≤ 8", "one claim at a time, so nothing is packed")
}

// measureBurst counts plans that are committed, whether or not they are mounted yet.
func (c *cluster) measureBurst(r *report, size sizes) {
	var times pairs
	for range size.loadRounds {
		claims := c.fresh(size.burst)
		placing := timed(func() { together(callers, size.burst, func(i int) { c.apply(claims[i].place()) }) })
		c.clear(claims)
		times.add(placing, c.stock.burst(size.burst))
	}
	r.add("claim_throughput", 1/times.ratio(), "", "%.0f plans/s ÷ %.0f entries/s", perSecond(size.burst, times.ours), perSecond(size.burst, times.base))
}

// measureLives has each caller wait for the mount, and then for the free volume,
// before it begins another life. So no backlog can grow. It returns the time
// between two lives at that load, and between two of stock's entries at its own.
func (c *cluster) measureLives(r *report, size sizes) (perLife, perEntry time.Duration) {
	var times pairs
	for range size.loadRounds {
		claims := c.fresh(size.burst)
		living := timed(func() {
			together(callers, size.burst, func(i int) {
				c.mount(claims[i])
				c.release(claims[i])
			})
		})
		c.clear(claims)
		times.add(living, c.stock.burst(4*size.burst)/4) // longer, as it would otherwise be over in a moment
	}
	lives := perSecond(size.burst, times.ours)
	r.add("life_throughput", 1/times.ratio(), "≥ 0.18", "%.0f lives/s ÷ %.0f entries/s", lives, perSecond(size.burst, times.base))
	r.add("claim_lives_per_second", lives, "", "placed, mounted, ended and free")
	return median(times.ours) / time.Duration(size.burst), median(times.base) / time.Duration(size.burst)
}

// measureHalfLoad begins whole lives at half the greatest rate, and stock's
// entries at half of theirs.
func (c *cluster) measureHalfLoad(r *report, size sizes, perLife, perEntry time.Duration) {
	var tails pairs
	for range size.loadRounds {
		claims := c.fresh(min(int(size.steady/(2*perLife)), size.burst)) // each needs a volume of its own
		ours := steadily(2*perLife, len(claims), func(i int) time.Duration {
			defer c.release(claims[i])
			return c.mount(claims[i])
		})
		c.clear(claims)
		base := steadily(2*perEntry, int(size.steady/(2*perEntry)), func(int) time.Duration { return timed(c.stock.commit) })
		tails.add(percentile(ours, 99), percentile(base, 99))
	}
	r.add("mount_latency_p99", tails.ratio(), "≤ 10", "%v, at %.0f lives/s and %.0f entries/s", &tails, 0.5/perLife.Seconds(), 0.5/perEntry.Seconds())
}

func perSecond(n int, times []time.Duration) float64 { return float64(n) / median(times).Seconds() }
