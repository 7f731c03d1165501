package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	data   = structs.VolumeRequest{ID: "data"}
	first  = structs.Allocation{ID: "db-1", Node: "n1", Status: structs.AllocationRunning}
	second = structs.Allocation{ID: "db-2", Node: "n2", Status: structs.AllocationPending}
)

// cluster holds three servers in one process. Real nodes would reach the leader by RPC.
type cluster struct {
	dir     string
	log     *log.Logger
	storage *storage
	servers []*server
	leader  *server

	backup *state.Snapshot // taken while the first task runs
	path   string          // where the second task has the volume
}

func (c *cluster) start(ctx context.Context) error {
	var members raft.Configuration
	var transports []*raft.InmemTransport
	for _, id := range []string{"s1", "s2", "s3"} {
		address, transport := raft.NewInmemTransport(raft.ServerAddress(id))
		for _, other := range transports {
			transport.Connect(other.LocalAddr(), other)
			other.Connect(address, transport)
		}
		s, err := newServer(filepath.Join(c.dir, id), transport, c.storage)
		if err != nil {
			return err
		}
		c.servers, transports = append(c.servers, s), append(transports, transport)
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(id), Address: address})
	}
	c.leader = c.servers[0] // Only it knows the members, so only it can be elected.
	if err := c.leader.raft.BootstrapCluster(members).Error(); err != nil {
		return err
	}
	_, err := c.leader.guest.WaitLeading(ctx)
	return err
}

// switchOver tells volclaim of a task whose volume was mounted by hand. That takes one entry, and no storage call.
func (c *cluster) switchOver(ctx context.Context) error {
	c.storage.mounts.Store("/mnt/db", first.Node)
	commands := []structs.Command{
		structs.SetPolicy{SettleTime: 2 * time.Second}, // This storage answers at once.
		structs.UpsertPlugin{ID: "nfs"},
		structs.Register{ID: data.ID, Plugin: "nfs", ExternalID: "export-7"},
	}
	for _, node := range []string{"n1", "n2"} {
		commands = append(commands, structs.UpsertNode{ID: node}, structs.UpsertNodePlugin{Plugin: "nfs", Node: node, ExternalNodeID: node, Healthy: true})
	}
	commands = append(commands, structs.UpsertAllocation(first), structs.Adopt{Allocation: first.ID, Volume: data, TargetPath: "/mnt/db"})
	err := c.leader.commit(ctx, first, commands...)
	if err != nil {
		return err
	}
	c.log.Print("adopted the mount of db-1 on n1, and took a backup")
	c.backup, err = c.leader.guest.Read(ctx, volclaim.ReadOptions{})
	return err
}

// move gives the volume to a task on another node, with a new leader half way.
func (c *cluster) move(ctx context.Context) error {
	plan := structs.Plan{Place: []structs.Placement{{Allocation: second, Volumes: []structs.VolumeRequest{data}}}}
	err := c.leader.commit(ctx, second, plan)
	if _, stored := c.leader.host.table.Load().Tasks[second.ID]; stored || !errors.Is(err, structs.ReasonInUse) {
		return errors.Join(errors.New("a second writer was not refused together with its task"), err)
	}
	c.log.Printf("refused a second writer: %v", err)

	plan.Stop = []string{first.ID}
	if err := errors.Join(c.leader.commit(ctx, second, plan), c.leader.raft.LeadershipTransferToServer("s2", "s2").Error()); err != nil {
		return err
	}
	c.leader = c.servers[1]
	if _, err := c.leader.guest.WaitLeading(ctx); err != nil {
		return err
	}
	// To report that the old task has ended is all it takes: the watcher moves the volume.
	ended := first
	ended.Stop, ended.Status = true, structs.AllocationComplete
	if err := c.leader.commit(ctx, ended, structs.UpsertAllocation(ended)); err != nil {
		return err
	}
	mounts, err := c.leader.guest.WaitMounted(ctx, volclaim.MountQuery{Allocation: second.ID})
	if err != nil {
		return err
	}
	c.path = mounts[0].Path
	c.log.Printf("s2 leads, db-1 has ended, and db-2 has the volume on n2 at %s", c.path)
	return nil
}

func (c *cluster) restore(ctx context.Context) error {
	c.log.Print("restoring the backup, in which db-1 has the volume")
	return c.leader.restore(ctx, c.backup, structs.Decision{By: "example", Why: "to show a restore"})
}

// catchUp tells the restored records what runs by now. Only then can the maintenance end.
func (c *cluster) catchUp(ctx context.Context) error {
	guest, tasks := c.leader.guest, c.leader.host.table.Load()
	sync := structs.Sync{AsOf: tasks.Index, Nodes: []structs.Node{{ID: "n1"}, {ID: "n2"}}, Allocations: slices.Collect(maps.Values(tasks.Tasks))}
	moved := structs.ForceRelease{Volume: data.Key(first), Node: "n1", Detached: true, Decision: structs.Decision{By: "example", Why: "it has left n1"}}
	if _, err := guest.Apply(ctx, sync, moved); err != nil {
		return err
	}
	if err := guest.WaitFree(ctx, volclaim.FreeQuery{Volume: moved.Volume}); err != nil {
		return err
	}
	snap, err := guest.Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return err
	}
	// Each node then reports the mounts that the records still lack, which is none.
	_, err = guest.Apply(ctx, structs.Adopt{Allocation: second.ID, Volume: data, TargetPath: c.path},
		structs.ReportMounts{Node: "n1", AsOf: snap.Index()}, structs.ReportMounts{Node: "n2", AsOf: snap.Index()},
		structs.EndMaintenance{Decision: structs.Decision{By: "example", Why: "the records are true again"}})
	if err == nil {
		snap, err = guest.Read(ctx, volclaim.ReadOptions{})
	}
	if node, _ := c.storage.mounts.Load(c.path); err != nil || node != second.Node {
		return errors.Join(errors.New("db-2 has lost its mount"), err)
	}
	c.log.Printf("ok: db-2 is adopted and still mounted, and the state has digest %.12s", fsm.Digest(snap))
	return nil
}
