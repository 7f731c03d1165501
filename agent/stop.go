package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

const (
	// stopTimeout is how long one attempt to stop an allocation for a lost mount may take.
	stopTimeout = time.Minute

	// maxUsersNamed keeps a blocker short.
	maxUsersNamed = 3

	// The users of a volume that is held up are looked for again once in this many checks.
	checksPerLook = 2
)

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

// stop does nothing for an agent that has no Stop. Either way, [Agent.checkUnused] has the last word.
func (a *Agent) stop(ctx context.Context, allocation string, cause StopCause) error {
	if a.cfg.Stop == nil {
		return nil
	}
	if err := a.cfg.Stop(ctx, StopRequest{Allocation: allocation, Cause: cause}); err != nil {
		return fmt.Errorf("allocation %q cannot be stopped on node %q: %w", allocation, a.cfg.Node, err)
	}
	return nil
}

// checkCanTell refuses to take a lost allocation to have stopped, if the agent can neither stop it nor see that it has.
func (a *Agent) checkCanTell(r structs.NodeRequest) error {
	handedOut := a.mountAt(r.TargetPath).Seen || a.isStranger(r.TargetPath)
	if a.cfg.Stop != nil || a.blind == nil || !handedOut {
		return nil
	}
	return fmt.Errorf("allocation %q may still run on node %q, whose agent has no way to stop it, and cannot see every process, as %w; "+
		"give the agent a stop program, or force-release the volume once you know that it has stopped", r.Allocation, a.cfg.Node, a.blind)
}

// checkUnused returns an error if r would undo the last use of a volume's storage while a process
// still has that. The plugin's success would prove nothing: a container keeps its own mount of it.
// It reports whether the stage was looked at too.
func (a *Agent) checkUnused(ctx context.Context, r structs.NodeRequest) (withStage bool, _ error) {
	path := journal.Path(r)
	a.held.Delete(path)
	if a.mountAt(path).Vacated || r.TargetPath == "" && a.makesNoMounts(r.Plugin) {
		return false, nil
	}
	ours, err := a.made(ctx, r)
	if err != nil {
		return false, err
	}
	siblings := a.mounts(func(m *journal.Mount) bool {
		return m.Ready && diskOf(m.Request.Attachment) == diskOf(r.Attachment) && m.Request.TargetPath != "" && m.Request.TargetPath != path
	})
	shared := func(m journal.Mount) bool { return len(m.Made) > 0 && m.Made[0].Source == ours[0].Source }
	if ours == nil || slices.ContainsFunc(siblings, shared) {
		return false, nil // a sibling's processes cannot be told from these, and its own unmount looks for both
	}
	if withStage = r.TargetPath != "" && r.StagingPath != "" && len(siblings) == 0 && !a.makesNoMounts(r.Plugin); withStage {
		stage, err := a.made(ctx, stageOf(r))
		if err != nil {
			return false, err
		}
		ours = slices.Concat(ours, stage)
	}

	users, err := a.kernel.Users(ours)
	if err != nil || len(users) == 0 {
		return withStage, err
	}
	a.held.Store(path, heldMount{r.Volume, ours})
	var named []string
	for _, user := range users[:min(len(users), maxUsersNamed)] {
		named = append(named, user.String())
	}
	if more := len(users) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return false, fmt.Errorf("the volume is still in use on node %q, and is released once that ends: %s", a.cfg.Node, strings.Join(named, "; "))
}

// heldMount is one whose teardown a process has held up.
type heldMount struct {
	volume structs.VolumeKey
	ours   []machine.Mount
}

// watchHeld tells the hub when such a process has ended. The leader's retries may be minutes apart by then.
func (a *Agent) watchHeld() {
	for pause(a.ctx, checksPerLook*a.cfg.CheckInterval) {
		var looks sync.WaitGroup // at once, so that they share the list of processes
		for path, value := range a.held.Range {
			held := value.(heldMount)
			looks.Go(func() {
				if users, err := a.kernel.Users(held.ours); err == nil && len(users) == 0 {
					a.held.Delete(path)
					a.freed.Store(held.volume, true)
					a.noteChange()
				}
			})
		}
		looks.Wait()
	}
}

// takeFreed is [link.Report].Freed.
func (a *Agent) takeFreed() (volumes []structs.VolumeKey) {
	for volume := range a.freed.Range {
		a.freed.Delete(volume)
		volumes = append(volumes, volume.(structs.VolumeKey))
	}
	return volumes
}

// made returns what was found at the path of r. If the journal does not say, it looks now.
func (a *Agent) made(ctx context.Context, r structs.NodeRequest) ([]machine.Mount, error) {
	path := journal.Path(r)
	entry := a.mountAt(path)
	if entry.Made != nil {
		return entry.Made, nil
	}
	found, err := a.look(ctx, r)
	if errors.Is(err, machine.ErrGone) {
		return a.hidden(r), nil
	}
	handedOut := entry.Seen || a.isStranger(path)
	if err != nil && handedOut && !errors.Is(err, machine.ErrDead) {
		return nil, fmt.Errorf("cannot tell who uses the mount at %q: %w", path, err)
	}
	return found, nil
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
