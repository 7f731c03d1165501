package explain

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Snapshot returns the view of a snapshot.
func (v Viewer) Snapshot(r *tables.Resource) structs.SnapshotView {
	return structs.SnapshotView{
		Snapshot: r.Key.SnapshotKey(), Status: r.SnapshotStatus(), Plugin: r.Plugin, ExternalID: r.ExternalID,
		ProvisioningView: v.Provisioning(r), Labels: maps.Clone(v.T.Labels(tables.LabelsKey{Resource: r.Key})),
		TakenAt: r.TakenAt.Std(), SourceExternalID: r.SourceID, SourceGone: r.Source.ID != "" && !v.T.HasSource(r),
	}
}

// Provisioning returns how far a resource has come.
func (v Viewer) Provisioning(r *tables.Resource) structs.ProvisioningView {
	view := structs.ProvisioningView{
		Name: r.Name, Bytes: r.Bytes, WantedBytes: r.WantedBytes, AwaitsClaim: r.AwaitsClaim && !r.Deleting, Since: r.Since.Std(),
		MutableParameters: maps.Clone(r.MutableParameters), WantedParameters: maps.Clone(r.WantedParameters),
	}
	if r.Request != nil {
		view.Class = r.Request.Class
	}
	if r.Source.ID != "" {
		view.FromVolume, view.FromSnapshot = r.Source.VolumeKey(), r.Source.SnapshotKey()
	}
	op := work.NextOperation(v.T, r)
	view.Step, view.Blocker = op.Call, v.operation(op)
	if op.Call != "" || r.Deleting || r.Key.Snapshot {
		return view
	}

	if r.ExpandsNode {
		view.Step, view.AwaitsWriter = structs.CallNodeExpand, true
	}
	for site := range v.T.UnfinishedOfDisk(r.Disk()).All {
		s := work.NewSurvey(v.T, site)
		for task := range s.Tasks {
			if task.Call == structs.CallNodeExpand && view.Blocker == nil {
				view.Step, view.AwaitsWriter, view.Blocker = task.Call, false, v.task(s, task, nil)
			}
		}
	}
	return view
}

// operation explains why a resource's next call is not being made, or does not succeed.
func (v Viewer) operation(op work.Operation) *structs.Blocker {
	r := op.Resource
	subject := fmt.Sprintf("The %s of %v", op.Call, r.Key)
	if op.Call == "" {
		subject = fmt.Sprintf("The removal of %v", r.Key)
	}
	var b *structs.Blocker
	switch {
	case op.Call == "" && !r.Deleting:
		return nil
	case op.Obstacle == structs.ObstacleMaintenance:
		return v.maintenance()
	case op.Other != nil:
		b = v.behindResource(subject, op)
	case op.Site != nil:
		b = v.behindSite(subject, op)
	case op.Obstacle == structs.ObstacleStrayAttachment:
		return v.held(op.Hold)
	case op.Obstacle == structs.ObstacleEarlierDisk:
		b = earlierDisk(r)
	case op.Obstacle == structs.ObstacleControllerUnhealthy:
		b = v.noController(work.HomeOf(v.T, r), subject)
	case op.Obstacle == structs.ObstacleHomeUnknown:
		b = homeUnknown(subject, r)
	case op.Obstacle == structs.ObstacleSettling:
		b = v.settlingAfterRestore()
	case v.T.Unsettled(op.SettleUntil, v.Now):
		until := v.settlesAt(op.SettleUntil, v.resourceActivity(r))
		b = &structs.Blocker{
			Obstacle: structs.ObstacleSettling, NextTry: until.Std(), Remedy: waitRemedy,
			Message: fmt.Sprintf("%s waits %v more, as an unanswered call may still take effect.", subject, v.until(until)),
		}
	case r.Deleting && r.Full && op.Step.Failure != nil && op.Step.Failure.Attempts <= work.QuickRepeats:
		b = &structs.Blocker{
			Obstacle: structs.ObstacleSettling, Since: r.Since.Std(), NextTry: max(op.Due(), v.Now).Std(), LastError: op.Step.Failure.Error, Remedy: waitRemedy,
			Message: fmt.Sprintf("Storage had no room for %v, but says the same when it is only busy, and may have made the disk. "+
				"The create is repeated for an hour or so, to find that disk and delete it.", r.Key),
		}
	case op.Step.Failure != nil:
		b = v.failing(subject, op.Step.Failure, op.Due(), v.resourceActivity(r))
		v.offerForResource(b, op)
	case op.Polling():
		b = &structs.Blocker{
			Obstacle: structs.ObstacleProvisioning, Since: r.Since.Std(), Remedy: waitRemedy,
			Message: fmt.Sprintf("Storage has taken %v, and has not finished processing it.", r.Key),
		}
	default:
		b = v.pending(r.Key.String(), op.Call, r.Since, v.resourceActivity(r))
	}
	if b != nil {
		b.Plugin, b.Call = r.Plugin, op.Call
	}
	return b
}

func earlierDisk(r *tables.Resource) *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleEarlierDisk, Since: r.Since.Std(),
		Message: fmt.Sprintf("A backup was restored, and %v may have got a disk since it was taken. A create would make another, empty one.", r.Key),
		Remedy: "If storage has that disk, register the volume with its external ID. If it has none, allow the create. " +
			"An audit does so by itself once it can account for every disk.",
		Remedies: []structs.Remedy{{Action: structs.ActionAllowCreate, Volume: r.Key.VolumeKey()}},
	}
}

func (v Viewer) offerForResource(b *structs.Blocker, op work.Operation) {
	r := op.Resource
	switch {
	case op.Call == structs.CallExpand:
		b.Remedy = "Mend what the error names, or ask for a smaller size."
	case op.Call == structs.CallModify && r.ModifyRefused:
		b.Remedy = "Modify the volume with other values, which take the place of these, or cancel the modification."
	case op.Call == structs.CallModify:
		b.Remedy = "Mend what the error names, or cancel the modification."
	case r.Full && !r.Deleting && r.Request.OnFirstClaim:
		b.Remedy = "Make room, or stop the allocation and place it anew: the disk is then made where that one runs."
	case !r.Deleting && r.Step.Progress == tables.Undone:
		b.Remedy = "Mend what the error names, correct the request, or delete it."
	case !r.Deleting:
		b.Remedy = "Mend what the error names, or delete it."
	default:
		b.Remedy = fmt.Sprintf("Mend what the error names. Or see by hand that storage has nothing named %q, and delete it again as gone.",
			cmp.Or(r.ExternalID, r.Name))
		if r.MayYetBeMade(&v.T.Meta, v.Now) {
			b.Remedy += " That has to wait until no create can still take effect."
		} else {
			b.Remedies = []structs.Remedy{forget(r)}
		}
		if r.Full {
			b.Remedy = "It goes by itself once storage has room. " + b.Remedy
		}
	}
}

// behindResource explains a copy that waits for its source, or a source that waits for a copy.
func (v Viewer) behindResource(subject string, op work.Operation) *structs.Blocker {
	b := &structs.Blocker{
		Obstacle: structs.ObstacleProvisioning, Since: op.Other.Since.Std(), Remedy: waitRemedy,
		Message: fmt.Sprintf("%s waits until %v has been made.", subject, op.Other.Key),
		Behind:  v.operation(work.NextOperation(v.T, op.Other)),
	}
	if op.Other.AwaitsClaim {
		b.Remedy = fmt.Sprintf("That happens on its first claim. Claim %v, or delete whichever of the two is the copy.", op.Other.Key)
	}
	return b
}

// behindSite explains a call that needs the disk attached nowhere.
func (v Viewer) behindSite(subject string, op work.Operation) *structs.Blocker {
	s := work.NewSurvey(v.T, op.Site)
	b := &structs.Blocker{
		Obstacle: op.Obstacle, Node: op.Site.Node.ID, Remedy: "The watcher is releasing it there.",
		Message: fmt.Sprintf("%s waits until the volume is attached nowhere, and it is on node %q.", subject, op.Site.Node.ID),
	}
	c := s.Oldest.Started()
	if c == nil {
		b.Behind = v.leftoverBlocker(s)
		return b
	}
	b.Claim, b.Behind = c.Key, v.release(c)
	if c.Standing != tables.Past {
		b.Remedy = fmt.Sprintf("End or replace allocation %q: the call is made before the next claim starts.", c.Key.Allocation)
	}
	return b
}

// provisioning explains a claim that waits for its volume's disk.
func (v Viewer) provisioning(r *tables.Resource, unreachable bool, n *tables.Node) *structs.Blocker {
	b := &structs.Blocker{Obstacle: structs.ObstacleProvisioning, Plugin: r.Plugin, Since: r.Since.Std(), Remedy: waitRemedy}
	switch {
	case unreachable:
		b.Message = fmt.Sprintf("The disk of %v is in %q, and is unreachable from node %q, which is in %q.",
			r.Key, v.T.Volume(r.Key.VolumeKey()).Spec.Topologies, n.Ref.ID, n.Instance(r.Plugin).Spec.Topology)
		b.Node, b.Remedy = n.Ref.ID, "End the allocation, and place it where the disk is."
		return b
	case !r.Ready:
		b.Message = fmt.Sprintf("The disk of %v has to be created first.", r.Key)
	default:
		b.Message = fmt.Sprintf("The disk of %v has to be expanded first, which its plugin can do only while it is attached nowhere.", r.Key)
	}
	b.Behind = v.operation(work.NextOperation(v.T, r))
	return b
}

// rollback explains a claim that waits for its volume to get another disk.
func (v Viewer) rollback(rollback *structs.Rollback) *structs.Blocker {
	r := v.T.Resource(tables.VolumeResource(rollback.KeepAs))
	b := &structs.Blocker{
		Obstacle: structs.ObstacleProvisioning, Plugin: r.Plugin, Since: r.Since.Std(),
		Message: fmt.Sprintf("Volume %q is being rolled back to %v.", rollback.Volume, r.Source),
		Remedy:  fmt.Sprintf("Wait, or call the rollback off by deleting volume %q.", rollback.KeepAs),
		Behind:  v.operation(work.NextOperation(v.T, r)),
	}
	if c := v.T.Usage(rollback.Volume).Started; r.Ready && c != nil {
		b.Behind = v.behindClaim(c)
	}
	return b
}
