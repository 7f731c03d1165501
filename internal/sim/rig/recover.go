package rig

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// Recover does what the manual asks of a host after a restore, short of ending
// the maintenance. It waits for the calls of the old leader, reports what the host
// knows, releases what has moved, and adopts what runs. A mount that the records
// cannot take is a conflict for the operator, who stops its allocation and unmounts it.
//
// With atOnce, the host leaves to the store all that it can. It does not wait, and it
// reports and gives up the mounts of ready nodes that it cannot adopt.
func (r *Rig) Recover(atOnce bool) error {
	if atOnce && !r.tables().Format().ChecksRestores() {
		return &structs.Refusal{Reason: structs.ReasonFormatLevel, Message: "a recovery at once needs format level 3"}
	}
	if r.overwritten == nil {
		return ErrNoBackup
	}
	truth := tables.Of(r.overwritten)
	r.overwritten = nil
	settleTime := max(truth.LongestSettleTime(), r.tables().LongestSettleTime())
	if atOnce {
		settleTime = 0
	}

	steps := []func() error{
		func() error { return r.Wait(settleTime) },
		func() error { return r.reportAgain(truth) },
		func() error { return r.giveUpEnded(truth) },
		r.releaseMoved,
		func() error { return r.Wait(settleTime) },
		func() error { return r.registerAgain(truth) },
		func() error { return r.adoptRunning(atOnce) },
		r.accountForNodes,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			// No line of a scenario can expect this refusal, so it is not passed on as one.
			return fmt.Errorf("recovering from the restore: %s", err.Error())
		}
	}
	return nil
}

// recoverWith commits one of the recovery's commands, and shows it in the timeline.
func (r *Rig) recoverWith(commands ...structs.Command) error {
	err := r.tell(commands...)
	if err != nil {
		r.logf("%v: %v", commands, err)
	} else {
		r.logf("%v", commands)
	}
	return err
}

// reportAgain repeats what the host has said of its plugins, nodes and allocations.
func (r *Rig) reportAgain(truth *tables.Tables) error {
	commands := []structs.Command{structs.SetPolicy(truth.Policy)}
	for p := range truth.Plugins().All {
		commands = append(commands, r.recall(p.Spec.ID)...)
		commands = append(commands, structs.SetSettleTime{Plugin: p.Spec.ID, SettleTime: p.SettleTime})
		if truth.Format().WaitsForCopies() {
			commands = append(commands, structs.SetCallTimeout{Plugin: p.Spec.ID, Timeout: p.CallTimeout})
		}
	}
	if err := errors.Join(r.tell(commands...), r.Sync(nil, nil)); err != nil {
		return err
	}
	r.Storage.SetForceDetachAfter(truth.Policy.ForceDetachAfter)

	commands = nil
	for n := range r.tables().Nodes().All {
		actual := truth.Node(n.Ref.ID)
		if actual == nil { // deleted since, and kept for its attachments
			for _, machine := range r.tables().ReplacedMachines(n) {
				commands = append(commands, structs.FenceMachine{Node: n.Ref.ID, ExternalNodeID: machine})
			}
			commands = append(commands, structs.FenceNode{ID: n.Ref.ID}, structs.DeleteNode{ID: n.Ref.ID})
			continue
		}
		for _, instance := range actual.Instances {
			commands = append(append(commands, r.recall(instance.Spec.Plugin)...), structs.UpsertNodePlugin(instance.Spec))
			if instance.Removed {
				commands = append(commands, structs.DeleteNodePlugin{Plugin: instance.Spec.Plugin, Node: n.Ref.ID})
			}
		}
		for _, instance := range n.Instances {
			if actual.Instance(instance.Spec.Plugin) == nil {
				commands = append(commands, structs.DeleteNodePlugin{Plugin: instance.Spec.Plugin, Node: n.Ref.ID})
			}
		}
		commands = append(commands, r.liftFence(structs.Node{ID: n.Ref.ID, Down: !actual.Ready(), BootID: actual.BootID})...)
		if actual.Status == structs.NodeFenced && !n.Ready() {
			commands = append(commands, structs.FenceNode{ID: n.Ref.ID})
		}
	}
	if len(commands) == 0 {
		return nil
	}
	if err := r.tell(commands...); err != nil {
		return err
	}
	for n := range r.tables().Nodes().All {
		r.followInstances(n.Ref.ID)
	}
	return nil
}

// giveUpEnded gives up the claims that ended after the backup although their
// allocations live on, as one does that was forced or unpublished.
func (r *Rig) giveUpEnded(truth *tables.Tables) error {
	for _, c := range r.tables().Claims().List() {
		lives := slices.ContainsFunc(truth.ClaimsOfAllocation(c.Key.Allocation).List(), func(actual *tables.Claim) bool {
			return actual.Standing != tables.Past && actual.Site.Disk() == c.Site.Disk() && actual.Key.Volume == c.Key.Volume &&
				(!c.Started() || actual.TargetPath == c.TargetPath)
		})
		if c.Standing != tables.Past && !lives {
			if err := r.recoverWith(structs.Unpublish{Claim: c.Key}); err != nil {
				return err
			}
		}
	}
	return nil
}

// releaseMoved releases, as detached, each volume from each node that has nothing
// of it in storage, and no live claim.
func (r *Rig) releaseMoved() error {
	if r.Storage.Busy() {
		return nil // Nobody can say that a disk is detached while a call is on its way.
	}
	for _, v := range r.tables().Volumes().List() {
		claims := r.tables().ClaimsOfVolume(v.Spec.Key()).List()
		effects := r.Storage.Effects(storagesim.Disk(v.Disk()))
		var released []string
		for _, c := range claims {
			node := c.Node.ID
			stays := slices.ContainsFunc(effects, func(e storagesim.Effect) bool { return e.Node == node || e.Machine == c.Site.ExternalNodeID }) ||
				slices.ContainsFunc(claims, func(other *tables.Claim) bool { return other.Node.ID == node && other.Standing != tables.Past })
			if stays || slices.Contains(released, node) {
				continue
			}
			released = append(released, node)
			release := structs.ForceRelease{Volume: v.Spec.Key(), Node: node, Detached: true}
			r.logf("%v", release)
			if err := r.Do(release); err != nil {
				return err
			}
		}
	}
	return nil
}

// registerAgain brings back the volumes that were added or corrected after the
// backup. One whose name or disk the records have in another use is left out.
func (r *Rig) registerAgain(truth *tables.Tables) error {
	for v := range truth.Volumes().All {
		old := r.tables().Volume(v.Spec.Key())
		bytes, _ := r.Storage.Size(storagesim.Disk(v.Disk()))
		if bytes == 0 || old != nil && old.Disk() != v.Disk() && !r.gotDiskSince(truth, v.Spec.Key()) {
			continue
		}
		err := r.tell(structs.Register(*v.Spec))
		if _, refused := errors.AsType[*structs.Refusal](err); err != nil && !refused {
			return err
		}
	}
	return nil
}

// gotDiskSince reports whether the request on record for a volume has been carried out since the backup.
func (r *Rig) gotDiskSince(truth *tables.Tables, volume structs.VolumeKey) bool {
	key := tables.VolumeResource(volume)
	recorded, actual := r.tables().Resource(key), truth.Resource(key)
	return recorded != nil && actual != nil && recorded.ID == actual.ID && !recorded.Ready
}

// adoptRunning adopts each mount that is in use and has no record, and has the
// operator remove the stagings and mounts that have none after that, unless the store can.
func (r *Rig) adoptRunning(leaveToStore bool) error {
	for _, disk := range r.Storage.Disks() {
		v := r.tables().VolumeOfDisk(tables.Disk(disk))
		for _, e := range r.Storage.Effects(disk) {
			if !e.Unrecorded || e.Allocation == "" || e.Replaced || v == nil {
				continue
			}
			adoption := r.adoption(structs.VolumeRequest{Namespace: v.Spec.Namespace, ID: v.Spec.ID}, e)
			r.logf("%v", adoption)
			err := r.Do(adoption)
			if refusal, refused := errors.AsType[*structs.Refusal](err); refused {
				r.logf("the operator stops %q, as %v", e.Allocation, refusal)
			} else if err != nil {
				return err
			}
		}
		var byHand []string
		for _, e := range r.Storage.Effects(disk) {
			if e.Unrecorded && e.Call != structs.CallAttach && (!leaveToStore || !r.canReport(e)) {
				byHand = append(byHand, e.Path)
			}
		}
		r.Storage.Remove(disk, func(e storagesim.Effect) bool { return e.Unrecorded && slices.Contains(byHand, e.Path) })
	}
	return nil
}

// accountForNodes reports for every node that is awaited, and gives up the mounts that are
// open then. The operator has looked at the nodes that are not ready.
func (r *Rig) accountForNodes() error {
	m, _ := r.Snapshot().Maintenance()
	for _, id := range m.AwaitedNodes {
		if err := r.ReportMounts(id); err != nil {
			return err
		}
	}
	return r.giveUpOpenMounts()
}

// giveUpOpenMounts gives up every reported mount that keeps a maintenance from ending.
func (r *Rig) giveUpOpenMounts() error {
	m, _ := r.Snapshot().Maintenance()
	for _, f := range m.OpenMounts {
		if err := r.Do(structs.GiveUpMounts{Node: f.Node, Plugin: f.Plugin, ExternalID: f.ExternalID}); err != nil {
			return err
		}
	}
	return nil
}
