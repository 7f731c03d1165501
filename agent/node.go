package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// The calls in this file run in the line of their disk.

// stageOf returns the request for the stage beneath a mount.
func stageOf(r structs.NodeRequest) structs.NodeRequest {
	r.Allocation, r.TargetPath, r.ReadOnly = "", "", false
	r.AllocationNamespace, r.Job, r.Index = "", "", 0
	return r
}

// entryFor returns what the journal keeps of a request.
func entryFor(r structs.NodeRequest, settleTime time.Duration) journal.Mount {
	readOnly := slices.Contains(strings.Split(strings.Join(r.MountFlags, ","), ","), "ro")
	options := journal.Options{Flags: r.MountFlags, HadFlags: len(r.MountFlags) > 0, ReadOnlyFlag: readOnly}
	r.MountFlags = nil
	return journal.Mount{Request: r, Options: options, SettleTime: settleTime}
}

// ownRequest returns the request for a call that the agent makes by itself.
func (a *Agent) ownRequest(m journal.Mount) structs.NodeRequest {
	m.Request.Node = a.cfg.Node // the machine may have had another ID then
	return m.Request
}

func (a *Agent) stage(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) error {
	r = stageOf(r)
	plugin, err := a.pluginToUse(r)
	if err != nil {
		return err
	}
	a.takeOnHidden(r, settleTime)
	if stage := a.check(ctx, r.StagingPath); unfit(stage, r) {
		if err := a.clearStage(ctx, stage); err != nil {
			return err
		}
	}
	if kept := a.mountAt(r.StagingPath); kept.Ready {
		r.Owner = kept.Request.Owner // a repeat must be the same call
	}
	return a.setUp(ctx, entryFor(r, settleTime), func() error { return plugin.Stage(ctx, r) })
}

// unfit reports whether r needs a new stage. Some plugins fix a volume's group when they stage it.
func unfit(stage journal.Mount, r structs.NodeRequest) bool {
	made := stage.Request.Owner
	otherGroup := stage.Ready && r.Owner != nil && (made == nil || made.GID != r.Owner.GID)
	return stage.Lost || stage.Trouble == troubleReadOnly || otherGroup
}

// clearStage undoes a stage that is of no more use, since a plugin would take it for good as long
// as it is there. It leaves one alone that a mount still rests on.
func (a *Agent) clearStage(ctx context.Context, stage journal.Mount) error {
	inUse := a.strangerMayRestOn(stage.Request.StagingPath)
	for _, m := range a.mounts(func(m *journal.Mount) bool {
		return m.Request.StagingPath == stage.Request.StagingPath && m.Request.TargetPath != ""
	}) {
		if a.check(ctx, m.Request.TargetPath).Ready {
			inUse = true
		} else if err := a.undo(ctx, m); err != nil {
			return err
		}
	}
	if inUse {
		return nil
	}
	return a.undo(ctx, stage)
}

func (a *Agent) mount(ctx context.Context, request link.MountRequest, settleTime time.Duration) error {
	r := request.NodeRequest
	plugin, err := a.pluginToUse(r)
	if err != nil {
		return err
	}
	a.takeOnHidden(r, settleTime)
	// If this call mends a mount, whatever ran on it holds the wrong directory open.
	old := a.check(ctx, r.TargetPath)
	if err := a.stopFor(ctx, r.TargetPath); err != nil {
		return refused(err)
	}
	if old.Lost {
		if err := a.undo(ctx, old); err != nil {
			return err
		}
	}

	// On a stage that is gone, the plugin would mount an empty directory of the node's own disk.
	if r.StagingPath != "" {
		if stage := a.check(ctx, r.StagingPath); !stage.Ready || unfit(stage, r) {
			if err := a.stage(ctx, r, settleTime); err != nil {
				return err
			}
		}
		isNew, trouble := !old.Ready && !a.isStranger(r.TargetPath), a.mountAt(r.StagingPath).Trouble
		if isNew && trouble != "" && (trouble != troubleReadOnly || !r.ReadOnly) {
			return refused(fmt.Errorf("the volume is staged at %q, but %s", r.StagingPath, trouble))
		}
	}
	entry := entryFor(r, settleTime)
	entry.Topologies = request.Topologies
	return a.setUp(ctx, entry, func() error { return plugin.Mount(ctx, r) })
}

// setUp stages or mounts, and verifies the result.
func (a *Agent) setUp(ctx context.Context, entry journal.Mount, send func() error) error {
	r := entry.Request
	path, call := journal.Path(r), callFor(r.Attachment, entry.SettleTime)
	call.Writable, call.Makes = journal.Writable(r), path
	var old journal.Mount
	var repeat bool
	var found []machine.Mount
	var verdict error

	before := func(s *journal.State) {
		old, repeat = s.Mount(path)
		m := old
		m.Request, m.Options, m.SettleTime = r, entry.Options, entry.SettleTime
		s.Put(m)
		s.SetVacated(r.StagingPath, false)
	}
	attempt := func(unwritten error) error {
		if unwritten != nil && !repeat && !a.isStranger(path) {
			return refused(unwritten) // the next agent would not know whom to stop for this mount
		}
		if call.Writable {
			if err := a.guard.permitWriter(); err != nil {
				return refused(err)
			}
		}
		if !old.Ready {
			a.unseal(r) // a seal outlasts a reboot
		}
		if err := send(); err != nil {
			return err
		}
		found, verdict = a.look(ctx, r)
		if restsOnStage := r.TargetPath != "" && r.StagingPath != ""; restsOnStage && !old.Ready && a.check(ctx, r.StagingPath).Lost {
			verdict = fmt.Errorf("its stage went during the call, so %w", machine.ErrDead) // it may be a directory of the node's own disk
		}
		gone, dead := errors.Is(verdict, machine.ErrGone), errors.Is(verdict, machine.ErrDead)
		switch {
		case gone && r.TargetPath == "" && !old.Seen:
			verdict = nil // a plugin is free to mount nothing at a stage
		case gone:
			return marked(fmt.Errorf("plugin %q says that it mounted %q, but the agent sees no mount there: "+
				"share the plugin's mounts with the host or, if it makes none, list it among the plugins without mounts", r.Plugin, path), structs.ErrFinished)
		case dead, verdict != nil && !old.Ready:
			return marked(fmt.Errorf("plugin %q says that it mounted %q, but %w", r.Plugin, path, verdict), structs.ErrFinished)
		}
		return nil
	}
	after := func(s *journal.State, err error) {
		if !repeat && errors.Is(err, structs.ErrNoEffect) {
			s.Remove(path)
		}
		s.Change(path, func(m *journal.Mount) {
			switch {
			case errors.Is(verdict, machine.ErrDead):
				m.Lost = true
				m.Withdraw(string(StopMountVanished))
			case err == nil && verdict == nil:
				m.Confirm(found, troubleOf(*m, found, nil))
			}
		})
	}
	err := a.tracked(call, before, attempt, after)
	if err == nil {
		a.seal(path)
	}
	if a.mountAt(path).Trouble != old.Trouble {
		a.noteChange()
	}
	return err
}

func (a *Agent) unmount(ctx context.Context, r link.UnmountRequest, settleTime time.Duration) error {
	plugin, err := a.pluginToUndo(ctx, r.NodeRequest, settleTime)
	if err != nil {
		return err
	}
	if r.Lost {
		if err := a.checkCanTell(r.NodeRequest); err != nil {
			return refused(err)
		}
	}
	if r.Stop {
		if err := a.stopAll(ctx, []string{r.Allocation}, 0); err != nil {
			return refused(err)
		}
	}
	if err := a.stopFor(ctx, r.TargetPath); err != nil {
		return refused(err)
	}
	if plugin == nil {
		return nil
	}
	return a.tearDown(ctx, r.NodeRequest, settleTime, plugin.Unmount)
}

func (a *Agent) unstage(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) error {
	r = stageOf(r)
	plugin, err := a.pluginToUndo(ctx, r, settleTime)
	if plugin == nil {
		return err
	}
	return a.tearDown(ctx, r, settleTime, func(ctx context.Context, r structs.NodeRequest) error {
		err := plugin.Unstage(ctx, r)
		if info := plugin.Info(); errors.Is(err, structs.ErrPermanent) && info.Problem == "" && !info.Plugin.Stage {
			return a.removeStage(ctx, r)
		}
		return err
	})
}

// removeStage stands in for a plugin that has been replaced by a release which does not stage.
func (a *Agent) removeStage(ctx context.Context, r structs.NodeRequest) error {
	_, err := a.probes.run(ctx, r.StagingPath, func() ([]machine.Mount, error) { return nil, a.kernel.Clear(r.StagingPath) })
	if err != nil {
		return fmt.Errorf("plugin %q no longer stages, and the agent cannot undo the stage at %q for it: %w", r.Plugin, r.StagingPath, err)
	}
	return nil
}

// undo unmounts or unstages with no word from the leader.
func (a *Agent) undo(ctx context.Context, m journal.Mount) error {
	if m.Request.TargetPath == "" {
		return a.unstage(ctx, a.ownRequest(m), m.SettleTime)
	}
	return a.unmount(ctx, link.UnmountRequest{NodeRequest: a.ownRequest(m)}, m.SettleTime)
}

// tearDown unmounts or unstages. Nothing but a user of the volume, or the plugin, stands in its way.
func (a *Agent) tearDown(ctx context.Context, r structs.NodeRequest, settleTime time.Duration, send func(context.Context, structs.NodeRequest) error) error {
	path := journal.Path(r)
	old := a.mountAt(path)
	if a.hasStrayLink(r) { // the plugin would follow it
		if err := a.kernel.RemoveLink(path); err != nil {
			return refused(fmt.Errorf("cannot remove the symbolic link %q: %w", path, err))
		}
	}
	vacated, err := a.checkUnused(ctx, r)
	if err != nil {
		return refused(err)
	}

	before := func(s *journal.State) { s.Change(path, func(m *journal.Mount) { m.Ready = false }) }
	attempt := func(error) error {
		// A check that is under way keeps the mount busy. If it hangs, the plugin may yet force its way.
		_, _ = a.probes.run(ctx, path, func() ([]machine.Mount, error) { return nil, nil })
		if err := a.removeHidden(r); err != nil {
			return refused(err)
		}
		a.unseal(r)
		if err := send(ctx, r); err != nil {
			return err
		}
		// It may have been covered during the call, and then the plugin found nothing to undo.
		if err := a.removeHidden(r); err != nil {
			return marked(err, structs.ErrFinished)
		}
		return nil
	}
	after := func(s *journal.State, err error) {
		if err == nil {
			s.Remove(path)
			s.SetVacated(r.StagingPath, vacated)
		}
	}
	if err = a.tracked(callFor(r.Attachment, settleTime), before, attempt, after); err != nil {
		a.seal(path)
	}
	if old.Trouble != "" || old.Health != "" {
		a.noteChange()
	}
	return err
}

// hidden returns the mounts of r that a later mount covers.
func (a *Agent) hidden(r structs.NodeRequest) []machine.Mount {
	if a.makesNoMounts(r.Plugin) {
		return nil
	}
	return a.kernel.Hidden(journal.Path(r))
}

func (a *Agent) removeHidden(r structs.NodeRequest) error {
	for _, m := range a.hidden(r) {
		if err := a.kernel.RemoveHidden(m.Path); err != nil {
			return err
		}
	}
	return nil
}
