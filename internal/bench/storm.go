package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/command"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// stopwatch keeps the longest call that raft makes to any of the FSMs.
type stopwatch struct {
	mu      sync.Mutex
	longest time.Duration
}

func (s *stopwatch) take() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	longest := s.longest
	s.longest = 0
	return longest
}

type timedFSM struct {
	*fsm.FSM
	*stopwatch
}

func (f timedFSM) ApplyBatch(logs []*raft.Log) (responses []any) {
	took := timed(func() { responses = f.FSM.ApplyBatch(logs) })
	f.mu.Lock()
	defer f.mu.Unlock()
	f.longest = max(f.longest, took)
	return responses
}

// startTimed starts three of a server's raft nodes, around FSMs that are timed.
func startTimed(root string, watch *stopwatch) (_ host, stop func()) {
	var nodes []*raftnode.Node
	var machines []*fsm.FSM
	for i := range servers {
		machines = append(machines, fsm.New())
		nodes = append(nodes, must(raftnode.Open(raftnode.Config{
			Dir: filepath.Join(root, fmt.Sprint(i)), FSM: timedFSM{machines[i], watch},
			Listen: "127.0.0.1:0", Bootstrap: i == 0, Logger: silent,
		})))
		if i > 0 {
			check(nodes[0].Join(background, raftnode.Server{ID: nodes[i].ID(), Address: nodes[i].Address()}))
		}
	}
	guest := must(volclaim.NewGuest(volclaim.GuestConfig{
		Config: instantly, FSM: machines[0], Barrier: nodes[0].VerifyLeader,
		Propose: func(ctx context.Context, entry []byte) ([]state.Outcome, error) {
			response, err := nodes[0].Propose(ctx, entry)
			outcomes, _ := response.([]state.Outcome)
			return outcomes, err
		},
	}))
	go func() { _ = guest.Lead(background) }() // it ends with ErrClosed
	return host{guest.Engine}, func() {
		check(guest.Close())
		for _, node := range nodes {
			check(node.WaitReady(background))
		}
		for _, node := range nodes {
			check(node.Close())
		}
	}
}

// measureStorm loses every node at the same moment, in three ways. The longest apply of any of them counts.
func measureStorm(r *report, size sizes) {
	root := must(os.MkdirTemp("", "volclaim-bench"))
	defer func() { check(os.RemoveAll(root)) }()
	base, watch := startStock(root), new(stopwatch)
	defer base.close()
	h, stop := startTimed(root, watch)

	nodes, total := size.stormNodes, size.stormNodes*claimsPerNode
	h.apply(newestLevel)
	inChunks(append(addFleet(nodes), addVolumes(total)...), h.apply)
	together(callers, total, func(i int) { h.apply(newClaim(i, i%nodes, i).place()) })
	h.await(total)

	before := base.latencies(size.samples)
	watch.take()
	var longest time.Duration
	var details []string
	wave := func(name string, mountedAfter int, report func()) {
		report()
		h.await(mountedAfter)
		pause := watch.take()
		longest, details = max(longest, pause), append(details, name+" "+short(pause))
	}
	decision, half := structs.Decision{By: "bench", Why: "a zone lost power"}, nodes/2
	took := timed(func() {
		wave("down", total, func() {
			together(nodes, nodes, func(node int) { h.apply(structs.SetNodeStatus{ID: uuid("node", node), Down: true}) })
		})
		// The hub fences the nodes that fence themselves, with as many in each Apply as fit an entry.
		wave("fenced by the hub", total-half*claimsPerNode, func() {
			var fences []structs.Command
			for node := range half {
				fences = append(fences, structs.FenceNode{ID: uuid("node", node), Decision: decision})
			}
			for len(fences) > 0 {
				n := command.Fitting(fences)
				h.apply(fences[:n]...)
				fences = fences[n:]
			}
		})
		wave("by the host", 0, func() {
			together(nodes-half, nodes-half, func(n int) {
				node := half + n
				commands := []structs.Command{structs.UpsertNode{ID: uuid("node", node), Down: true}}
				for i := node; i < total; i += nodes {
					commands = append(commands, newClaim(i, node, i).end(structs.AllocationLost))
				}
				h.apply(append(commands, structs.FenceNode{ID: uuid("node", node), Decision: decision})...)
			})
		})
	})
	stop()
	longest = max(longest, watch.take()) // The followers may have been behind.
	commit := median(append(before, base.latencies(size.samples)...))
	r.add("storm_pause", float64(longest)/float64(commit), "≤ 100",
		"%s (%s) ÷ %s; %d claims released in %s", short(longest), strings.Join(details, ", "), short(commit), total, short(took))
}
