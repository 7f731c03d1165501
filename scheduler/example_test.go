package scheduler_test

import (
	"fmt"
	"log"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

func ExamplePlanner_Rank() {
	// A host gets its snapshot from Engine.Read.
	empty, _ := fsm.New().Store().Snapshot()
	snap, err := empty.Try(
		structs.UpsertPlugin{ID: "nfs"},
		structs.UpsertNode{ID: "n1"},
		structs.UpsertNode{ID: "n2"},
		structs.UpsertNodePlugin{Plugin: "nfs", Node: "n2", ExternalNodeID: "i-2", Healthy: true},
		structs.Register{ID: "db", Plugin: "nfs", ExternalID: "export-7"},
	)
	if err != nil {
		log.Fatal(err)
	}

	verdicts, err := scheduler.NewPlanner(snap).Rank(structs.Placement{Volumes: []structs.VolumeRequest{{ID: "db"}}})
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range verdicts {
		fmt.Println(v)
	}
	// Output:
	// ready on node "n2"
	// infeasible on node "n1" (plugin-missing): volume "default/db" cannot be used on node "n1": plugin "nfs" does not run there
}
