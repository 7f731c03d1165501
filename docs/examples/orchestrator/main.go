//go:build unix

// Command orchestrator runs real processes on a volume, and moves it from one node to
// another with its data. To fit on a page, its server and its two workers share a process.
//
// Each argument is a directory with the socket of a CSI plugin for one worker:
//
//	orchestrator -dir /tmp/work /run/n1/plugins /run/n2/plugins
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func main() {
	dir := flag.String("dir", "", "an empty directory for the server and the workers")
	linking := flag.String("plugin-without-mounts", "", "the name of a plugin that makes links, not mounts")
	flag.Parse()
	if *dir == "" || flag.NArg() != 2 {
		log.Fatal("usage: orchestrator -dir DIR PLUGINS1 PLUGINS2")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	err := run(ctx, *dir, flag.Args(), []string{*linking}, os.Stdout)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, pluginDirs, withoutMounts []string, out io.Writer) (err error) {
	// Plaintext will do on loopback. Between machines, give the hub and the agents TLS.
	h, err := hub.New(hub.Config{InsecureAllowPlaintext: true})
	if err != nil {
		return err
	}
	server, err := volclaim.Open(volclaim.ServerConfig{
		Config: volclaim.Config{ControllerDriver: h, NodeDriver: h}, Dir: filepath.Join(dir, "server"),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = h.Serve(ctx, server.Engine, listener) }() // ends with the server

	var workers []*worker
	for i, plugins := range pluginDirs {
		w := &worker{node: fmt.Sprint("n", i+1), out: out, tasks: map[string]*task{}}
		w.agent, err = agent.Start(agent.Config{
			Node: w.node, Servers: []string{listener.Addr().String()}, InsecureAllowPlaintext: true,
			Dir: filepath.Join(dir, w.node), PluginDir: plugins, PluginsWithoutMounts: withoutMounts, Stop: w.stop,
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, w.agent.Close()) }()
		workers = append(workers, w)
	}
	return moveVolume(ctx, server.Engine, workers)
}

// moveVolume creates a volume, runs a job on it on each worker in turn, and deletes it.
func moveVolume(ctx context.Context, engine *volclaim.Engine, workers []*worker) error {
	var plugin structs.PluginView
	_, err := engine.Wait(ctx, func(snap *state.Snapshot) bool {
		if plugins, _ := snap.Plugins(state.Paging{}); len(plugins.Items) > 0 {
			plugin = plugins.Items[0]
		}
		return plugin.HealthyNodes == len(workers) && plugin.HealthyControllers > 0
	})
	if err != nil {
		return fmt.Errorf("waiting for a plugin on every worker: %w", err)
	}
	volume := structs.Volume{ID: "notes", Plugin: plugin.Plugin.ID}
	if _, err := engine.Apply(ctx, structs.CreateVolume{Volume: volume, Bytes: 1 << 20}); err != nil {
		return err
	}

	for _, w := range workers {
		job := structs.Allocation{ID: "job-on-" + w.node, Node: w.node}
		plan := structs.Plan{Place: []structs.Placement{{Allocation: job, Volumes: []structs.VolumeRequest{{ID: volume.ID}}}}}
		if _, err := engine.Apply(ctx, plan); err != nil {
			return err
		}
		failure := w.run(ctx, job.ID, `echo "written on $NODE" >>notes.txt && echo "$NODE reads:" && cat notes.txt`)
		ended := structs.SetAllocationStatus{ID: job.ID, Status: structs.AllocationComplete}
		if failure != nil {
			ended.Status = structs.AllocationFailed
		}
		// This is all that it takes to free the volume. The next job's claim waits until that is done.
		if _, err := engine.Apply(ctx, ended); err != nil || failure != nil {
			return errors.Join(failure, err)
		}
	}

	deletion := structs.DeleteVolume{Volume: volume.Key(), Decision: structs.Decision{By: "example", Why: "the jobs are done"}}
	if _, err := engine.Apply(ctx, deletion); err != nil {
		return err
	}
	_, err = engine.Wait(ctx, func(snap *state.Snapshot) bool {
		_, exists := snap.Volume(volume.Key())
		return !exists
	})
	return err
}
