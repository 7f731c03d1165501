package volclaim_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

// printingDriver stands in for storage, such as a client of package csi.
type printingDriver struct{}

func (printingDriver) say(call string, r structs.NodeRequest) error {
	fmt.Println(call, r.Volume, "on", r.Node)
	return nil
}

func (d printingDriver) Stage(_ context.Context, r structs.NodeRequest) error {
	return d.say("stage", r)
}
func (d printingDriver) Mount(_ context.Context, r structs.NodeRequest) error {
	return d.say("mount", r)
}
func (d printingDriver) Unmount(_ context.Context, r structs.NodeRequest) error {
	return d.say("unmount", r)
}
func (d printingDriver) Unstage(_ context.Context, r structs.NodeRequest) error {
	return d.say("unstage", r)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The whole life of a claim, on a cluster of one.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "volclaim")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	server, err := volclaim.Open(volclaim.ServerConfig{Dir: dir, Config: volclaim.Config{NodeDriver: printingDriver{}}})
	check(err)
	defer func() { check(server.Close()) }()

	_, err = server.Apply(ctx,
		structs.UpsertPlugin{ID: "nfs", Stage: true},
		structs.UpsertNode{ID: "n1"},
		structs.UpsertNodePlugin{Plugin: "nfs", Node: "n1", ExternalNodeID: "n1", Healthy: true},
		structs.Register{ID: "db", Plugin: "nfs", ExternalID: "export-7"},
		structs.Plan{Place: []structs.Placement{{
			Allocation: structs.Allocation{ID: "db-1", Node: "n1"},
			Volumes:    []structs.VolumeRequest{{ID: "db"}},
		}}},
	)
	check(err)
	mounts, err := server.WaitMounted(ctx, volclaim.MountQuery{Allocation: "db-1"})
	check(err)
	fmt.Println("mounts:", len(mounts))

	// Deleting the allocation is all it takes.
	_, err = server.Apply(ctx, structs.DeleteAllocation{ID: "db-1"})
	check(err)
	check(server.WaitFree(ctx, volclaim.FreeQuery{Volume: structs.VolumeKey{ID: "db"}}))
	fmt.Println("free")
	// Output:
	// stage default/db on n1
	// mount default/db on n1
	// mounts: 1
	// unmount default/db on n1
	// unstage default/db on n1
	// free
}
