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

// callStorage makes a task's call, and returns the checkpoint with its result.
func (w *Watcher) callStorage(t *tables.Tables, site *tables.Site, task work.Task, controller string) structs.Command {
	at := attempt{
		key: siteKey(site.Key()), call: task.Call, claim: task.Claim, began: w.clock.now(), last: task.Step.Failure,
		plugin: site.Volume.Plugin, node: site.Node.ID, volume: site.Volume.Key(), flags: site.Volume.MountFlags,
	}
	if task.Node != nil {
		at.node = task.Node.Ref.ID
	}
	in := invocation{key: at.key, call: task.Call, timeout: t.CallTimeout(w.cfg.CallTimeout)}

	// A call that returns late may have taken effect just now. It is reported again,
	// as one that has only now timed out. The checkpoint is stale by then, so it
	// moves the deadline and nothing else.
	in.late = func(a answer) structs.Command {
		if a.is(structs.ErrNoEffect) {
			return nil
		}
		checkpoint := w.checkpoint(site)
		checkpoint.Turn = 0
		checkpoint.Result = &work.Result{
			Call: task.Call, Claim: task.Claim, Outcome: work.Unknown, Began: w.clock.now().wall.Add(-in.timeout),
			Error: "the call returned long after its timeout",
		}
		return checkpoint
	}

	attached, a := invoke(w, in, func(ctx context.Context) (structs.AttachResult, error) {
		return w.send(ctx, site, task, controller)
	})
	w.controllers.note(at.key, at.plugin, controller, a, w.clock.now().steady)
	result := w.conclude(at, a)
	if result.Outcome == work.Unknown {
		w.waits.extend(at.key, waitID{deadlineWait, task.Call, task.Claim}, at.began.steady.Add(t.SettleTime()))
	}
	if result.Outcome == work.Succeeded {
		result.PublishContext = attached.PublishContext
		// The call began after the deadline before it, even if the wall clock has
		// stepped back since. The store would not believe the success otherwise.
		result.Began = max(result.Began, task.SettleUntil())
	}
	checkpoint := w.checkpoint(site)
	checkpoint.Result = &result
	return checkpoint
}

// send passes a task to its driver.
func (w *Watcher) send(ctx context.Context, site *tables.Site, task work.Task, controller string) (structs.AttachResult, error) {
	v := site.Volume
	attachment := structs.Attachment{
		Volume: v.Key(), Plugin: v.Plugin, ExternalID: v.ExternalID, ExternalNodeID: site.ExternalNodeID,
		Capability: site.Capability, FSType: v.FSType, MountFlags: slices.Clone(v.MountFlags),
		Context: maps.Clone(v.Context), SecretRef: v.SecretRef,
	}
	if onController(task.Call) {
		return w.sendToController(ctx, task.Call, structs.ControllerRequest{
			Attachment: attachment, Node: site.Node.ID, Controller: controller, ReadOnly: site.ReadOnly,
		})
	}
	return structs.AttachResult{}, w.sendToNode(ctx, task.Call, structs.NodeRequest{
		Attachment: attachment, Node: task.Node.Ref.ID, BootID: task.Node.BootID,
		PublishContext: maps.Clone(site.PublishContext), StagingPath: site.StagingPath,
		Allocation: task.Claim.Allocation, TargetPath: task.TargetPath, ReadOnly: task.ReadOnly,
	})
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
