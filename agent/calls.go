package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
)

// disk names a line of calls. id is an external ID or, before there is one, the name to create.
type disk struct{ plugin, id string }

func diskOf(a structs.Attachment) disk { return disk{a.Plugin, a.ExternalID} }

// task is a call that has been read, and not yet begun.
type task struct {
	disk disk // zero for a call that need not wait for others
	run  func(context.Context) (json.RawMessage, error)
}

// newTask returns the task that has serve fill in the result of a call.
func newTask(call verb.Call, serve func(context.Context) error) task {
	return task{disk{call.Plugin, call.Disk}, func(ctx context.Context) (json.RawMessage, error) {
		if err := serve(ctx); err != nil {
			return nil, err
		}
		return json.Marshal(call.Result)
	}}
}

// handler reads the calls of one verb.
type handler func(*link.Call) (task, error)

// handlers lists the verbs in which the agent has a part of its own. It passes all others on.
func (a *Agent) handlers() map[string]handler {
	h := map[string]handler{}
	handle(h, verb.Attach, a.attach)
	handle(h, verb.Detach, noResult(a.detach))
	handle(h, verb.Stage, noResult(a.stage))
	handle(h, link.Mount, noResult(a.mount))
	handle(h, link.Unmount, noResult(a.unmountOnceSettled))
	handle(h, verb.Unstage, noResult(a.unstageOnceSettled))
	handle(h, verb.NodeExpandVolume, noResult(a.nodeExpand))
	handle(h, link.Adopt, noResult(a.adopt))
	handle(h, link.Track, a.track)
	handle(h, link.Idle, a.idle)
	handle(h, link.Describe, a.describe)
	handle(h, link.Stop, noResult(a.stopAll))
	return h
}

func handle[Request, Result any](
	to map[string]handler, v verb.Verb[Request, Result],
	serve func(ctx context.Context, r Request, settleTime time.Duration) (Result, error),
) {
	to[v.Name] = func(call *link.Call) (task, error) {
		var request Request
		var result Result
		err := json.Unmarshal(call.Request, &request)
		return newTask(v.Call(request, &result), func(ctx context.Context) (err error) {
			result, err = serve(ctx, request, call.SettleTime)
			return err
		}), err
	}
}

// passOn is the handler of the storage verbs that the agent only hands to their plugin.
func (a *Agent) passOn(received *link.Call) (task, error) {
	call, err := verb.Decode(received.Verb, received.Request)
	return newTask(call, func(ctx context.Context) error {
		find := a.plugins.node
		if call.OnController {
			find = a.plugins.controller
		}
		plugin, err := find(call.Plugin)
		if err != nil {
			return err
		}
		if call.OnlyReads() {
			return call.Make(ctx, plugin)
		}
		entry := journal.Call{Plugin: call.Plugin, ExternalID: call.Disk, OnController: call.OnController, SettleTime: received.SettleTime}
		return a.tracked(entry, nil, func(error) error { return call.Make(ctx, plugin) }, nil)
	}), err
}

func noResult[Request any](
	serve func(context.Context, Request, time.Duration) error,
) func(context.Context, Request, time.Duration) (verb.None, error) {
	return func(ctx context.Context, r Request, settleTime time.Duration) (verb.None, error) {
		return verb.None{}, serve(ctx, r, settleTime)
	}
}

// refused marks the error of a call that never reached its plugin.
func refused(err error) error {
	return marked(err, structs.ErrNoEffect)
}

// futile marks the error of a call that never will reach its plugin as it stands.
func futile(err error) error {
	return marked(err, structs.ErrNoEffect, structs.ErrPermanent)
}

// marked keeps the text of err, and gives it exactly these kinds.
func marked(err error, kinds ...error) error {
	e := structs.NewDriverError(errors.Join(kinds...))
	e.Message = err.Error()
	return e
}

// accept gives a call its place in line, and serves it in the background.
func (a *Agent) accept(s *session, call *link.Call) {
	reply := func(result json.RawMessage, err error) {
		if len(result) > link.MaxBody {
			result, err = nil, fmt.Errorf("the result has %d bytes, over the limit of %d", len(result), link.MaxBody)
		}
		select {
		case s.replies <- &link.Reply{ID: call.ID, Result: result, Error: structs.NewDriverError(err)}:
		case <-s.ctx.Done():
		}
	}
	t, err := a.read(s, call)
	if err != nil {
		reply(nil, err)
		return
	}
	select {
	case a.callSlots <- struct{}{}:
	default:
		reply(nil, refused(fmt.Errorf("the agent of node %q has %d calls under way, which is its limit", a.cfg.Node, link.MaxCalls)))
		return
	}
	wait, leave := func() {}, func() {}
	if t.disk != (disk{}) {
		wait, leave = a.disks.join(t.disk)
	}
	a.running.Go(func() {
		wait()
		result, err := a.begin(s, t, a.timeOf(call.Deadline))
		leave()
		<-a.callSlots
		reply(result, err)
	})
}

func (a *Agent) read(s *session, call *link.Call) (task, error) {
	if call.Epoch < s.welcome.Epoch {
		return task{}, refused(fmt.Errorf("the call is from the leader of epoch %d, and epoch %d has begun", call.Epoch, s.welcome.Epoch))
	}
	handler := a.verbs[call.Verb]
	if handler == nil {
		handler = a.passOn
	}
	t, err := handler(call)
	if errors.Is(err, errors.ErrUnsupported) {
		err := fmt.Errorf("the agent of node %q does not know the call %.64q; upgrade it", a.cfg.Node, call.Verb)
		return task{}, marked(err, structs.ErrNoEffect, errors.ErrUnsupported)
	}
	if err != nil {
		return task{}, refused(fmt.Errorf("the request cannot be read: %w", err))
	}
	return t, nil
}

// begin runs a task whose turn has come. Once begun it outlives its session: the
// plugin's answer is what spares the next leader the settle time.
func (a *Agent) begin(s *session, t task, deadline time.Time) (json.RawMessage, error) {
	if s.ctx.Err() != nil || !time.Now().Before(deadline) {
		return nil, refused(errors.New("the call was too old when its turn came"))
	}
	ctx, cancel := context.WithDeadline(a.pluginCtx, deadline)
	defer cancel()
	return t.run(ctx)
}

// tracked sends a call that stays in the journal until the plugin has answered it.
// before and after may be nil. They change the journal in the same writes.
//
// A journal that cannot be written stops no call, or a full disk would hold volumes for
// ever. The next agent then knows that it is incomplete. send gets the error, and may refuse.
func (a *Agent) tracked(call journal.Call, before func(*journal.State), send func(unwritten error) error, after func(*journal.State, error)) error {
	update := a.journal.Update
	if call.OnController {
		update = a.journal.UpdateDurably // it goes on in the storage backend, whatever becomes of this machine
	}
	var id uint64
	err := send(update(func(s *journal.State) {
		id = s.Begin(call)
		if before != nil {
			before(s)
		}
	}))
	a.record(func(s *journal.State) {
		if err == nil || errors.Is(err, structs.ErrNoEffect) || errors.Is(err, structs.ErrFinished) {
			s.End(id)
		}
		if after != nil {
			after(s, err)
		}
	})
	return err
}

// record makes a change that need not reach the disk for the agent to be safe.
func (a *Agent) record(change func(*journal.State)) {
	err := a.journal.Update(change)
	if wasStale := a.journalStale.Swap(err != nil); err != nil && !wasStale {
		a.log.Warn("the journal on disk is out of date, so new mounts are refused", "error", err.Error())
	}
}

// track serves [link.Track].
func (a *Agent) track(_ context.Context, r link.TrackRequest, settleTime time.Duration) (bool, error) {
	a.mu.Lock()
	serving := time.Since(a.firstWelcome)
	a.mu.Unlock()
	return journal.View(a.journal, func(s *journal.State) bool {
		// An attachment that is older than the journal may have had calls that are not in it.
		complete := r.Serial >= s.FirstSerial || serving > settleTime
		return complete && !s.Unanswered(r.TrackRequest)
	}), nil
}

// idle serves [link.Idle].
func (a *Agent) idle(_ context.Context, _ verb.None, settleTime time.Duration) (bool, error) {
	a.mu.Lock()
	serving := time.Since(a.firstWelcome)
	a.mu.Unlock()
	alone := len(a.callSlots) == 1 // a call that waits for its turn is not in the journal yet
	return alone && journal.View(a.journal, func(s *journal.State) bool {
		complete := s.FirstSerial == link.FirstSerial || serving > settleTime
		return complete && s.AllAnswered()
	}), nil
}

func (a *Agent) attach(ctx context.Context, r structs.ControllerRequest, settleTime time.Duration) (structs.AttachResult, error) {
	var result structs.AttachResult
	call := callFor(r.Attachment, settleTime)
	call.Makes = r.ExternalNodeID
	err := a.onController(call, func(plugin machine.Plugin) (err error) {
		result, err = plugin.Attach(ctx, r)
		return err
	})
	return result, err
}

func (a *Agent) detach(ctx context.Context, r structs.ControllerRequest, settleTime time.Duration) error {
	if err := a.awaitSettled(ctx, r.Attachment, r.ExternalNodeID); err != nil {
		return err
	}
	return a.onController(callFor(r.Attachment, settleTime), func(plugin machine.Plugin) error { return plugin.Detach(ctx, r) })
}

func (a *Agent) unmountOnceSettled(ctx context.Context, r link.UnmountRequest, settleTime time.Duration) error {
	if err := a.awaitSettled(ctx, r.Attachment, r.TargetPath); err != nil {
		return err
	}
	return a.unmount(ctx, r, settleTime)
}

func (a *Agent) unstageOnceSettled(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) error {
	if err := a.awaitSettled(ctx, r.Attachment, r.StagingPath); err != nil {
		return err
	}
	return a.unstage(ctx, r, settleTime)
}

// awaitSettled comes before the leader's call that undoes something. The leader has counted the settle
// time from when it sent the set-up, but that may have waited in line here before it reached the plugin.
func (a *Agent) awaitSettled(ctx context.Context, of structs.Attachment, made string) error {
	until := journal.View(a.journal, func(s *journal.State) time.Time { return s.MayLandUntil(of.Plugin, of.ExternalID, made) })
	if left := time.Until(until); left > 0 && !pause(ctx, left) {
		return refused(errors.New("an unanswered call that set it up may still take effect"))
	}
	return nil
}

func (a *Agent) onController(call journal.Call, send func(machine.Plugin) error) error {
	plugin, err := a.plugins.controller(call.Plugin)
	if err != nil {
		return err
	}
	call.OnController = true
	return a.tracked(call, nil, func(error) error { return send(plugin) }, nil)
}

func (a *Agent) nodeExpand(ctx context.Context, r structs.NodeExpandRequest, settleTime time.Duration) error {
	plugin, err := a.pluginToUse(r.NodeRequest)
	if err != nil {
		return err
	}
	return a.tracked(callFor(r.Attachment, settleTime), nil, func(error) error { return plugin.NodeExpandVolume(ctx, r) }, nil)
}

func callFor(a structs.Attachment, settleTime time.Duration) journal.Call {
	return journal.Call{Plugin: a.Plugin, ExternalID: a.ExternalID, ExternalNodeID: a.ExternalNodeID, SettleTime: settleTime}
}
