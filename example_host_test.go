package volclaim_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// exampleServer has the nodes n1 and n2, and the volume db, which db-1 has mounted on n1.
func exampleServer(ctx context.Context) (_ *volclaim.Server, cleanUp func()) {
	dir, err := os.MkdirTemp("", "volclaim")
	check(err)
	drivers := storagesim.New(storagesim.Config{})
	server, err := volclaim.Open(volclaim.ServerConfig{
		Dir:    dir,
		Config: volclaim.Config{ControllerDriver: drivers, NodeDriver: drivers},
	})
	check(err)
	_, err = server.Apply(ctx, append(world(), place("db-1", "n1"))...)
	check(err)
	_, err = server.WaitMounted(ctx, volclaim.MountQuery{Allocation: "db-1"})
	check(err)
	return server, func() { check(errors.Join(server.Close(), os.RemoveAll(dir))) }
}

// A refusal is an error with a reason, and changes nothing.
func ExampleEngine_Apply() {
	ctx := context.Background()
	engine, cleanUp := exampleServer(ctx)
	defer cleanUp()

	plan := structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: "db-2", Node: "n2"},
		Volumes:    []structs.VolumeRequest{{ID: "db"}},
	}}}
	_, err := engine.Apply(ctx, plan)
	for errors.Is(err, volclaim.ErrUnknownOutcome) && ctx.Err() == nil {
		_, err = engine.Apply(ctx, plan)
	}
	if refusal, ok := errors.AsType[*structs.Refusal](err); ok {
		fmt.Println("refused:", refusal.Reason)
	}
	// Output: refused: in-use
}

// replace stops an allocation and places its successor, once a node will do.
func replace(ctx context.Context, engine *volclaim.Engine, old string, next structs.Placement) error {
	ctx, cancel := context.WithCancel(ctx) // drops the watch
	defer cancel()
	for {
		snap, err := engine.Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		p := scheduler.NewPlanner(snap)
		if err := p.Stop(old); err != nil {
			return err
		}
		verdicts, err := p.Rank(next)
		if err != nil {
			return err
		}
		if len(verdicts) > 0 && verdicts[0].Fit != scheduler.Infeasible {
			next.Allocation.Node = verdicts[0].Node
			if err := p.Place(next); err != nil {
				return err
			}
			_, err := engine.Apply(ctx, p.Plan())
			return err // after a refusal, plan again
		}
		select {
		case <-p.Changed(ctx, next):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// An agent learns what its allocation waits for.
func ExampleEngine_WaitMounted() {
	ctx := context.Background()
	engine, cleanUp := exampleServer(ctx)
	defer cleanUp()
	_, err := engine.Apply(ctx, structs.UpsertNode{ID: "n1", Down: true})
	check(err)
	check(replace(ctx, engine.Engine, "db-1", place("db-2", "").Place[0]))

	ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	query := volclaim.MountQuery{Allocation: "db-2", ReadOptions: volclaim.ReadOptions{Local: true}}
	mounts, err := engine.WaitMounted(ctx, query)
	if failure, ok := errors.AsType[*structs.NotMountedError](err); ok && failure.Claim != nil {
		if root := failure.Claim.Blocker.Root(); root != nil {
			fmt.Println("waiting for:", root.Obstacle, root.Node)
		}
	}
	fmt.Println("mounts:", len(mounts))
	// Output:
	// waiting for: node-down n1
	// mounts: 0
}

// A list is read a page at a time.
func ExampleEngine_Read() {
	ctx := context.Background()
	engine, cleanUp := exampleServer(ctx)
	defer cleanUp()

	snap, err := engine.Read(ctx, volclaim.ReadOptions{})
	check(err)
	query := state.VolumeQuery{Node: "n1", Paging: state.Paging{Limit: 100}}
	for more := true; more; {
		page, err := snap.Volumes(query)
		check(err)
		for _, view := range page.Items {
			fmt.Println(view.Volume.Key(), view.Capability)
		}
		query.Token, more = page.Next, page.Next != ""
	}
	// Output: default/db single-node-writer
}

// follow handles events until an error, such as the end of ctx.
func follow(ctx context.Context, engine *volclaim.Engine, after uint64, handle func(structs.Event)) error {
	for {
		events, err := engine.Events(ctx, volclaim.EventQuery{After: after, Limit: 100})
		if errors.Is(err, state.ErrGap) {
			snap, err := engine.Read(ctx, volclaim.ReadOptions{})
			if err != nil {
				return err
			}
			after = snap.Index() // and rebuild from snap what the events would have told
			continue
		}
		if err != nil {
			return err
		}
		for _, event := range events {
			handle(event)
			after = event.Index
		}
	}
}

// The events of one claim's life.
func ExampleEngine_Events() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	engine, cleanUp := exampleServer(ctx)
	defer cleanUp()
	_, err := engine.Apply(ctx, structs.DeleteAllocation{ID: "db-1"})
	check(err)

	err = follow(ctx, engine.Engine, 0, func(event structs.Event) {
		if event.Claim == nil {
			return
		}
		fmt.Println(event.Claim.Claim.Allocation, event.Claim.State)
		if event.Claim.State == structs.ClaimGone {
			stop()
		}
	})
	fmt.Println(err)
	// Output:
	// db-1 starting
	// db-1 mounted
	// db-1 past
	// db-1 gone
	// context canceled
}

// Once every server runs the new release, the cluster is raised to its format level.
func ExampleEngine_Apply_raiseFormat() {
	ctx := context.Background()
	engine, cleanUp := exampleServer(ctx)
	defer cleanUp()

	_, err := engine.Apply(ctx, structs.RaiseFormat{Level: structs.FormatLevel})
	check(err)
	snap, err := engine.Read(ctx, volclaim.ReadOptions{})
	check(err)
	fmt.Println(snap.FormatLevel() == structs.FormatLevel)
	// Output: true
}

// whileLeading runs work each time that this server leads, until ctx ends.
func whileLeading(ctx context.Context, engine *volclaim.Engine, work func(context.Context)) error {
	for {
		leadership, err := engine.WaitLeading(ctx)
		if err != nil {
			return err
		}
		work(leadership.Context())
		<-leadership.Context().Done()
	}
}

// A scheduler runs on the leader only.
func ExampleEngine_WaitLeading() {
	ctx := context.Background()
	server, cleanUp := exampleServer(ctx)
	defer cleanUp()

	err := whileLeading(ctx, server.Engine, func(leading context.Context) {
		fmt.Println("leading")
		check(server.Close())
		fmt.Println("no longer:", leading.Err())
	})
	fmt.Println(errors.Is(err, volclaim.ErrClosed))
	// Output:
	// leading
	// no longer: context canceled
	// true
}

// A guest needs only a log. This one is a counter; docs/examples/guest has a raft.
func ExampleNewGuest() {
	ctx := context.Background()
	machine, drivers := fsm.New(), storagesim.New(storagesim.Config{})
	var mu sync.Mutex
	var index uint64
	propose := func(_ context.Context, entry []byte) ([]state.Outcome, error) {
		mu.Lock()
		defer mu.Unlock()
		index++
		return machine.ApplyAt(index, entry)
	}
	barrier := func(context.Context) error { return nil } // this FSM is never behind

	guest, err := volclaim.NewGuest(volclaim.GuestConfig{
		Config:  volclaim.Config{ControllerDriver: drivers, NodeDriver: drivers},
		FSM:     machine,
		Propose: propose,
		Barrier: barrier,
	})
	check(err)
	leadership, depose := context.WithCancel(ctx)
	var leading sync.WaitGroup
	leading.Go(func() { check(guest.Lead(leadership)) })

	_, err = guest.Apply(ctx, append(world(), place("db-1", "n1"))...)
	check(err)
	mounts, err := guest.WaitMounted(ctx, volclaim.MountQuery{Allocation: "db-1"})
	check(err)
	fmt.Println("mounted:", mounts[0].Claim.Volume)

	depose()
	leading.Wait()
	check(guest.Close())
	// Output: mounted: default/db
}
