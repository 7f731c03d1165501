package volclaimtest_test

import (
	"fmt"
	"log"
	"time"

	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

// exampleT stands in for the *testing.T that a test would pass.
type exampleT struct{}

func (exampleT) Helper()                           {}
func (exampleT) Cleanup(func())                    {}
func (exampleT) Failed() bool                      { return false }
func (exampleT) Logf(string, ...any)               {}
func (exampleT) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

// A node dies with a database on it. Its volume stays put until it is fenced.
func Example() {
	c := volclaimtest.New(exampleT{}, volclaimtest.Config{})
	c.AddPlugin(structs.Plugin{ID: "ebs", Attach: true, Stage: true})
	c.AddNode(volclaimtest.Node{ID: "n1"})
	c.AddNode(volclaimtest.Node{ID: "n2"})
	c.AddVolume(structs.Volume{ID: "db"})
	c.Place("a1", "n1", "db")
	c.Run()
	c.ExpectInfeasible(volclaimtest.Placement("a2", "n2", "db"), structs.ReasonInUse)

	c.NodeDown("n1")
	c.LoseAllocation("a1")
	c.ExpectFit(volclaimtest.Placement("a2", "n2", "db"), scheduler.Waiting)
	c.Place("a2", "n2", "db")
	c.Wait(96 * time.Hour)
	view, _ := c.Snapshot().Volume(structs.VolumeKey{ID: "db"})
	fmt.Println(view.PastClaims[0].Blocker.Message)

	c.FenceNode("n1")
	c.Run()
	c.ExpectClaim("a2", "db", structs.ClaimMounted)
	c.ExpectAttached("db", "n2")
	// Output:
	// Node "n1" has been down for 96h0m0s, and allocation "a1" may still be writing.
}

func ExampleCluster_Play() {
	c := volclaimtest.New(exampleT{}, volclaimtest.Config{})
	c.Play(`
		plugin nfs attach=no stage=no
		node n1
		volume share
		place a1 node=n1 volumes=share
		run
		expect mounts share 1`)
	fmt.Println("mount calls:", c.Calls(structs.CallMount))
	// Output:
	// mount calls: 1
}
