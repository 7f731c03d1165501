package state_test

import (
	"fmt"
	"log"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

// A claim whose allocation is nil is a past claim.
func ExampleSnapshot_Volume() {
	empty, _ := fsm.New().Store().Snapshot()
	snap, err := empty.Try(
		structs.UpsertPlugin{ID: "nfs"},
		structs.UpsertNode{ID: "n1"},
		structs.Register{ID: "db", Plugin: "nfs", ExternalID: "export-7"},
		structs.UpsertAllocation{ID: "a1", Node: "n1"},
		structs.Adopt{Allocation: "a1", Volume: structs.VolumeRequest{ID: "db"}, TargetPath: "/mnt/db", ExternalNodeID: "i-1"},
		structs.DeleteAllocation{ID: "a1"},
	)
	if err != nil {
		log.Fatal(err)
	}
	view, _ := snap.Volume(structs.VolumeKey{ID: "db"})
	for _, claim := range view.PastClaims {
		fmt.Println(claim.Allocation, "is past, as", claim.Cause)
		fmt.Println(claim.Blocker.Message)
	}
	// Output:
	// a1 is past, as its allocation was deleted
	// The unmount needs plugin "nfs" on node "n1", where it is unhealthy or stopped.
}
