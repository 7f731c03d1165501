package work

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Task is one call that a site needs.
type Task struct {
	Call structs.Call
	Step tables.Step

	// These are set for a mount or an unmount.
	Claim      structs.ClaimKey
	TargetPath string
	ReadOnly   bool

	// Node is the node that takes the call or that it is made for, and may be
	// nil. Controller is set for an attach or a detach.
	Node       *tables.Node
	Controller string

	// Obstacle is set if there is nobody to call.
	Obstacle structs.Obstacle

	// revived is the index at which whoever takes the call last came back.
	revived uint64
}

// Intended reports whether the call may be made: its intent is on record.
func (t Task) Intended() bool { return t.Step.Intent == Direction(t.Call) }

// SettleUntil returns when the opposite call can no longer land. Only teardown has
// to wait: a site is never set up again once that has begun.
func (t Task) SettleUntil() tables.Time {
	if Direction(t.Call) == tables.Down {
		return t.Step.UpUntil
	}
	return 0
}

// Due returns the earliest time for the call.
func (t Task) Due() tables.Time { return max(t.SettleUntil(), RetryAt(t.Step.Failure, t.revived)) }

// RetryAt returns when to retry after f, which may be nil. The backoff is
// waived if the leader or the callee has come back since.
func RetryAt(f *tables.Failure, revived uint64) tables.Time {
	if f == nil || f.Index < revived {
		return 0
	}
	return f.NextTry
}

// SiteTask describes the site's attach, stage, unstage or detach.
func (s *Survey) SiteTask(call structs.Call) Task {
	if call == structs.CallAttach || call == structs.CallDetach {
		return s.controllerTask(Task{Call: call, Step: s.Site.Attach})
	}
	return s.nodeTask(Task{Call: call, Step: s.Site.Stage}, s.Site.Skipped)
}

// ClaimTask describes a claim's mount or unmount.
func (s *Survey) ClaimTask(call structs.Call, c *tables.Claim) Task {
	return s.nodeTask(Task{Call: call, Step: c.Mount, Claim: c.Key, TargetPath: c.TargetPath, ReadOnly: c.ReadOnly}, false)
}

// LeftoverTask describes the unmount of a mount that was skipped.
func (s *Survey) LeftoverTask(m tables.LeftMount) Task {
	task := Task{Call: structs.CallUnmount, Step: m.Mount, Claim: m.Claim, TargetPath: m.TargetPath, ReadOnly: m.ReadOnly}
	return s.nodeTask(task, true)
}

// nodeTask finds the node to call. A leftover can be undone by whichever node
// the machine now is. Other steps need the site's own record: that another is
// ready does not show that this one's allocations have stopped.
func (s *Survey) nodeTask(task Task, leftover bool) Task {
	plugin := s.Site.Volume.Plugin
	serves := func(n *tables.Node) bool { return n.Ready() && n.Instance(plugin).Healthy() }

	task.Node = s.Node
	if leftover && !serves(task.Node) {
		for _, n := range s.t.NodesAround(s.Site) {
			if n.Ready() && !serves(task.Node) {
				task.Node = n
			}
		}
	}
	switch {
	case !task.Node.Ready():
		task.Obstacle = structs.ObstacleNodeDown
	case !serves(task.Node):
		task.Obstacle = structs.ObstaclePluginUnhealthy
	default:
		task.revived = max(s.t.EpochIndex, task.Node.Revived, task.Node.Instance(plugin).Revived)
	}
	return task
}

func (s *Survey) controllerTask(task Task) Task {
	plugin := s.t.Plugin(s.Site.Volume.Plugin)
	healthy := s.t.HealthyControllers(plugin)
	task.Node = s.Node
	switch {
	case task.Call == structs.CallAttach && !s.Node.Ready():
		task.Obstacle = structs.ObstacleNodeDown
	case len(healthy) == 0:
		task.Obstacle = structs.ObstacleControllerUnhealthy
	default:
		turn := 0
		if f := task.Step.Failure; f != nil {
			turn = f.Attempts
		}
		task.Controller = healthy[turn%len(healthy)].ID
		task.revived = max(s.t.EpochIndex, plugin.Revived)
		if task.Call == structs.CallAttach {
			task.revived = max(task.revived, s.Node.Revived)
		}
	}
	return task
}
