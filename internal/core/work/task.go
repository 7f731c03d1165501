package work

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Task is one call that a site needs.
type Task struct {
	Call structs.Call
	Step tables.Step

	// Volume has the values to send, bar the secret reference: see [SecretRef].
	Volume *structs.Volume

	// These are set for a mount, an unmount or a node-expand.
	Claim      structs.ClaimKey
	TargetPath string
	ReadOnly   bool

	// Owner is that of the mount, or for a stage that of the oldest claim that waits for it.
	Owner *structs.Owner

	// Leftover says that the call undoes what no claim answers for.
	Leftover bool

	// Node is the node that takes the call or that it is made for, and may be nil.
	Node *tables.Node

	// Obstacle is set if the call cannot be made: mostly, there is nobody to call.
	Obstacle structs.Obstacle

	// AwaitsCheckpoint says that the call cannot be intended before the next checkpoint.
	AwaitsCheckpoint bool

	// revived is the index at which whoever takes the call last came back.
	revived uint64
}

// OnController reports whether the call goes to a controller, and not to a node.
func (t Task) OnController() bool { return KindOf(t.Call).OnController }

// Extra reports whether the call repeats a step that is confirmed.
func (t Task) Extra() bool { return t.Step.Repeats(Direction(t.Call)) }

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

// RetryAt returns when the call's backoff ends, or zero if it has none.
func (t Task) RetryAt() tables.Time { return RetryAt(t.Step.Failure, t.revived) }

// Due returns the earliest time for the call.
func (t Task) Due() tables.Time { return max(t.SettleUntil(), t.RetryAt()) }

// RetryAt returns when to retry after f, which may be nil. The backoff is
// waived if the leader or the callee has come back since.
func RetryAt(f *tables.Failure, revived uint64) tables.Time {
	if f == nil || f.Index < revived {
		return 0
	}
	return f.NextTry
}

// SecretRef returns the secret reference for a site's calls. Unlike the other values it
// is the present one, as the secret that the set-up used may have been revoked.
func SecretRef(t *tables.Tables, site *tables.Site) string {
	if v := t.VolumeOfDisk(site.Key().Disk()); v != nil && t.Format().AppliesCorrections() {
		return v.Spec.SecretRef
	}
	return site.Volume.SecretRef
}

// siteTask describes the site's attach, stage, unstage or detach.
func (s *Survey) siteTask(call structs.Call) Task {
	site := s.Site
	if KindOf(call).OnController {
		return s.toController(Task{Call: call, Step: site.Attach, Volume: site.Volume})
	}
	task := Task{Call: call, Step: site.Stage, Volume: site.Volume, Leftover: site.Skipped}
	if first := s.Oldest[tables.Mounting]; first != nil && call == structs.CallStage {
		task.Owner = first.Owner
	}
	return s.toNode(task)
}

// mountTask describes a call on one mount.
func (s *Survey) mountTask(call structs.Call, m tables.LeftMount, leftover bool) Task {
	return s.toNode(Task{
		Call: call, Step: m.Mount, Volume: cmp.Or(m.Volume, s.Site.Volume),
		Claim: m.Claim, TargetPath: m.TargetPath, ReadOnly: m.ReadOnly, Owner: m.Owner, Leftover: leftover,
		AwaitsCheckpoint: call == structs.CallUnmount && !leftover && m.Mount.NeedsCheckpoint(m.Mount.IntendsExtra()),
	})
}

// expandable reports whether the node's part of an expansion is to be done, and can be.
func (s *Survey) expandable() bool { return s.Site.ExpandTo != 0 && s.expandsThrough() != nil }

// expandsThrough returns a writer that is mounted, as a file system cannot be grown through
// a read-only mount. Level 2 makes do with a reader. It returns nil if there is none.
func (s *Survey) expandsThrough() *tables.Claim {
	for c := range s.Claims(tables.Mounted) {
		if !c.ReadOnly {
			return c
		}
	}
	if s.t.Format().ChecksSizes() {
		return nil
	}
	return s.Oldest[tables.Mounted]
}

// expandTask describes the node's part of an expansion.
func (s *Survey) expandTask() Task {
	m := s.expandsThrough().AsLeftMount()
	m.Mount = tables.Step{Intent: tables.Up, Failure: s.Site.ExpandFailure}
	return s.mountTask(structs.CallNodeExpand, m, false)
}

// toNode finds the node to call. A leftover can be undone by whichever node
// the machine now is. Other steps need the site's own record: that another is
// ready does not show that this one's allocations have stopped.
func (s *Survey) toNode(task Task) Task {
	plugin := s.Site.Volume.Plugin
	serves := func(n *tables.Node) bool { return n.Ready() && n.Instance(plugin).Healthy() }

	task.Node = s.Node
	if task.Leftover && !serves(task.Node) && !s.Replaced() {
		for _, n := range s.t.NodesAround(s.Site) {
			if n.Ready() && !serves(task.Node) {
				task.Node = n
			}
		}
	}
	task.Obstacle = s.machineObstacle(task)
	switch {
	case task.Obstacle != "":
	case !serves(task.Node):
		task.Obstacle = structs.ObstaclePluginUnhealthy
	case s.t.RestoreSettleTime != 0:
		task.Obstacle = structs.ObstacleSettling
	default:
		task.revived = max(s.t.EpochIndex, task.Node.RevivedIndex, task.Node.Instance(plugin).RevivedIndex)
	}
	return task
}

func (s *Survey) toController(task Task) Task {
	plugin := s.t.Plugin(s.Site.Volume.Plugin)
	task.Node = s.Node
	task.Obstacle = cmp.Or(s.machineObstacle(task), s.Home().Obstacle(task.Call))
	if task.Obstacle == "" {
		task.revived = max(s.t.EpochIndex, plugin.RevivedIndex)
		if task.Call == structs.CallAttach {
			task.revived = max(task.revived, s.Node.RevivedIndex)
		}
	}
	return task
}

// machineObstacle returns what keeps a call from being made on or for the task's
// node. A detach needs nothing of the machine.
func (s *Survey) machineObstacle(task Task) structs.Obstacle {
	switch {
	case s.t.Maintenance != nil:
		return structs.ObstacleMaintenance
	case task.Call == structs.CallDetach:
		return s.Hold(task).Obstacle
	case s.Replaced():
		return structs.ObstacleMachineReplaced
	case !task.Node.Ready():
		return structs.ObstacleNodeDown
	case task.Node.Fencing() && Direction(task.Call) == tables.Up:
		return structs.ObstacleCallPending
	}
	return s.Hold(task).Obstacle
}

// Hold returns what keeps a claim's set-up from going on, if it was found after the claim
// started. An unstage or a detach waits for a mount that another node has on the machine.
func (s *Survey) Hold(task Task) admission.Hold {
	if task.Call == structs.CallUnstage || task.Call == structs.CallDetach {
		return s.deferredMount()
	}
	first := s.Oldest[tables.Mounting]
	if first == nil || Direction(task.Call) != tables.Up {
		return admission.Hold{}
	}
	use := admission.UseOf(first)
	if task.Call == structs.CallMount {
		use.ReadOnly = task.ReadOnly
	}
	return use.HoldAgainst(s.t, s.Site.Key(), "")
}

// deferredMount returns a mount at the site that cannot be made part of it yet.
func (s *Survey) deferredMount() admission.Hold {
	for _, f := range s.t.OpenMountsOf(s.Site.Key().Disk(), "") {
		if f.Mount != nil && f.Mount.Deferred && f.Site() == s.Site.Key() && f.Node != s.Site.Node.ID {
			return admission.Hold{Obstacle: structs.ObstacleReportedMount, Finding: f}
		}
	}
	return admission.Hold{}
}
