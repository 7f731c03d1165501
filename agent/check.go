package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

const (
	// A plugin is asked about a volume's health once in this many checks, as that may cost it a call to storage.
	checksPerHealth = 15

	// The mount roots are searched for what the journal lacks once in this many checks.
	checksPerSearch = 15

	troubleReadOnly = "its file system has turned read-only, as it does after an I/O error"
)

// mountAt returns the journal's entry for a path, which is zero if there is none.
func (a *Agent) mountAt(path string) journal.Mount {
	return journal.View(a.journal, func(s *journal.State) journal.Mount {
		m, _ := s.Mount(path)
		return m
	})
}

// mounts lists the journal's entries that match.
func (a *Agent) mounts(match func(*journal.Mount) bool) []journal.Mount {
	return journal.View(a.journal, func(s *journal.State) []journal.Mount { return s.Mounts(match) })
}

func (a *Agent) makesNoMounts(plugin string) bool {
	return slices.Contains(a.cfg.PluginsWithoutMounts, plugin)
}

// watchMounts checks all mounts regularly, and stops the allocations that have lost one.
// Each is dealt with by itself, so that one which hangs, or a slow stop, holds up no other.
func (a *Agent) watchMounts() {
	var busy sync.Map
	background := func(path string, do func()) {
		if _, begun := busy.LoadOrStore(path, true); !begun {
			a.running.Go(func() {
				defer busy.Delete(path)
				do()
			})
		}
	}
	watched := func(m *journal.Mount) bool { return m.Ready && m.Seen || m.StopCause != "" }
	for round := 1; round == 1 || pause(a.ctx, a.cfg.CheckInterval); round++ {
		for _, path := range journal.View(a.journal, func(s *journal.State) []string { return s.Paths(watched) }) {
			background(path, func() {
				if a.check(a.ctx, path).StopCause == "" {
					return
				}
				ctx, cancel := context.WithTimeout(a.ctx, stopTimeout)
				defer cancel()
				if err := a.stopFor(ctx, path); err != nil && a.ctx.Err() == nil {
					a.log.Error("an allocation runs without its volume", "path", path, "error", err.Error())
				}
			})
		}
		if len(a.strangers()) > 0 {
			background(a.cfg.MountRoot, a.findStrangers)
		} else if round%checksPerSearch == 0 {
			background(a.cfg.MountRoot, a.lookForLateMounts)
		}
		background(a.cfg.Dir, a.journal.WriteNotes)
	}
}

// check is the one test of a mount that is ready: whether its path still leads to what was
// made, and whether that works. It returns the entry as that leaves it.
//
// One that has vanished or died is no longer ready, and its allocation has to be stopped. Any
// other trouble is only noted: to stop a workload would not cure it. The hub is told of both.
func (a *Agent) check(ctx context.Context, path string) journal.Mount {
	checked := a.mountAt(path)
	if !checked.Ready || !checked.Seen {
		return checked
	}
	found, err := a.probes.run(ctx, path, func() ([]machine.Mount, error) {
		if !a.mountAt(path).Ready {
			return nil, nil // its unmount has begun, which would fail while it is being looked at
		}
		return a.findAgain(checked)
	})
	lost := errors.Is(err, machine.ErrGone) || errors.Is(err, machine.ErrDead)
	trouble := troubleOf(checked, found, err)
	firstSight := err == nil && checked.Made == nil
	if ctx.Err() != nil || !lost && !firstSight && trouble == checked.Trouble {
		return a.mountAt(path)
	}

	counts := false
	a.record(func(s *journal.State) {
		s.Change(path, func(m *journal.Mount) {
			if counts = m.Ready && m.Turn == checked.Turn; !counts {
				return
			}
			m.Trouble, m.Lost = trouble, lost
			if lost {
				m.Withdraw(string(StopMountVanished))
			} else if firstSight {
				m.Made = found
			}
		})
	})
	switch {
	case !counts:
	case lost:
		a.log.Warn("a mount has vanished or died, and will be repaired", "path", path, "cause", trouble)
	case trouble != "":
		a.log.Warn("a mount is in trouble", "path", path, "cause", trouble)
	}
	if counts && firstSight {
		a.seal(path)
	}
	a.noteChange()
	return a.mountAt(path)
}

// troubleOf says what is wrong with a mount, given what a look at it found.
func troubleOf(m journal.Mount, found []machine.Mount, err error) string {
	if err != nil {
		return err.Error()
	}
	forWriter := journal.Writable(m.Request) && !m.Request.ReadOnly && !m.ReadOnlyFlag && !m.Request.Capability.Block
	if forWriter && len(found) > 0 && !slices.ContainsFunc(found, func(f machine.Mount) bool { return !f.ReadOnly }) {
		return troubleReadOnly
	}
	return ""
}

// look is [Agent.find] with a time limit.
func (a *Agent) look(ctx context.Context, r structs.NodeRequest) ([]machine.Mount, error) {
	return a.probes.run(ctx, journal.Path(r), func() ([]machine.Mount, error) { return a.find(r) })
}

// find returns what is at the path of r now. It may hang.
func (a *Agent) find(r structs.NodeRequest) ([]machine.Mount, error) {
	paths, form := []string{journal.Path(r)}, machine.FileSystem
	switch {
	case a.makesNoMounts(r.Plugin):
		form = machine.Directory
	case r.TargetPath == "":
		paths = a.kernel.Occupied(r.StagingPath) // a plugin may stage beneath the path
	case r.Capability.Block:
		form = machine.Device
	}
	var found []machine.Mount
	for _, path := range paths {
		m, err := a.kernel.Inspect(path, form)
		if err == nil {
			found = append(found, m)
		} else if !errors.Is(err, machine.ErrGone) {
			return nil, err
		}
	}
	if found == nil {
		return nil, machine.ErrGone
	}
	return found, nil
}

// findAgain is find for a mount that has been found before, and must be the same. It may hang.
func (a *Agent) findAgain(m journal.Mount) (found []machine.Mount, _ error) {
	if m.Made == nil {
		return a.find(m.Request)
	}
	for _, made := range m.Made {
		now, err := a.kernel.Inspect(made.Path, made.Form)
		if err != nil {
			return nil, err
		}
		if now.Source != made.Source {
			return nil, fmt.Errorf("%w: something else has taken its place", machine.ErrDead)
		}
		found = append(found, now)
	}
	return found, nil
}

// seal makes writes fail that would land on the node's own disk if the mount at a target vanished.
func (a *Agent) seal(path string) {
	m := a.mountAt(path)
	if !a.sealable(m.Request) || m.Made == nil {
		return
	}
	if err := a.kernel.Seal(path, true); err != nil {
		a.cannotSeal.Do(func() {
			a.log.Warn("the directory beneath a mount cannot be made unwritable: should the mount vanish, "+
				"writes go to the node's own disk until the next check", "path", path, "error", err.Error())
		})
	}
}

// unseal comes before a plugin's call, as plugins change and remove the directory.
func (a *Agent) unseal(r structs.NodeRequest) {
	if a.sealable(r) {
		_ = a.kernel.Seal(r.TargetPath, false) // an agent that cannot lift a seal has made none
	}
}

// liftOldSeals follows what may have been a reboot: if the records lack a mount, no call will come to lift its seal.
// The journal has the mounts outside the roots, but a loss of power may have taken its last records.
func (a *Agent) liftOldSeals(lastBoot []journal.Mount, rebooted bool) {
	for _, root := range a.mountRoots() {
		_, _ = a.probes.run(a.ctx, root, func() ([]machine.Mount, error) {
			a.kernel.RemoveSealed(filepath.Join(root, "mount"), rebooted)
			return nil, nil
		})
	}
	for _, m := range lastBoot {
		a.unseal(m.Request)
	}
}

func (a *Agent) sealable(r structs.NodeRequest) bool {
	return r.TargetPath != "" && !r.Capability.Block && !a.makesNoMounts(r.Plugin)
}

// watchHealth asks the plugins what they think of the volumes that are mounted.
func (a *Agent) watchHealth() {
	for pause(a.ctx, checksPerHealth*a.cfg.CheckInterval) {
		for _, m := range a.mounts(func(m *journal.Mount) bool { return m.Ready && m.Request.TargetPath != "" }) {
			// In the disk's line, since some plugins abort a call that meets another.
			_ = a.disks.inTurn(diskOf(m.Request.Attachment), func() error { return a.askHealth(m.Request.TargetPath) })
		}
	}
}

// askHealth leaves the last answer standing if there is no new one.
func (a *Agent) askHealth(path string) error {
	m := a.mountAt(path)
	plugin, err := a.plugins.node(m.Request.Plugin)
	if err != nil || !m.Ready || m.Trouble != "" {
		return err
	}
	ctx, cancel := context.WithTimeout(a.ctx, answerTime)
	defer cancel()
	health, err := plugin.VolumeHealth(ctx, a.ownRequest(m))
	if err == nil && health != m.Health {
		a.record(func(s *journal.State) { s.Change(path, func(m *journal.Mount) { m.Health = health }) })
		a.noteChange()
	}
	return err
}
