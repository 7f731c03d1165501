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
func (w *Watcher) planResource(t *tables.Tables, k key, now moment) plan {
	r := t.Resource(k.resource)
	if r == nil || !r.Unfinished() {
		w.forget(k, now)
		return plan{}
	}
	op, settleTime := work.NextOperation(t, r), t.SettleTimeOf(r.Plugin)

	// A create is repeated at once, so this watcher's own unanswered calls count
	// only where the store has a deadline to wait for too.
	var due time.Time
	if op.SettleUntil != 0 {
		due = w.waitEnds(k, waitID{kind: deadlineWait}, op.SettleUntil, settleTime, now)
	}
	due = later(due, w.waitEnds(k, waitID{kind: backoffWait, call: op.Call}, op.RetryAt(), settleTime+work.LongestOperationDelay, now))

	if review := op.ReviewAt(longAgo); review != 0 {
		ends, checkpoint := now.steady, w.resourceCheckpoint(r)
		switch review { // any other time is longAgo
		case op.Due():
			ends = due
		case r.Expand.UpUntil:
			ends = w.waitEnds(k, waitID{kind: deadlineWait, call: structs.CallExpand}, review, settleTime, now)
		}
		switch {
		case ends.After(now.steady) && due.After(now.steady):
			return plan{call: op.Call, due: due, lookAgain: ends}
		case ends.After(now.steady):
			return plan{lookAgain: ends} // the call's time has come, but something is in its way
		}
		if review > now.wall {
			checkpoint.Settled = review
		}
		return commitPlan(checkpoint)
	}

	if op.Obstacle != "" || !op.Intended() {
		return plan{}
	}
	if op.Polling() {
		due = later(due, w.polls.next(k))
	}
	if due.After(now.steady) {
		return plan{call: op.Call, due: due}
	}
	return plan{
		call: op.Call, plugin: r.Plugin, retry: op.Step.Failure != nil, routes: w.operationRoutes(k, op),
		do: func() structs.Command { return w.operate(t, k, op) },
	}
}

func (w *Watcher) resourceCheckpoint(r *tables.Resource) work.ResourceCheckpoint {
	return work.ResourceCheckpoint{Resource: r.Key, ID: r.ID, Epoch: w.epoch, Turn: r.Turn}
}

// operate makes an operation's call, and returns the checkpoint with its result.
// It returns nil for a poll that has shown nothing new.
func (w *Watcher) operate(t *tables.Tables, k key, op work.Operation) structs.Command {
	r := op.Resource
	at := attempt{
		key: k, call: op.Call, began: w.clock.now(), last: op.Step.Failure,
		plugin: r.Plugin, controller: w.controllers.choose(t, k, r.Plugin, "", op.Step.Failure),
		volume: r.Key.VolumeKey(), snapshot: r.Key.SnapshotKey(),
	}
	if r.Request != nil {
		at.flags = r.Request.Volume.MountFlags
	}
	in := invocation{key: k, call: op.Call, timeout: t.CallTimeoutOf(r.Plugin, w.cfg.CallTimeout)}
	in.late = func(a answer) structs.Command {
		if a.is(structs.ErrNoEffect) {
			return nil
		}
		checkpoint := w.resourceCheckpoint(r)
		checkpoint.Turn, checkpoint.Result = staleTurn, w.lateResult(at, in.timeout)
		return checkpoint
	}

	subject := auditSubject{externalID: r.ExternalID, snapshot: r.Key.Snapshot}
	if work.Direction(op.Call) == tables.Down {
		defer w.audits.during(r.Plugin, subject)()
	}
	made, a := invoke(w, in, func(ctx context.Context) (*work.Made, error) { return w.sendOperation(ctx, op, at.controller) })
	if a.err == nil && op.Call == structs.CallSnapshot && !made.Ready {
		w.polls.asked(k, w.clock.now().steady)
	}
	result := w.conclude(at, a)
	result.Made = made
	if result.Outcome == work.Unknown && work.Direction(op.Call) == tables.Up {
		until := at.began.steady.Add(t.SettleTimeOf(r.Plugin))
		w.waits.extend(k, waitID{kind: deadlineWait}, until)
		w.waits.extend(k, waitID{kind: deadlineWait, call: op.Call}, until)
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
