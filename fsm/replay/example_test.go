package replay_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/structs"
)

// Why is this volume stuck?
func ExampleLoad() {
	snap, err := replay.Load(context.Background(), "testdata/incident", replay.Config{})
	if err != nil {
		log.Fatal(err)
	}
	db, _ := snap.Volume(structs.VolumeKey{ID: "db"})
	for _, claim := range db.Claims() {
		root := claim.Blocker.Root()
		fmt.Printf("%s is %s: %s at %s\n", claim.Allocation, claim.State, root.Obstacle, root.Node)
	}
	// Output:
	// db-1 is past: node-down at n1
	// db-2 is waiting: node-down at n1
}

// Which entry turned its claim past?
func ExampleReplay_Find() {
	ctx := context.Background()
	r, err := replay.Open(ctx, "testdata/incident", replay.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = r.Close() }()

	step, err := r.Find(ctx, func(step replay.Step) bool {
		db, _ := step.State.Volume(structs.VolumeKey{ID: "db"})
		return len(db.PastClaims) > 0
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(step.Batches[0].Commands[0])
	fmt.Println("known to be committed:", step.Index <= r.CommittedIndex())
	// Output:
	// delete allocation "db-1"
	// known to be committed: false
}

// This host's entries are JSON with ours as a member, and its snapshots are a
// line of its own and then ours.
func ExampleConfig() {
	cfg := replay.Config{
		UnwrapEntry: func(log *raft.Log) ([]byte, error) {
			var entry struct{ Volclaim []byte }
			err := json.Unmarshal(log.Data, &entry)
			return entry.Volclaim, err
		},
		UnwrapSnapshot: func(r io.Reader) (io.Reader, error) {
			rest := bufio.NewReader(r)
			_, err := rest.ReadBytes('\n')
			return rest, err
		},
	}

	ours, _ := fsm.Encode(time.Now(), structs.UpsertNode{ID: "n1"})
	wrapped, _ := json.Marshal(map[string][]byte{"volclaim": ours})
	logs := raft.NewInmemStore()
	_ = logs.StoreLogs([]*raft.Log{{Index: 1, Data: []byte(`{"job":"db"}`)}, {Index: 2, Data: wrapped}})

	r, err := replay.New(logs, nil, cfg)
	if err != nil {
		log.Fatal(err)
	}
	for {
		step, err := r.Next(context.Background())
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Printf("%d has %d of volclaim's batches\n", step.Index, len(step.Batches))
	}
	// Output:
	// 1 has 0 of volclaim's batches
	// 2 has 1 of volclaim's batches
	// EOF
}
