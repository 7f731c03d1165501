package volclaim_test

import (
	"bytes"
	"context"
	"fmt"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

// After a restore, storage is left alone until the records have been brought up to date.
func ExampleServer_RestoreInMaintenance() {
	ctx := context.Background()
	server, stop := exampleServer(ctx)
	defer stop()
	backup := new(bytes.Buffer)
	check(server.Backup(ctx, backup))

	decision := structs.Decision{By: "alice", Why: "the volumes were deregistered by mistake"}
	err := server.RestoreInMaintenance(ctx, backup, decision)
	check(err)
	snap, err := server.Read(ctx, volclaim.ReadOptions{})
	check(err)
	maintenance, _ := snap.Maintenance()
	fmt.Println("in maintenance, by", maintenance.By)

	// Volclaim's agents report by themselves. These nodes have no mount that the backup lacks.
	for _, node := range maintenance.AwaitedNodes {
		_, err = server.Apply(ctx, structs.ReportMounts{Node: node, AsOf: snap.Index()})
		check(err)
	}
	_, err = server.Apply(ctx, structs.EndMaintenance{Decision: structs.Decision{By: "alice", Why: "the records are up to date"}})
	check(err)
	// Output: in maintenance, by alice
}
