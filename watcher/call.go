package watcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/volclaim/volclaim/internal/core/redact"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// callKey tells calls apart that repeat one another.
type callKey struct {
	key
	call       structs.Call
	generation uint64
}

// callStorage makes a task's call.
func (w *Watcher) callStorage(t *tables.Tables, site *tables.Site, task work.Task) *work.Result {
	result := &work.Result{Call: task.Call, Claim: task.Claim, Began: tables.At(w.cfg.Now())}
	attached, err := w.invoke(t, callKey{key{site: site.Key()}, task.Call, task.Claim.Generation},
		func(ctx context.Context) (structs.AttachResult, error) {
			if task.Controller != "" {
				return w.callController(ctx, site, task)
			}
			return structs.AttachResult{}, w.callNode(ctx, site, task)
		})
	if err == nil {
		err = attached.Validate()
	}
	if err == nil {
		result.PublishContext = attached.PublishContext
	}
	node := site.Node.ID
	if task.Node != nil {
		node = task.Node.Ref.ID
	}
	w.conclude(result, err, task.Step.Failure, site.Volume, node)
	return result
}

func attachment(site *tables.Site) structs.Attachment {
	v := site.Volume
	return structs.Attachment{
		Volume: v.Key(), Plugin: v.Plugin, ExternalID: v.ExternalID, ExternalNodeID: site.ExternalNodeID,
		Capability: site.Capability, FSType: v.FSType, MountFlags: slices.Clone(v.MountFlags),
		Context: maps.Clone(v.Context), SecretRef: v.SecretRef,
	}
}

func missing(what string) error {
	return fmt.Errorf("the leader has no %s configured: %w, %w", what, structs.ErrNoEffect, structs.ErrPermanent)
}

func (w *Watcher) callController(ctx context.Context, site *tables.Site, task work.Task) (structs.AttachResult, error) {
	driver := w.cfg.ControllerDriver
	request := structs.ControllerRequest{
		Attachment: attachment(site), Node: site.Node.ID, Controller: task.Controller, ReadOnly: site.ReadOnly,
	}
	switch {
	case driver == nil:
		return structs.AttachResult{}, missing("controller driver")
	case task.Call == structs.CallAttach:
		return driver.Attach(ctx, request)
	}
	return structs.AttachResult{}, driver.Detach(ctx, request)
}

func (w *Watcher) callNode(ctx context.Context, site *tables.Site, task work.Task) error {
	driver := w.cfg.NodeDriver
	request := structs.NodeRequest{
		Attachment: attachment(site), Node: task.Node.Ref.ID,
		PublishContext: maps.Clone(site.PublishContext), StagingPath: site.StagingPath,
		Allocation: task.Claim.Allocation, TargetPath: task.TargetPath, ReadOnly: task.ReadOnly,
	}
	switch {
	case driver == nil:
		return missing("node driver")
	case task.Call == structs.CallStage:
		return driver.Stage(ctx, request)
	case task.Call == structs.CallMount:
		return driver.Mount(ctx, request)
	case task.Call == structs.CallUnmount:
		return driver.Unmount(ctx, request)
	}
	return driver.Unstage(ctx, request)
}

// callFencer returns the command that records the call. Success marks the node
// fenced only if it has not come back since the state that prompted the call.
func (w *Watcher) callFencer(t *tables.Tables, n *tables.Node) structs.Command {
	request := structs.FenceRequest{Node: n.Ref.ID, ExternalNodeIDs: map[string]string{}}
	for _, instance := range n.Instances {
		request.ExternalNodeIDs[instance.Spec.Plugin] = instance.Spec.ExternalNodeID
	}
	failed := work.FenceFailed{Node: n.Ref, Attempt: attempts(n.FenceFailure) + 1}
	failed.Result = work.Result{Call: structs.CallFence, Began: tables.At(w.cfg.Now())}
	_, err := w.invoke(t, callKey{key: key{node: n.Ref.ID}}, func(ctx context.Context) (structs.AttachResult, error) {
		if w.cfg.Fencer == nil {
			return structs.AttachResult{}, missing("fencer")
		}
		return structs.AttachResult{}, w.cfg.Fencer.Fence(ctx, request)
	})
	if w.conclude(&failed.Result, err, n.FenceFailure, nil, n.Ref.ID); err != nil {
		return failed
	}
	why := "a claim waited on the down node for " + t.Policy.FenceAfter.String()
	return structs.FenceNode{ID: n.Ref.ID, Decision: structs.Decision{By: "policy", Why: why, AsOf: t.Index}}
}

func attempts(f *tables.Failure) int {
	if f == nil {
		return 0
	}
	return f.Attempts
}

// invoke runs a driver's code, which may panic or ignore its context. A call
// that outlives its context is not repeated until it returns, so such a driver
// costs one goroutine per step and not one per attempt.
func (w *Watcher) invoke(t *tables.Tables, k callKey, call func(context.Context) (structs.AttachResult, error)) (structs.AttachResult, error) {
	if err := w.ctx.Err(); err != nil {
		return structs.AttachResult{}, err
	}
	if !w.setInFlight(k, true) {
		return structs.AttachResult{}, errors.New("the driver ignores its context: its last call has still not returned")
	}
	timeout := t.CallTimeout(w.cfg.CallTimeout)
	ctx, cancel := context.WithTimeout(w.ctx, timeout)
	defer cancel()

	var result structs.AttachResult
	answer := make(chan error, 1)
	go func() {
		err := errors.New("the driver's goroutine exited")
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the driver panicked: %v", cause)
			}
			w.setInFlight(k, false)
			answer <- err
		}()
		attached, failure := call(ctx)
		result.PublishContext, err = maps.Clone(attached.PublishContext), flatten(failure)
	}()
	select {
	case err := <-answer:
		return result, err
	case <-ctx.Done():
		return structs.AttachResult{}, fmt.Errorf("no answer within %v: %w", timeout, ctx.Err())
	}
}

// flatError is all that is needed of a driver's error.
type flatError struct {
	text                string
	noEffect, permanent bool
}

func (e flatError) Error() string { return e.text }

func (e flatError) Is(target error) bool {
	return e.noEffect && target == structs.ErrNoEffect || e.permanent && target == structs.ErrPermanent
}

// flatten runs the error's methods, which are the driver's code and may panic too.
func flatten(err error) error {
	if err == nil {
		return nil
	}
	return flatError{err.Error(), errors.Is(err, structs.ErrNoEffect), errors.Is(err, structs.ErrPermanent)}
}

// setInFlight reports whether that was a change.
func (w *Watcher) setInFlight(k callKey, inFlight bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	was := w.inFlight[k]
	if delete(w.inFlight, k); inFlight {
		w.inFlight[k] = true
	}
	return was != inFlight
}

// conclude fills in a call's outcome, and reports it. volume is nil for a fence.
func (w *Watcher) conclude(r *work.Result, err error, last *tables.Failure, volume *structs.Volume, node string) {
	if w.ctx.Err() != nil && err != nil {
		return // the term is over, and the outcome stays unknown
	}
	countCall(r.Call, err != nil)
	if err == nil {
		if r.Outcome = work.Succeeded; last == nil {
			return
		}
	}
	log, hidden := w.cfg.Logger.With("call", string(r.Call), "node", node), structs.MountFlags(nil)
	if volume != nil {
		log, hidden = log.With("volume", volume.Key().String()), volume.MountFlags
	}
	if err == nil {
		log.Info("a failing call has succeeded", "attempt", last.Attempts+1)
		return
	}

	if errors.Is(err, structs.ErrNoEffect) {
		r.Outcome = work.Refused
	}
	step := attempts(last) + 1
	if errors.Is(err, structs.ErrPermanent) {
		step = math.MaxInt
	}
	delay := w.backoff(step)
	r.NextTry = tables.At(w.cfg.Now().Add(delay))
	r.Error = redact.Text(err.Error(), nil, hidden)
	log.Warn("a call failed", "attempt", attempts(last)+1, "error", r.Error, "retry_in", delay)
}
