package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const callers = 64

// host drives an engine on the leader.
type host struct{ *volclaim.Engine }

func (h host) apply(commands ...structs.Command) { must(h.Apply(background, commands...)) }

func (h host) index() uint64 {
	return must(h.Read(background, volclaim.ReadOptions{Local: true})).Index()
}

// await blocks until so many claims are mounted, and there is no other.
func (h host) await(mounted int) {
	must(h.Wait(background, func(s *state.Snapshot) bool {
		counts := tables.Of(s).Counts
		return counts == tables.Counts{Nodes: counts.Nodes, Mounted: mounted}
	}))
}

// together has the callers share n pieces of work.
func together(callers, n int, do func(i int)) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	all.Wait()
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
		if c.servers = append(c.servers, s); i > 0 {
			check(c.servers[0].Join(background, s.Self()))
		}
	}
	c.host = host{c.servers[0].Engine}
	inChunks(append(addFleet(c.nodes), addVolumes(size.burst)...), c.apply)

	var latency, meanLatency, release, throughput pairs
	var entries, lives []float64
	for range size.rounds {
		ours, base := c.claimLatencies(size.samples), c.stock.latencies(size.samples)
		latency.add(median(ours), median(base))
		meanLatency.add(mean(ours), mean(base))
		took, perLife := c.releaseLatency(size.samples / 4)
		release.add(took, median(c.stock.latencies(size.samples)))
		entries = append(entries, perLife)

		placing, living := c.burst(size.burst)
		throughput.add(placing, timed(func() { together(callers, size.burst, func(int) { c.stock.commit() }) }))
		lives = append(lives, float64(size.burst)/living.Seconds())
	}
	perSecond := func(d []time.Duration) float64 { return float64(size.burst) / median(d).Seconds() }
	r.add("claim_latency", latency.ratio(), "≤ 1.3", "%v", &latency)
	r.add("claim_latency_mean", meanLatency.ratio(), "", "%v; counts the plans that the watcher's results ride with", &meanLatency)
	r.add("claim_throughput", 1/throughput.ratio(), "≥ 0.5", "%.0f plans/s ÷ %.0f entries/s", perSecond(throughput.ours), perSecond(throughput.base))
	r.add("claim_lives_per_second", median(lives), "", "placed, mounted, ended and free")
	r.add("release_latency", release.ratio(), "≤ 6", "%v", &release)
	r.add("entries_per_life", median(entries), "≤ 8", "one claim at a time, so nothing is packed")
}

// claimLatencies commits plans back to back, while the watcher mounts them.
func (c *cluster) claimLatencies(samples int) []time.Duration {
	claims := c.fresh(samples)
	defer c.clear(claims)
	return sample(samples, func(i int) time.Duration {
		plan := claims[i].place()
		return timed(func() { c.apply(plan) })
	})
}

func (c *cluster) releaseLatency(samples int) (took time.Duration, entriesPerLife float64) {
	claims, local := c.fresh(samples), volclaim.ReadOptions{Local: true}
	defer c.clear(claims)
	first := c.index()
	all := sample(samples, func(i int) time.Duration {
		c.apply(claims[i].place())
		must(c.WaitMounted(background, volclaim.MountQuery{Allocation: claims[i].ID, ReadOptions: local}))
		return timed(func() {
			c.apply(claims[i].end(structs.AllocationComplete))
			check(c.WaitFree(background, volclaim.FreeQuery{Volume: claims[i].volume, ReadOptions: local}))
		})
	})
	return median(all), float64(c.index()-first) / float64(samples)
}

// burst returns how long it takes to commit n plans, and to see all n claims
// mounted, ended and free.
func (c *cluster) burst(n int) (placing, living time.Duration) {
	claims := c.fresh(n)
	defer c.clear(claims)
	placing = timed(func() { together(callers, n, func(i int) { c.apply(claims[i].place()) }) })
	return placing, placing + timed(func() {
		c.await(n)
		together(callers, n, func(i int) { c.apply(claims[i].end(structs.AllocationComplete)) })
		c.await(0)
	})
}
