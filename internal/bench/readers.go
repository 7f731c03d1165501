package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const blockedCallers = 5000

// readers are the ways to block on a claim that waits for its volume. Each
// returns once ctx ends.
var readers = []struct {
	name string

	// anyWrite says that every write concerns this reader, as far as the API knows.
	anyWrite bool
	block    func(ctx context.Context, e *volclaim.Engine, c claim) error
}{
	{"blocked_in_wait_mounted", false, func(ctx context.Context, e *volclaim.Engine, c claim) error {
		_, err := e.WaitMounted(ctx, volclaim.MountQuery{Allocation: c.ID, ReadOptions: local})
		return err
	}},
	{"blocked_in_wait_free", false, func(ctx context.Context, e *volclaim.Engine, c claim) error {
		return e.WaitFree(ctx, volclaim.FreeQuery{Volume: c.volume, ReadOptions: local})
	}},
	{"blocked_in_changed", false, func(ctx context.Context, e *volclaim.Engine, c claim) error {
		for ctx.Err() == nil {
			select {
			case <-must(e.Read(background, local)).Changed(ctx, c.volume):
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}},
	{"blocked_in_wait", true, func(ctx context.Context, e *volclaim.Engine, _ claim) error {
		_, err := e.Wait(ctx, func(*state.Snapshot) bool { return false })
		return err
	}},
}

func readerNames() (names []string) {
	for _, reader := range readers {
		names = append(names, reader.name)
	}
	return names
}

// measureReaders times the writes of whole lives on other volumes of the same
// nodes. There is no raft, whose cost would hide that of waking the readers.
func measureReaders(r *report, size sizes) {
	s := newStore(blockedCallers / claimsPerNode)
	inChunks(addVolumes(blockedCallers+1), s.apply)
	var waiting []claim
	for i, c := range s.mountAll(blockedCallers, ownVolume) {
		waiting = append(waiting, s.next(i))
		s.run(structs.Plan{Stop: []string{c.ID}, Place: []structs.Placement{waiting[i].placement()}})
	}
	guest := must(volclaim.NewGuest(volclaim.GuestConfig{
		FSM:     s.machine,
		Barrier: func(context.Context) error { return nil },
		Propose: func(context.Context, []byte) ([]state.Outcome, error) { return nil, volclaim.ErrNotLeader },
	}))
	defer func() { check(guest.Close()) }()

	perWrite := func() time.Duration {
		runtime.GC()
		first := s.snapshot().Index()
		took := timed(func() {
			for range size.samples {
				c := s.next(blockedCallers)
				s.run(c.place())
				s.run(structs.DeleteAllocation{ID: c.ID})
			}
		})
		return took / time.Duration(s.snapshot().Index()-first)
	}
	worst := 0.0
	for _, reader := range readers {
		if !r.wants(reader.name) && (reader.anyWrite || !r.wants("blocked_readers")) {
			continue
		}
		var times pairs
		for range (size.rounds + 1) / 2 {
			alone := perWrite()
			release := blockAll(waiting, func(ctx context.Context, c claim) error { return reader.block(ctx, guest.Engine, c) })
			times.add(perWrite(), alone)
			release()
		}
		r.add(reader.name, times.ratio(), "", "%v for each write, beside %d callers and beside none", &times, blockedCallers)
		if !reader.anyWrite {
			worst = max(worst, times.ratio())
		}
	}
	if r.wants("blocked_readers") {
		r.add("blocked_readers", worst, "≤ 2", "the worst of WaitMounted, WaitFree and Changed")
	}
}

// blockAll starts a caller for each claim, and returns once they have had the time to block.
func blockAll(claims []claim, block func(context.Context, claim) error) (release func()) {
	ctx, cancel := context.WithCancel(background)
	var started, running sync.WaitGroup
	started.Add(len(claims))
	for _, c := range claims {
		running.Go(func() {
			started.Done()
			if err := block(ctx, c); !errors.Is(err, context.Canceled) {
				check(fmt.Errorf("a caller did not stay blocked: %s", fmt.Sprint(err)))
			}
		})
	}
	started.Wait()
	time.Sleep(20 * time.Millisecond)
	return func() {
		cancel()
		running.Wait()
	}
}
