package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// store is an FSM and a watcher with no raft, whose cost would hide theirs.
type store struct {
	machine *fsm.FSM
	watcher *watcher.Watcher
	depose  context.CancelFunc

	storage structs.ControllerDriver // of the next watcher that is elected
	ahead   time.Duration            // how far the clock has been put forward

	nodes, volumes, made int
}

func newStore(nodes int) *store {
	s := &store{machine: fsm.New(), nodes: nodes, storage: instant{}, depose: func() {}}
	s.apply(newestLevel)
	s.elect()
	inChunks(addFleet(nodes), s.apply)
	return s
}

func (s *store) now() time.Time { return time.Now().Add(s.ahead) }

func (s *store) snapshot() *state.Snapshot { return must(s.machine.Store().Snapshot()) }

func (s *store) commit(commands ...structs.Command) structs.Result {
	outcome := must(s.machine.ApplyAt(s.snapshot().Index()+1, must(fsm.Encode(s.now(), commands...))))[0]
	check(outcome.Err())
	return outcome.Result
}

func (s *store) apply(commands ...structs.Command) { s.commit(commands...) }

func (s *store) elect() {
	s.depose()
	ctx, depose := context.WithCancel(background)
	s.depose = depose
	s.watcher = must(watcher.Start(ctx, watcher.Config{
		Store: s.machine.Store(), ControllerDriver: s.storage, NodeDriver: instant{}, Fencer: instant{}, Logger: silent, Now: s.now,
		Propose: func(_ context.Context, c structs.Command) (structs.Result, error) { return s.commit(c), nil },
	}))
}

func (s *store) pull() func() {
	job, _, err := s.watcher.Pull()
	check(err)
	return job
}

// run applies commands, and lets the watcher do all that follows from them.
func (s *store) run(commands ...structs.Command) {
	s.apply(commands...)
	s.drain()
}

// drain lets the watcher do all that is due.
func (s *store) drain() {
	for job := s.pull(); job != nil; job = s.pull() {
		job()
	}
}

// next returns a new claim on a volume. Claims take turns on the nodes.
func (s *store) next(volume int) claim {
	s.made++
	return newClaim(s.made, s.made%s.nodes, volume)
}

// expect ends the run unless the store has so many claims in each state.
func (s *store) expect(want tables.Counts) {
	got := tables.Of(s.snapshot()).Counts
	want.Nodes = got.Nodes
	if got != want {
		check(fmt.Errorf("the claims are %+v, and should be %+v", got, want))
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
