package fsm_test

import (
	"bytes"
	"fmt"
	"log"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A host applies volclaim's commands at the indexes of its own entries, and
// learns of a refusal before it changes its own tables.
func ExampleFSM_ApplyAt() {
	machine := fsm.New()
	commit := func(index uint64, commands ...structs.Command) {
		entry, err := fsm.Encode(time.Now(), commands...) // on the leader
		check(err)
		outcomes, err := machine.ApplyAt(index, entry) // on every server
		check(err)
		if refusal := outcomes[0].Refusal; refusal != nil {
			fmt.Println(index, "refused:", refusal.Reason)
			return
		}
		fmt.Println(index, "accepted")
	}

	commit(3,
		structs.UpsertPlugin{ID: "nfs"},
		structs.UpsertNode{ID: "n1"},
		structs.UpsertNodePlugin{Plugin: "nfs", Node: "n1", ExternalNodeID: "n1", Healthy: true},
		structs.Register{ID: "db", Plugin: "nfs", ExternalID: "export-7"},
	)
	db := structs.VolumeRequest{ID: "db"}
	commit(8, structs.UpsertAllocation{ID: "db-1", Node: "n1"}, structs.Claim{Allocation: "db-1", Volume: db})
	commit(20, structs.UpsertAllocation{ID: "db-2", Node: "n1"}, structs.Claim{Allocation: "db-2", Volume: db})
	// Output:
	// 3 accepted
	// 8 accepted
	// 20 refused: in-use
}

// A snapshot is one section of the host's stream, and is installed only once
// the whole stream has been read.
func ExampleReadSnapshot() {
	leader := fsm.New()
	entry, err := fsm.Encode(time.Now(), structs.UpsertNode{ID: "n1"})
	check(err)
	_, err = leader.ApplyAt(7, entry)
	check(err)

	var stream bytes.Buffer
	sent, err := leader.Store().Snapshot()
	check(err)
	check(fsm.WriteSnapshot(&stream, sent))
	stream.WriteString("the host's own tables")

	received, err := fsm.ReadSnapshot(&stream)
	check(err)
	fmt.Println("left to read:", stream.String())
	fsm.New().Install(received)
	fmt.Println("index:", received.Index(), "same state:", fsm.Digest(received) == fsm.Digest(sent))
	// Output:
	// left to read: the host's own tables
	// index: 7 same state: true
}

// An entry that cannot be understood halts the FSM, so that nobody reads a
// state that lacks it.
func ExampleFSM_ApplyAt_halt() {
	machine := fsm.New()
	_, err := machine.ApplyAt(5, []byte("something else"))
	fmt.Println(err)
	_, err = machine.Snapshot()
	fmt.Println("snapshots fail:", err != nil)
	// Output:
	// volclaim has halted: the entry at index 5 is damaged, or not written by volclaim: it does not begin as an entry does
	// snapshots fail: true
}
