package watcher_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// A watcher is stepped by hand, on a log that is one counter. It has no driver,
// and the claim says so.
func ExampleWatcher_Pull() {
	ctx := context.Background()
	machine, index := fsm.New(), uint64(0)
	propose := func(_ context.Context, command structs.Command) (structs.Result, error) {
		entry, err := fsm.Encode(time.Now(), command)
		if err != nil {
			log.Fatal(err)
		}
		index++
		outcomes, err := machine.ApplyAt(index, entry)
		if err != nil {
			log.Fatal(err)
		}
		return outcomes[0].Result, outcomes[0].Err()
	}
	for _, command := range []structs.Command{
		structs.UpsertPlugin{ID: "nfs"},
		structs.UpsertNode{ID: "n1"},
		structs.UpsertNodePlugin{Plugin: "nfs", Node: "n1", ExternalNodeID: "i-1", Healthy: true},
		structs.Register{ID: "db", Plugin: "nfs", ExternalID: "export-7"},
		structs.UpsertAllocation{ID: "a1", Node: "n1"},
		structs.Claim{Allocation: "a1", Volume: structs.VolumeRequest{ID: "db"}},
	} {
		if _, err := propose(ctx, command); err != nil {
			log.Fatal(err)
		}
	}

	w, err := watcher.Start(ctx, watcher.Config{Store: machine.Store(), Propose: propose, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	for job, _, _ := w.Pull(); job != nil; job, _, _ = w.Pull() {
		job()
	}
	snap, _ := machine.Store().Snapshot()
	view, _ := snap.Volume(structs.VolumeKey{ID: "db"})
	fmt.Println(view.WriteClaims[0].Blocker.LastError)
	// Output:
	// the leader has no node driver configured: no effect, needs an operator
}
