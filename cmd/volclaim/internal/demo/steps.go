package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	volume = structs.VolumeKey{ID: "db"}
	disk   = storagesim.Disk{Plugin: "disks", ExternalID: "disk-7"}
)

func placement(allocation, node string) structs.Placement {
	return structs.Placement{
		Allocation: structs.Allocation{ID: allocation, Job: "postgres", Node: node},
		Volumes:    []structs.VolumeRequest{{ID: volume.ID}},
	}
}

func (i *incident) form(ctx context.Context) error {
	for _, id := range []string{"s1", "s2", "s3"} {
		s, err := i.cluster.start(ctx, id, nil)
		if err != nil {
			return err
		}
		i.say(id, "is a raft voter at %s, with its log on disk", s.Self().Address)
	}
	commands := []structs.Command{
		structs.SetPolicy{SettleTime: 3 * time.Second}, // this storage answers at once
		structs.UpsertPlugin{ID: disk.Plugin, Attach: true, Stage: true},
		structs.UpsertController{Plugin: disk.Plugin, ID: "c1", Healthy: true},
		structs.Register{ID: volume.ID, Plugin: disk.Plugin, ExternalID: disk.ExternalID},
	}
	for _, node := range []string{"n1", "n2"} {
		i.storage.NodeReady(node, node)
		commands = append(commands, structs.UpsertNode{ID: node},
			structs.UpsertNodePlugin{Plugin: disk.Plugin, Node: node, ExternalNodeID: node, Healthy: true})
	}
	i.say("host", "(the orchestrator that embeds volclaim) registers the nodes n1 and n2, "+
		"and the volume %s, which takes one writer at a time", volume)
	return i.cluster.apply(ctx, commands...)
}

func (i *incident) claim(ctx context.Context) error {
	i.say("host", "places the allocation db-1 on n1, with a claim on the volume")
	i.storage.StartAllocation("db-1", "n1")
	if err := i.cluster.apply(ctx, structs.Plan{Place: []structs.Placement{placement("db-1", "n1")}}); err != nil {
		return err
	}
	return i.startWriting(ctx, "db-1", "n1")
}

// startWriting is what a node's agent does.
func (i *incident) startWriting(ctx context.Context, allocation, node string) error {
	mounts, err := i.cluster.entrance().WaitMounted(ctx, volclaim.MountQuery{Allocation: allocation})
	if err != nil {
		return err
	}
	if len(mounts) != 1 || !slices.Contains(i.storage.Mounts(disk), mounts[0].Path) {
		return fmt.Errorf("%s was given the mounts %v, and storage has %q", allocation, mounts, i.storage.Mounts(disk))
	}
	i.say(node, "%s is writing to %s", allocation, mounts[0].Path)
	return i.wantDiskOn(node)
}

func (i *incident) wantDiskOn(node string) error {
	if attached := i.storage.Attached(disk); !slices.Equal(attached, []string{node}) {
		return fmt.Errorf("the disk is attached to %q, and should be to %s alone", attached, node)
	}
	return nil
}

func (i *incident) loseNode(ctx context.Context) error {
	i.storage.NodeDown("n1")
	i.say("n1", "goes silent. Nobody can tell whether it is off, or cut off and still writing")
	i.storage.LoseAllocation("db-1")
	lost := structs.UpsertAllocation(placement("db-1", "n1").Allocation)
	lost.Status = structs.AllocationLost
	i.say("host", "marks n1 as down and db-1 as lost")
	return i.cluster.apply(ctx, structs.UpsertNode{ID: "n1", Down: true}, lost)
}

func (i *incident) collect(ctx context.Context) error {
	i.say("host", "garbage-collects db-1. It never releases the claim, and does not have to")
	if err := i.cluster.apply(ctx, structs.DeleteAllocation{ID: "db-1"}); err != nil {
		return err
	}
	_, view, err := i.read(ctx)
	if err != nil {
		return err
	}
	if len(view.Claims()) != 1 || len(view.PastClaims) != 1 {
		return fmt.Errorf("want one claim, a past one: %v", view)
	}
	past := view.PastClaims[0]
	i.say("volclaim", "keeps the claim of %s as a past claim, with all that undoing it on %s needs", past.Allocation, past.Node)
	return i.wantDiskOn("n1")
}

func (i *incident) read(ctx context.Context) (*state.Snapshot, structs.VolumeView, error) {
	snap, err := i.cluster.entrance().Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return nil, structs.VolumeView{}, err
	}
	view, _ := snap.Volume(volume)
	return snap, view, nil
}

func (i *incident) killLeader(ctx context.Context) error {
	old, err := i.cluster.leader(ctx)
	if err != nil {
		return err
	}
	i.say(old.Self().ID, "leads, and is stopped with no word to the others")
	if err := i.cluster.kill(old); err != nil {
		return err
	}
	next, err := i.cluster.leader(ctx)
	if err != nil {
		return err
	}
	i.say(next.Self().ID, "is elected, and finds the unfinished release in the replicated state")
	return nil
}

func (i *incident) replace(ctx context.Context) error {
	snap, _, err := i.read(ctx)
	if err != nil {
		return err
	}
	planner := scheduler.NewPlanner(snap)
	verdicts, err := planner.Rank(placement("db-2", ""))
	if err != nil {
		return err
	}
	if len(verdicts) != 2 || verdicts[0].Fit != scheduler.Waiting || verdicts[1].Fit != scheduler.Infeasible {
		return fmt.Errorf("want one node to wait on and one infeasible, not %v", verdicts)
	}
	best, dead := verdicts[0], verdicts[1]
	i.say("scheduler", "%s is %v (%s); %s is feasible, but a claim there has to wait", dead.Node, dead.Fit, dead.Refusal().Reason, best.Node)
	i.say("host", "places the replacement db-2 on %s", best.Node)
	i.storage.StartAllocation("db-2", best.Node)
	if err := planner.Place(placement("db-2", best.Node)); err != nil {
		return err
	}
	if err := i.cluster.apply(ctx, planner.Plan()); err != nil {
		return err
	}
	return i.waitInVain(ctx)
}

// waitInVain gives the watcher a second in which to do the wrong thing.
func (i *incident) waitInVain(ctx context.Context) error {
	_, view, err := i.read(ctx)
	if err != nil {
		return err
	}
	second, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err = i.cluster.entrance().WaitMounted(second, volclaim.MountQuery{
		Allocation: "db-2", ReadOptions: volclaim.ReadOptions{Local: true},
	})
	waiting, ok := errors.AsType[*structs.NotMountedError](err)
	if !ok || waiting.Claim == nil || waiting.Claim.Blocker == nil || waiting.Claim.Blocker.Root().Obstacle != structs.ObstacleNodeDown {
		return errors.Join(errors.New("db-2 does not wait for the down node"), err)
	}
	i.say(waiting.Claim.Node, "has waited a second for the volume, and asks why")
	i.say("volclaim", "%v", view)
	return i.wantDiskOn("n1")
}

func (i *incident) fence(ctx context.Context) error {
	i.storage.NodeFenced("n1")
	i.say("operator", "powers n1 off, and says so to volclaim: one call, and the rest follows")
	if err := i.cluster.apply(ctx, structs.FenceNode{ID: "n1", Decision: structs.Decision{By: "operator", Why: "powered off"}}); err != nil {
		return err
	}
	if err := i.startWriting(ctx, "db-2", "n2"); err != nil {
		return err
	}
	_, view, err := i.read(ctx)
	if err != nil {
		return err
	}
	if len(view.Claims()) != 1 || len(view.Leftovers) != 1 {
		return fmt.Errorf("want one claim and one leftover: %v", view)
	}
	i.say("volclaim", "has released the past claim. It remembers the mounts that %s never undid, "+
		"and will clean them up if that machine returns", view.Leftovers[0].Node)
	return nil
}

func (i *incident) compare(ctx context.Context) error {
	back, err := i.cluster.restart(ctx)
	if err != nil {
		return err
	}
	i.say(back.Self().ID, "restarts from its directory, and catches up")
	snaps, err := i.cluster.readAtOneIndex(ctx)
	if err != nil {
		return err
	}
	digests := make([]string, len(snaps))
	for n, snap := range snaps {
		digests[n] = fsm.Digest(snap)
		i.say(i.cluster.servers[n].Self().ID, "digest %s", digests[n])
	}
	if len(slices.Compact(digests)) != 1 {
		return errors.New("the digests differ")
	}
	if err := i.storage.Err(); err != nil {
		return err
	}
	i.say("ok", "the three digests match at index %d, and storage never saw two writers", snaps[0].Index())
	return nil
}
