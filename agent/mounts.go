package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/volclaim/volclaim/agent/internal/journal"
)

// stopTimeout is how long one attempt to stop an allocation for a lost mount may take.
const stopTimeout = time.Minute

// mountAt returns the journal's entry for a path, which is zero if there is none.
func (a *Agent) mountAt(path string) journal.Mount {
	return journal.View(a.journal, func(s *journal.State) journal.Mount { return s.Mounts[path] })
}

// mounts lists the journal's entries that match.
func (a *Agent) mounts(match func(journal.Mount) bool) []journal.Mount {
	return journal.View(a.journal, func(s *journal.State) (found []journal.Mount) {
		for _, m := range s.Mounts {
			if match(m) {
				found = append(found, m)
			}
		}
		return found
	})
}

func (a *Agent) makesNoMounts(plugin string) bool {
	return slices.Contains(a.cfg.PluginsWithoutMounts, plugin)
}

// watchMounts checks all mounts regularly, and stops the allocations that have lost one.
func (a *Agent) watchMounts() {
	var warner warner
	var stopping sync.Map // of paths, so that a slow stop holds up no other
	for pause(a.ctx, a.cfg.CheckInterval) {
		warner.warn(a.log, "cannot check the mounts", a.checkMounts())
		for _, m := range a.mounts(func(m journal.Mount) bool { return m.StopCause != "" }) {
			path := m.Request.TargetPath
			_, begun := stopping.LoadOrStore(path, true)
			if begun {
				continue
			}
			a.running.Go(func() {
				defer stopping.Delete(path)
				ctx, cancel := context.WithTimeout(a.ctx, stopTimeout)
				defer cancel()
				if err := a.stopFor(ctx, path); err != nil && a.ctx.Err() == nil {
					a.log.Error("an allocation runs without its volume", "path", path, "error", err.Error())
				}
			})
		}
	}
}

// checkMounts looks for the mounts at the given paths, or for all. One that has
// vanished is no longer ready, its allocation has to be stopped, and the hub is told.
func (a *Agent) checkMounts(paths ...string) error {
	expected := a.mounts(func(m journal.Mount) bool {
		return m.Ready && m.Seen && (len(paths) == 0 || slices.Contains(paths, pathOf(m.Request)))
	})
	missing, err := a.findMissing(expected)
	if err != nil || len(missing) == 0 {
		return err
	}
	var vanished []string
	a.record(func(s *journal.State) {
		for _, m := range missing {
			s.Change(pathOf(m.Request), func(m *journal.Mount) {
				if m.Ready { // or else its unmount has begun since
					m.Withdraw(string(StopMountVanished))
					vanished = append(vanished, pathOf(m.Request))
				}
			})
		}
	})
	for _, path := range vanished {
		a.log.Warn("a mount has vanished, and will be repaired", "path", path)
		a.noteChange()
	}
	return nil
}

// findMissing returns those of mounts that the machine does not have.
func (a *Agent) findMissing(mounts []journal.Mount) ([]journal.Mount, error) {
	// The kernel's table can skip an entry while others change, so it takes two readings to miss one.
	for range 2 {
		table := sync.OnceValues(a.mountPoints)
		var missing []journal.Mount
		for _, m := range mounts {
			present, err := a.present(m, table)
			if err != nil {
				return nil, fmt.Errorf("cannot read the kernel's table of mounts: %w", err)
			}
			if !present {
				missing = append(missing, m)
			}
		}
		mounts = missing
	}
	return mounts, nil
}

func (a *Agent) present(m journal.Mount, table func() (map[string]bool, error)) (bool, error) {
	path := pathOf(m.Request)
	if a.makesNoMounts(m.Request.Plugin) {
		_, err := os.Stat(path)
		return !errors.Is(err, fs.ErrNotExist), nil
	}
	mounted, err := table()
	if err != nil || mounted[path] || !m.Request.Capability.Block {
		return mounted[path], err
	}
	// Most plugins bind a device to its target, but some make a device node or a link there.
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeDevice, nil
}

func (a *Agent) mountPoints() (map[string]bool, error) {
	table, err := mountinfo.GetMounts(mountinfo.PrefixFilter(a.cfg.MountRoot))
	points := make(map[string]bool, len(table))
	for _, mount := range table {
		points[mount.Mountpoint] = true
	}
	return points, err
}

// stopFor stops the allocation of the mount at path, if that mount was withdrawn and it has yet to stop.
func (a *Agent) stopFor(ctx context.Context, path string) error {
	withdrawn := a.mountAt(path)
	if withdrawn.StopCause == "" {
		return nil
	}
	allocation := withdrawn.Request.Allocation
	return a.allocations.inTurn(allocation, func() error {
		cause := a.mountAt(path).StopCause
		if cause == "" {
			return nil // it was stopped meanwhile, and may have started again
		}
		if err := a.stop(ctx, allocation, StopCause(cause)); err != nil {
			return err
		}
		a.record(func(s *journal.State) { s.Change(path, func(m *journal.Mount) { m.StopCause = "" }) })
		return nil
	})
}

// stopAll stops allocations that are over.
func (a *Agent) stopAll(ctx context.Context, allocations []string, _ time.Duration) error {
	return each(allocations, func(allocation string) error {
		return a.allocations.inTurn(allocation, func() error { return a.stop(ctx, allocation, StopOver) })
	})
}

func (a *Agent) stop(ctx context.Context, allocation string, cause StopCause) error {
	if err := a.cfg.Stop(ctx, StopRequest{Allocation: allocation, Cause: cause}); err != nil {
		return fmt.Errorf("allocation %q cannot be stopped on node %q: %w", allocation, a.cfg.Node, err)
	}
	return nil
}

// each runs do for all items at once, and waits for them.
func each[T any](items []T, do func(T) error) error {
	failures := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { failures[i] = do(item) })
	}
	all.Wait()
	return errors.Join(failures...)
}
