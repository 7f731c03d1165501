package watcher

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// call makes a task's call, and returns the checkpoint with its result.
func (p sitePlan) call(task work.Task) structs.Command {
	w, t, site, plugin := p.w, p.t, p.Site, p.Site.Volume.Plugin
	id, settleTime := callID{task.Call, task.TargetPath}, t.SettleTimeOf(plugin)
	undoable := work.KindOf(task.Call).Opposite != ""
	at := attempt{
		record: p.record, call: task.Call, claim: task.Claim, began: w.clock.now(), last: task.Step.Failure,
		plugin: plugin, node: site.Node.ID, volume: site.Volume.Key(), flags: task.Volume.MountFlags,
	}
	if task.Node != nil {
		at.node = task.Node.Ref.ID
	}
	if task.OnController() {
		at.controller = p.record.chooseController(t, p.Home(), site.Node.ID, task.Step.Failure)
		defer w.audits.during(plugin, auditSubject{externalID: site.Volume.ExternalID, externalNodeID: site.ExternalNodeID})()
	}
	in := invocation{key: p.key, call: task.Call, timeout: t.CallTimeoutOf(plugin, w.cfg.CallTimeout)}
	in.late = func(a answer, r *record, now moment) structs.Command {
		if a.is(structs.ErrNoEffect) || !undoable {
			return nil
		}
		checkpoint, began := w.checkpoint(site), now.before(in.timeout)
		checkpoint.Turn, checkpoint.Result = staleTurn, at.lateResult(began)
		r.unanswered(id, began, settleTime)
		return checkpoint
	}

	attached, a := invoke(w, in, func(ctx context.Context) (structs.AttachResult, error) {
		return w.send(ctx, t, site, task, at.controller)
	})
	result := w.conclude(at, a)
	if result.Outcome == work.Unknown && undoable {
		p.record.unanswered(id, at.began, settleTime)
	}
	if result.Outcome == work.Succeeded {
		result.PublishContext = attached.PublishContext
		if task.Call == structs.CallNodeExpand {
			result.Made = &work.Made{Bytes: site.ExpandTo}
		}
	}
	checkpoint := p.checkpoint()
	checkpoint.Result = &result
	return checkpoint
}

// send passes a task to its driver.
func (w *Watcher) send(ctx context.Context, t *tables.Tables, site *tables.Site, task work.Task, controller string) (structs.AttachResult, error) {
	v := task.Volume
	attachment := structs.Attachment{
		Volume: v.Key(), Plugin: v.Plugin, ExternalID: v.ExternalID, ExternalNodeID: site.ExternalNodeID,
		Capability: site.Capability, FSType: v.FSType, MountFlags: slices.Clone(v.MountFlags),
		Context: maps.Clone(v.Context), SecretRef: work.SecretRef(t, site),
	}
	if task.OnController() {
		return w.sendToController(ctx, task.Call, structs.ControllerRequest{
			Attachment: attachment, Node: site.Node.ID, Controller: controller, ReadOnly: site.ReadOnly, Epoch: t.EpochIndex,
		})
	}
	request := structs.NodeRequest{
		Attachment: attachment, Node: task.Node.Ref.ID, BootID: task.Node.BootID, Epoch: t.EpochIndex,
		PublishContext: maps.Clone(site.PublishContext), StagingPath: site.StagingPath,
		Allocation: task.Claim.Allocation, TargetPath: task.TargetPath, ReadOnly: task.ReadOnly,
	}
	if task.Owner != nil {
		request.Owner = new(*task.Owner)
	}
	if a := t.Allocation(task.Claim.Allocation); a != nil && task.Call == structs.CallMount {
		request.AllocationNamespace, request.Job, request.Index = a.Spec.Namespace, a.Spec.Job, a.Spec.Index
	}
	if task.Call == structs.CallNodeExpand {
		return structs.AttachResult{}, w.expandOnNode(ctx, structs.NodeExpandRequest{NodeRequest: request, Bytes: site.ExpandTo})
	}
	return structs.AttachResult{}, w.sendToNode(ctx, task.Call, request)
}

func (w *Watcher) expandOnNode(ctx context.Context, r structs.NodeExpandRequest) error {
	expander, ok := w.cfg.NodeDriver.(structs.NodeExpander)
	if !ok {
		return missing("node driver that can expand")
	}
	return expander.NodeExpandVolume(ctx, r)
}

func (w *Watcher) sendToController(ctx context.Context, call structs.Call, r structs.ControllerRequest) (structs.AttachResult, error) {
	driver := w.cfg.ControllerDriver
	if driver == nil {
		return structs.AttachResult{}, missing("controller driver")
	}
	if call == structs.CallDetach {
		return structs.AttachResult{}, driver.Detach(ctx, r)
	}
	result, err := driver.Attach(ctx, r)
	if err != nil {
		return structs.AttachResult{}, err
	}
	result.PublishContext = maps.Clone(result.PublishContext)
	return result, result.Validate()
}

var nodeCalls = map[structs.Call]func(structs.NodeDriver, context.Context, structs.NodeRequest) error{
	structs.CallStage:   structs.NodeDriver.Stage,
	structs.CallMount:   structs.NodeDriver.Mount,
	structs.CallUnmount: structs.NodeDriver.Unmount,
	structs.CallUnstage: structs.NodeDriver.Unstage,
}

func (w *Watcher) sendToNode(ctx context.Context, call structs.Call, r structs.NodeRequest) error {
	method := nodeCalls[call]
	switch {
	case w.cfg.NodeDriver == nil:
		return missing("node driver")
	case method == nil:
		return fmt.Errorf("%q is not a call of a node: %w", call, structs.ErrNoEffect)
	}
	return method(w.cfg.NodeDriver, ctx, r)
}
