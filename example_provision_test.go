package volclaim_test

import (
	"context"
	"fmt"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// A volume is created, and later deleted with its data.
func ExampleEngine_Apply_createVolume() {
	ctx := context.Background()
	engine, cleanUp := exampleServer(ctx)
	defer cleanUp()
	_, err := engine.Apply(ctx, structs.UpsertPlugin{ID: "ebs", Attach: true, Stage: true, Features: structs.PluginFeatures{Create: true}})
	check(err)

	reports := structs.Volume{ID: "reports", Plugin: "ebs"}
	_, err = engine.Apply(ctx, structs.CreateVolume{Volume: reports, Bytes: 10 << 30})
	check(err)
	snap, err := engine.Wait(ctx, func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(reports.Key())
		return view.Status == structs.VolumeActive
	})
	check(err)
	view, _ := snap.Volume(reports.Key())
	fmt.Println("created, with", view.Provisioning.Bytes>>30, "GiB")

	decision := structs.Decision{By: "alice", Why: "the project has ended"}
	_, err = engine.Apply(ctx, structs.DeleteVolume{Volume: reports.Key(), Decision: decision})
	check(err)
	_, err = engine.Wait(ctx, func(snap *state.Snapshot) bool {
		_, exists := snap.Volume(reports.Key())
		return !exists
	})
	check(err)
	fmt.Println("deleted")
	// Output:
	// created, with 10 GiB
	// deleted
}
