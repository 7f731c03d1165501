package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

// Replica i starts on nodes[i].
var nodes = []string{"n1", "n2", "n3"}

func disk(replica int) string     { return fmt.Sprintf("disk-%d", replica) }
func oldMount(replica int) string { return fmt.Sprintf("/mnt/db-%d", replica) }

func volume(replica int) structs.VolumeKey {
	return data.Key(structs.Allocation{Index: replica})
}

// beginWithoutVolclaim runs version 1 of the job, on disks that were mounted by hand.
func (c *cluster) beginWithoutVolclaim(ctx context.Context) error {
	for _, id := range serverIDs {
		if _, err := c.start(id); err != nil {
			return err
		}
	}
	e := entry{Version: 1, Nodes: nodes}
	for i, node := range nodes {
		t := newTask(i, 1)
		t.Node, t.Status = node, structs.AllocationRunning
		e.Tasks = append(e.Tasks, t)
		c.storage.mountByHand(disk(i), node, oldMount(i))
		c.storage.startWriting(t.ID, node, oldMount(i))
	}
	c.log.Print("three replicas run version 1, and volclaim knows nothing of them")
	return c.write(ctx, e)
}

// switchOver tells volclaim all that exists, in one entry and with no storage call.
func (c *cluster) switchOver(ctx context.Context) error {
	err := c.onLeader(ctx, func(ctx context.Context, s *server) error {
		if err := s.barrier(ctx); err != nil {
			return err
		}
		t, _ := s.host.read()
		commands := []structs.Command{
			structs.RaiseFormat{Level: structs.FormatLevel}, // all servers are of this build
			t.sync(),
			structs.SetPolicy{SettleTime: 2 * time.Second}, // this storage answers at once
			structs.UpsertPlugin{ID: "disks", Attach: true},
			structs.UpsertController{Plugin: "disks", ID: "c1", Healthy: true},
		}
		for _, node := range t.Nodes {
			commands = append(commands, structs.UpsertNodePlugin{Plugin: "disks", Node: node, ExternalNodeID: node, Healthy: true})
		}
		for i := range nodes {
			commands = append(commands,
				structs.Register{ID: volume(i).ID, Plugin: "disks", ExternalID: disk(i)},
				structs.Adopt{Allocation: newTask(i, 1).ID, Volume: data, TargetPath: oldMount(i)})
		}
		_, err := s.guest.Apply(ctx, commands...)
		return err
	})
	if err != nil {
		return fmt.Errorf("switching over: %w", err)
	}
	c.log.Print("synced the nodes and tasks, and adopted their mounts")
	for _, node := range nodes {
		c.agents.Go(func() { agent{node, c}.run(ctx) })
	}
	return nil
}

// sync lists all nodes and tasks, as of the last entry that changed them.
func (t tables) sync() structs.Sync {
	sync := structs.Sync{AsOf: t.Index}
	for _, id := range t.Nodes {
		sync.Nodes = append(sync.Nodes, structs.Node{ID: id})
	}
	for _, task := range t.Tasks {
		sync.Allocations = append(sync.Allocations, task.allocation())
	}
	return sync
}

// refuseSecondWriter shows that a refused claim takes the host's plan with it.
func (c *cluster) refuseSecondWriter(ctx context.Context) error {
	intruder := task{ID: "intruder", Node: "n2", Status: structs.AllocationPending}
	err := c.onLeader(ctx, func(ctx context.Context, s *server) error {
		return s.commit(ctx, entry{Tasks: []task{intruder}}, structs.Plan{Place: []structs.Placement{
			{Allocation: intruder.allocation(), Volumes: []structs.VolumeRequest{data}},
		}})
	})
	if !errors.Is(err, structs.ReasonInUse) {
		return errors.Join(errors.New("a second writer was not refused as in use"), err)
	}
	c.log.Printf("refused a second writer: %v", err)
	return nil // checkOutcome finds no such task
}

// beginUpdate asks for version 2. Draining n1 moves a disk, and pausing the
// second volume holds the update half way.
func (c *cluster) beginUpdate(ctx context.Context) error {
	if err := c.apply(ctx, structs.DrainNode{ID: "n1", Draining: true}, structs.Pause(volume(1))); err != nil {
		return err
	}
	c.log.Printf("rolling out version 2, with n1 draining and %s paused", volume(1))
	return c.write(ctx, entry{Version: 2})
}

// failOver stops the leader, and brings it back once only a snapshot can catch it up.
func (c *cluster) failOver(ctx context.Context) error {
	old, err := c.awaitBlocked(ctx, nil)
	if err != nil {
		return err
	}
	c.log.Printf("stopping %s", old.id)
	if err := c.stop(old); err != nil {
		return err
	}
	if _, err := c.awaitBlocked(ctx, old); err != nil {
		return err
	}
	// The snapshots must cover an entry that the stopped server lacks.
	if err := errors.Join(c.write(ctx, entry{}), c.awaitAgreement(ctx)); err != nil {
		return err
	}
	for _, s := range c.running() {
		if err := await(ctx, s.raft.Snapshot()); err != nil {
			return fmt.Errorf("taking a snapshot on %s: %w", s.id, err)
		}
	}
	back, err := c.start(old.id)
	if err == nil {
		err = c.awaitAgreement(ctx)
	}
	if err != nil {
		return err
	}
	if !back.host.restored() {
		return fmt.Errorf("%s caught up without a snapshot", back.id)
	}
	c.log.Printf("%s is back, restored from the new leader's snapshot", back.id)
	return nil
}

// awaitBlocked returns the next server whose scheduler waits for the paused volume.
func (c *cluster) awaitBlocked(ctx context.Context, last *server) (s *server, err error) {
	err = eventually(ctx, func() error {
		s = c.blocked.Load()
		if s == last {
			return errors.New("no scheduler has come to the paused volume")
		}
		return nil
	})
	return s, err
}

// finishUpdate resumes the volume. Nobody tells the scheduler: its channel fires.
func (c *cluster) finishUpdate(ctx context.Context) error {
	c.log.Printf("resuming %s", volume(1))
	if err := c.apply(ctx, structs.Resume(volume(1))); err != nil {
		return err
	}
	return c.onLeader(ctx, func(_ context.Context, s *server) error {
		t, _ := s.host.read()
		for i := range nodes {
			if next := newTask(i, 2); t.Tasks[next.ID].Status != structs.AllocationRunning {
				return fmt.Errorf("%s does not run", next.ID)
			}
		}
		return nil
	})
}

func (c *cluster) checkOutcome(ctx context.Context) error {
	if err := c.awaitAgreement(ctx); err != nil {
		return err
	}
	s := c.running()[0]
	snap, err := s.guest.Read(ctx, volclaim.ReadOptions{Local: true})
	if err != nil {
		return err
	}
	t, _ := s.host.read()
	for _, task := range t.Tasks {
		if mirror, _ := snap.Allocation(task.ID); mirror.Node != task.Node || mirror.Status != task.Status {
			return fmt.Errorf("task %+v is mirrored as %+v", task, mirror)
		}
	}
	disks := map[string]string{}
	for i := range nodes {
		id := newTask(i, 2).ID
		disks[id] = disk(i)
		view, _ := snap.Volume(volume(i))
		if claims := view.Claims(); len(claims) != 1 || claims[0].Allocation != id || claims[0].Node == "n1" {
			return fmt.Errorf("want one claim, of %s and not on n1: %v", id, view)
		}
	}
	if err := c.storage.check(disks); err != nil {
		return err
	}
	c.log.Printf("ok: version 2 runs, no disk was shared, and all servers have digest %.12s", fsm.Digest(snap))
	return nil
}

// awaitAgreement waits until the running servers have the same tables and claims.
func (c *cluster) awaitAgreement(ctx context.Context) error {
	return eventually(ctx, func() error {
		var first tables
		var digest string
		for i, s := range c.running() {
			snap, err := s.guest.Read(ctx, volclaim.ReadOptions{Local: true})
			if err != nil {
				return err
			}
			t, _ := s.host.read()
			if i == 0 {
				first, digest = t, fsm.Digest(snap)
			} else if !reflect.DeepEqual(t, first) || fsm.Digest(snap) != digest {
				return fmt.Errorf("%s differs from another server", s.id)
			}
		}
		return nil
	})
}
