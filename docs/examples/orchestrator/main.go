//go:build linux

// Command orchestrator keeps replicas of a program running, each on a volume of its own. See docs/embedding.md.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/certs"
	"github.com/volclaim/volclaim/runner"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/service"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	dir     = flag.String("dir", "data", "this process's directory")
	ca      = flag.String("ca", "ca.pem", "the authority's certificate")
	cert    = flag.String("cert", "", "this process's certificate and key")
	peers   = flag.String("peers", "", "a worker's servers, or those that a server joins, with spaces between")
	node    = flag.String("node", "", "be the worker with this ID, and not a server")
	links   = flag.String("plugin-without-mounts", "", "worker: a plugin that makes links")
	listen  = flag.String("listen", "127.0.0.1:7461", "server: the address for other servers")
	agents  = flag.String("agents", "127.0.0.1:7462", "server: the address for workers")
	web     = flag.String("http", "127.0.0.1:7460", "server: the address for operators, who need $VOLCLAIM_TOKEN")
	jobFile = flag.String("job", "job.json", "server: what to run; a change is rolled out")
)

type job struct {
	Replicas int
	Plugin   string
	Owner    *structs.Owner
	Args     json.RawMessage // the program and its arguments, which are each allocation's spec
}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	secure, err := certs.Load(certs.Files{CA: *ca, Cert: *cert})
	if err != nil {
		return err
	}
	if *node != "" {
		return work(ctx, agent.Config{Node: *node, Servers: strings.Fields(*peers), TLS: secure, Dir: *dir, PluginsWithoutMounts: strings.Fields(*links)})
	}
	cfg := service.Config{Admin: admin.Config{Token: os.Getenv("VOLCLAIM_TOKEN")}, Lead: schedule}
	cfg.Server = volclaim.ServerConfig{Dir: *dir, TLS: secure, Listen: *listen, Join: strings.Fields(*peers), Bootstrap: *peers == ""}
	if cfg.Agents, err = net.Listen("tcp", *agents); err != nil {
		return err
	}
	if cfg.HTTP, err = net.Listen("tcp", *web); err != nil {
		return err
	}
	return service.Run(ctx, cfg)
}

func work(ctx context.Context, cfg agent.Config) error {
	r, err := runner.Open(runner.Config{Dir: cfg.Dir + "-tasks"})
	if err != nil {
		return err
	}
	cfg.Stop = r.Stop
	a, err := agent.Start(cfg)
	if err != nil {
		return err
	}
	return errors.Join(r.Follow(ctx, a, func(_ structs.Allocation, spec []byte) (runner.Task, error) {
		task := runner.Task{Output: os.Stderr}
		err := json.Unmarshal(spec, &task.Args)
		return task, err
	}), a.Close())
}

// schedule takes a step toward the job four times a second. After an error, the service calls it again.
func schedule(ctx context.Context, server *volclaim.Server) (err error) {
	for ; err == nil; time.Sleep(250 * time.Millisecond) {
		var j job
		text, fileErr := os.ReadFile(*jobFile)
		snap, readErr := server.Read(ctx, volclaim.ReadOptions{})
		if err = errors.Join(fileErr, readErr, json.Unmarshal(text, &j)); err == nil {
			_, err = server.Apply(ctx, append(j.step(snap), structs.UpsertClass{Name: "app", Plugin: j.Plugin, Bytes: 1 << 30})...)
		}
	}
	return err
}

// step clears one allocation away, or places one. A replica that runs is replaced only while all the others do.
func (j job) step(snap *state.Snapshot) []structs.Command {
	all, _ := snap.Allocations(state.AllocationQuery{Job: "app"})
	settled := len(all.Items) == j.Replicas && !slices.ContainsFunc(all.Items, func(a structs.AllocationView) bool { return a.Stop || a.Status != structs.AllocationRunning })
	placed := map[int]bool{}
	for _, a := range all.Items {
		n, _ := snap.Node(a.Node)
		outdated := n.Draining || !bytes.Equal(snap.AllocationSpec(a.ID), j.Args)
		if a.Status.Ended() || n.Status == structs.NodeFenced || n.ID == "" {
			return []structs.Command{structs.DeleteAllocation{ID: a.ID}}
		} else if !a.Stop && (a.Index >= j.Replicas || outdated && (settled || a.Status == structs.AllocationPending)) {
			return []structs.Command{structs.Plan{Stop: []string{a.ID}}}
		}
		placed[a.Index] = true
	}
	for i := range j.Replicas {
		next := structs.Placement{Spec: j.Args, Volumes: []structs.VolumeRequest{{ID: "data", PerAllocation: true, Class: "app", Owner: j.Owner}}}
		next.Allocation = structs.Allocation{ID: fmt.Sprintf("app-%d-%d", i, snap.Index()), Job: "app", Index: i}
		if verdicts, _ := scheduler.NewPlanner(snap).Rank(next); !placed[i] && len(verdicts) > 0 && verdicts[0].Fit != scheduler.Infeasible {
			next.Allocation.Node = verdicts[0].Node
			label := structs.SetLabels{Volume: next.Volumes[0].Key(next.Allocation), Set: structs.Labels{"job": "app"}}
			return []structs.Command{structs.Plan{Place: []structs.Placement{next}}, label}
		}
	}
	return nil
}
