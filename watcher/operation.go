package watcher

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// planResource plans the next call that makes, grows or deletes a disk or a snapshot.
func (w *Watcher) planResource(t *tables.Tables, k key, rec *record, now moment) plan {
	r := t.Resource(k.resource)
	if r == nil {
		return w.retire(k, rec, now)
	}
	settleTime := t.SettleTimeOf(r.Plugin)
	w.seeDeadline(rec, callID{call: structs.CallExpand}, r.Expand.UpUntil, settleTime)
	w.seeDeadline(rec, callID{call: structs.CallModify}, r.Modify.UpUntil, settleTime)
	if t.Format().CountsSettleTime() { // level 2 never ends this deadline
		create := callID{call: structs.CallCreate}
		if r.Full && r.Deleting && r.Step.UpUntil != 0 && rec.deadlineOf(create).IsZero() {
			// An abandoned create has a new key, so its call may be this watcher's although the record lacks it.
			rec.noteDeadline(create, deadline{r.Step.UpUntil, now.steady.Add(t.CreateSettleTime(r))})
		}
		w.seeDeadline(rec, create, r.Step.UpUntil, t.CreateSettleTime(r))
	}

	// review is the plan for a checkpoint with no call, which says that a date has passed.
	review := func(passed tables.Time) plan {
		return plan{routes: commitRoutes, do: func() structs.Command {
			checkpoint := w.resourceCheckpoint(r)
			checkpoint.Settled = max(passed, rec.settle(true, now.steady))
			return checkpoint
		}}
	}
	op, deadlines := work.NextOperation(t, r), rec.settlement(true, "", now.steady)
	switch {
	case deadlines.due || op.Untidy():
		return review(0)
	case !r.Unfinished() && deadlines.last == 0:
		return w.retire(k, rec, now)
	case !op.Callable() && !op.Over():
		return plan{lookAgain: deadlines.next}
	}

	due := rec.timerEnds(timerID{kind: work.Backoff, call: op.Call}, op.RetryAt(), t.CreateSettleTime(r)+work.LongestOperationDelay, now)
	if op.SettleUntil != 0 {
		due = later(due, w.lastDeadlineAround(t, r))
	}
	if op.Polling() {
		due = later(due, rec.controllerPoll.next)
	}
	passed := op.SettleUntil
	if !op.Intended() && op.RetryAt() > now.wall && !due.After(now.steady) {
		// The wall clock is behind. To tell the store that the backoff is over ends deadlines too.
		passed, due = op.Due(), later(due, rec.lastDeadline())
	}
	switch {
	case due.After(now.steady):
		return plan{call: op.Call, due: due, lookAgain: deadlines.next}
	case !op.Intended():
		return review(passed)
	}
	return plan{
		call: op.Call, plugin: r.Plugin, retry: op.Step.Failure != nil, routes: operationRoutes(rec, op),
		do: func() structs.Command { return w.operate(t, k, rec, op) },
	}
}

// lastDeadlineAround returns when no call can land any more that makes, uses or copies a resource.
func (w *Watcher) lastDeadlineAround(t *tables.Tables, r *tables.Resource) time.Time {
	ends := later(w.tookOver.Add(t.SettleTimeOf(r.Plugin)), w.records.peek(resourceKey(r.Key)).lastDeadline())
	for site := range t.UnfinishedOfDisk(r.Disk()).All {
		ends = later(ends, w.records.peek(siteKey(site.Key())).lastDeadline())
	}
	for other := range t.UnsettledCopiesOf(r.Key).All {
		ends = later(ends, w.records.peek(resourceKey(other.Key)).lastDeadline())
		if other.Step.UpUntil != 0 { // this watcher may not have looked at it yet
			ends = later(ends, w.tookOver.Add(t.CreateSettleTime(other)))
		}
	}
	return ends
}

func (w *Watcher) resourceCheckpoint(r *tables.Resource) work.ResourceCheckpoint {
	return work.ResourceCheckpoint{Resource: r.Key, ID: r.ID, Epoch: w.epoch, Turn: r.Turn}
}

// operate makes an operation's call, and returns the checkpoint with its result.
// It returns nil for a poll that has shown nothing new.
func (w *Watcher) operate(t *tables.Tables, k key, rec *record, op work.Operation) structs.Command {
	r, settleTime := op.Resource, work.SettleTime(t, op.Resource, op.Call)
	settingUp := work.Direction(op.Call) == tables.Up // nothing waits for a delete to settle
	at := attempt{
		record: rec, call: op.Call, began: w.clock.now(), last: op.Step.Failure,
		plugin: r.Plugin, controller: rec.chooseController(t, work.HomeOf(t, r), "", op.Step.Failure),
		volume: r.Key.VolumeKey(), snapshot: r.Key.SnapshotKey(),
	}
	if r.Request != nil {
		at.flags = r.Request.Volume.MountFlags
	}
	in := invocation{key: k, call: op.Call, timeout: op.Timeout(w.cfg.CallTimeout)}
	in.late = func(a answer, rec *record, now moment) structs.Command {
		if a.is(structs.ErrNoEffect) {
			return nil
		}
		checkpoint, began := w.resourceCheckpoint(r), now.before(in.timeout)
		checkpoint.Turn, checkpoint.Result = staleTurn, at.lateResult(began)
		if settingUp {
			rec.unanswered(callID{call: op.Call}, began, settleTime)
		}
		return checkpoint
	}

	subject := auditSubject{externalID: r.ExternalID, snapshot: r.Key.Snapshot}
	if !settingUp {
		defer w.audits.during(r.Plugin, subject)()
	}
	made, a := invoke(w, in, func(ctx context.Context) (*work.Made, error) { return w.sendOperation(ctx, op, at.controller) })
	if a.err == nil && op.Call == structs.CallSnapshot && !made.Ready {
		rec.controllerPoll.asked(w.clock.now().steady)
	}
	result := w.conclude(at, a)
	result.Made = made
	if op.Copies() && result.Outcome == work.Unknown && t.Format().WaitsForCopies() {
		// A timer on the plugin's machine can fire a little before ours.
		result.OutOfTime = w.clock.now().steady.Sub(at.began.steady) > in.timeout/10*9
	}
	// The store believes a node that has no room. Were each such answer a new deadline, an earlier one could never end.
	if result.Outcome == work.Unknown && settingUp && (!result.Full || !t.IsLocal(r.Plugin)) {
		rec.unanswered(callID{call: op.Call}, at.began, settleTime)
	}
	if op.Polling() && a.err == nil && !made.Ready && op.Step.Failure == nil {
		return nil
	}
	checkpoint := w.resourceCheckpoint(r)
	checkpoint.Result = &result
	return checkpoint
}

// sendOperation passes an operation to the controller driver. A delete makes nothing.
func (w *Watcher) sendOperation(ctx context.Context, op work.Operation, controller string) (*work.Made, error) {
	provisioner, provisions := w.cfg.ControllerDriver.(structs.Provisioner)
	snapshotter, snapshots := w.cfg.ControllerDriver.(structs.Snapshotter)
	expander, expands := w.cfg.ControllerDriver.(structs.Expander)
	modifier, modifies := w.cfg.ControllerDriver.(structs.Modifier)

	switch {
	case op.Call == structs.CallCreate && provisions:
		r, err := provisioner.CreateVolume(ctx, op.CreateVolumeRequest(controller))
		if err != nil {
			return nil, err
		}
		made := &work.Made{ExternalID: r.ExternalID, Bytes: r.Bytes, Context: maps.Clone(r.Context), Ready: true}
		for _, topology := range r.Topologies {
			made.Topologies = append(made.Topologies, maps.Clone(topology))
		}
		return made, r.Validate()

	case op.Call == structs.CallDelete && provisions:
		return nil, provisioner.DeleteVolume(ctx, op.DeleteRequest(controller))

	case op.Call == structs.CallSnapshot && snapshots:
		r, err := snapshotter.CreateSnapshot(ctx, op.CreateSnapshotRequest(controller))
		if err != nil {
			return nil, err
		}
		// A snapshot's ID and size have the limits of a disk's.
		err = structs.CreateVolumeResult{ExternalID: r.ExternalID, Bytes: r.Bytes}.Validate()
		return &work.Made{ExternalID: r.ExternalID, Bytes: r.Bytes, Ready: r.Ready}, err

	case op.Call == structs.CallDeleteSnapshot && snapshots:
		return nil, snapshotter.DeleteSnapshot(ctx, op.DeleteRequest(controller))

	case op.Call == structs.CallModify && modifies:
		return nil, modifier.ModifyVolume(ctx, op.ModifyRequest(controller))

	case op.Call == structs.CallExpand && expands:
		request := op.ExpandRequest(controller)
		r, err := expander.ExpandVolume(ctx, request)
		if err == nil && r.Bytes != 0 && r.Bytes < request.Bytes {
			err = fmt.Errorf("the disk has %d bytes, not the %d that were asked for: %w", r.Bytes, request.Bytes, structs.ErrFinished)
		}
		return &work.Made{Bytes: max(r.Bytes, request.Bytes), NodeExpand: r.NodeExpand}, err
	}
	return nil, missing(fmt.Sprintf("controller driver that can %s", op.Call))
}
