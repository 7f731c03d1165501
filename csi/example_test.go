package csi_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

// startPlugin stands in for a real plugin. Its volume "vol-0" is free, and
// "vol-1" is attached to the machine "i-0b".
func startPlugin() (socket string, stop func()) {
	backend, err := csitest.New(csitest.Everything())
	check(err)
	backend.Create("vol-0", nil)
	backend.Create("vol-1", nil, "i-0b")
	instance, err := backend.Serve(csitest.Role{Machine: "i-0a", Controller: true})
	check(err)
	return instance.Socket(), func() { check(backend.Close()) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// From a socket path to a mounted volume, with server and plugin on one machine.
func Example() {
	socket, stop := startPlugin()
	defer stop()
	ctx := context.Background()
	dir := filepath.Dir(socket)

	plugin, err := csi.Dial(ctx, csi.Config{Endpoint: socket, Node: "n1", Controller: "n1", MountRoot: dir + "/volumes"})
	check(err)
	server, err := volclaim.Open(volclaim.ServerConfig{
		Dir:    dir + "/raft",
		Config: volclaim.Config{ControllerDriver: plugin, NodeDriver: plugin},
	})
	check(err)
	defer func() { check(server.Close()) }()

	_, err = server.Apply(ctx, structs.UpsertNode{ID: "n1"})
	check(err)
	_, err = server.Apply(ctx, csi.Commands(plugin.Info())...)
	check(err)

	_, err = server.Apply(ctx,
		structs.Register{ID: "db", Plugin: plugin.Info().Plugin.ID, ExternalID: "vol-0"},
		structs.Plan{Place: []structs.Placement{{
			Allocation: structs.Allocation{ID: "db-1", Node: "n1"},
			Volumes:    []structs.VolumeRequest{{ID: "db"}},
		}}})
	check(err)
	mounts, err := server.WaitMounted(ctx, volclaim.MountQuery{Allocation: "db-1"})
	check(err)
	check(os.WriteFile(filepath.Join(mounts[0].Path, "hello"), []byte("world"), 0o600))
	fmt.Println("wrote to", mounts[0].Claim.Volume)
	// Output: wrote to default/db
}

func ExampleClient_Watch() {
	socket, stop := startPlugin()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	plugin, err := csi.Dial(ctx, csi.Config{Endpoint: socket, Plugin: "disks", Node: "n1", Controller: "n1"})
	check(err)
	plugin.Watch(ctx, func(_ context.Context, commands []structs.Command) error {
		for _, command := range commands { // a host applies them, all together
			fmt.Println(command)
		}
		if plugin.Info().Problem == "" {
			stop()
		} else {
			cancel()
		}
		return nil
	})
	// Output:
	// plugin "disks", attaches, stages
	// plugin "disks" on "n1" is healthy
	// controller "n1" of plugin "disks" is healthy
	// plugin "disks" on "n1" is unhealthy
	// controller "n1" of plugin "disks" is unhealthy
}

// Where controller and node run apart, it takes both to describe the plugin.
func ExampleCommands() {
	socket, stop := startPlugin()
	defer stop()
	ctx := context.Background()

	controller, err := csi.Dial(ctx, csi.Config{Endpoint: socket, Plugin: "disks", Controller: "c1"})
	check(err)
	node, err := csi.Dial(ctx, csi.Config{Endpoint: socket, Plugin: "disks", Node: "n1"})
	check(err)

	fmt.Println(csi.Commands(node.Info()))
	fmt.Println(csi.Commands(node.Info(), controller.Info())[0])
	// Output:
	// [plugin "disks" on "n1" is healthy]
	// plugin "disks", attaches, stages
}

func ExampleRouter() {
	socket, stop := startPlugin()
	defer stop()
	ctx := context.Background()

	var router csi.Router
	plugin, err := csi.Dial(ctx, csi.Config{Endpoint: socket, Plugin: "disks", Controller: "c1"})
	check(err)
	router.Add(plugin)

	// The watcher makes calls such as this one.
	err = router.Detach(ctx, structs.ControllerRequest{
		Attachment: structs.Attachment{Plugin: "disks", ExternalID: "vol-2", ExternalNodeID: "i-0a"},
		Controller: "c1",
	})
	fmt.Println(status.Code(err), errors.Is(err, structs.ErrNoEffect))
	// Output: NotFound true
}
