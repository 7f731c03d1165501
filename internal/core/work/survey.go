package work

import (
	"iter"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Survey is a site joined to its claims and its node.
type Survey struct {
	Site   *tables.Site
	Oldest tables.OldestByClass
	Node   *tables.Node // the record that the site was made under; nil if deleted

	t *tables.Tables
}

// NewSurvey surveys a site.
func NewSurvey(t *tables.Tables, site *tables.Site) *Survey {
	s := &Survey{Site: site, Node: t.Record(site.Node), t: t}
	if site.Phase != tables.Released {
		s.Oldest = t.OldestClaims(site.Node, site.Volume.Key())
	}
	return s
}

// Claims yields the site's claims of one class, oldest first.
func (s *Survey) Claims(class tables.Class) iter.Seq[*tables.Claim] {
	return func(yield func(*tables.Claim) bool) {
		first := s.Oldest[class]
		if first == nil || !yield(first) {
			return
		}
		for c := range s.t.ClaimsAt(s.Site.Node, first.Key.Volume, class).All {
			if c.Key != first.Key && !yield(c) {
				return
			}
		}
	}
}

// List returns the site's claims from one class to another.
func (s *Survey) List(first, last tables.Class) []*tables.Claim {
	var all []*tables.Claim
	for class := first; class <= last; class++ {
		if s.Oldest[class] != nil {
			all = slices.AppendSeq(all, s.Claims(class))
		}
	}
	return all
}

// Unfinished reports whether the watcher has to look after the site. One with
// a leaving claim counts, since its node may have to be fenced.
func (s *Survey) Unfinished() bool {
	return s.Site.Phase != tables.InUse || len(s.Site.Mounts) > 0 || s.Oldest.First(tables.Interrupted, tables.Mounting) != nil
}

// Wanted reports whether a holder wants the site attached and staged.
func (s *Survey) Wanted() bool { return s.Oldest.First(tables.Mounting, tables.Mounted) != nil }

// Detachable reports whether the teardown has come as far as the detach.
func (s *Survey) Detachable() bool {
	return s.Site.Phase == tables.TearingDown && (s.Site.Skipped || s.Site.NodeClean())
}

// Releasable reports whether the site's last claims can go.
func (s *Survey) Releasable() bool { return s.Detachable() && !s.Site.Attach.MayExist() }

// AwaitsNode reports whether past claims wait for steps of the site's own node.
func (s *Survey) AwaitsNode() bool {
	return s.Oldest.ToUnmount() != nil || s.Site.Phase == tables.TearingDown && !s.Detachable()
}

// ForceDetachAt returns when the policy gives up waiting for the node, or zero.
func (s *Survey) ForceDetachAt() tables.Time {
	if after := s.t.Policy.ForceDetachAfter; after > 0 && s.Node.Down() && s.AwaitsNode() {
		return s.Node.Since.Add(after)
	}
	return 0
}

// ExpiresAt returns when a site that has nothing left but deadlines may be
// forgotten. It returns false for any other site.
func (s *Survey) ExpiresAt() (tables.Time, bool) {
	a, b := s.Site.Attach, s.Site.Stage
	return max(a.UpUntil, a.DownUntil, b.UpUntil, b.DownUntil), s.Site.Phase == tables.Released && s.Site.NodeClean()
}

// ReviewAt returns when the site needs a checkpoint even though no call was
// made: a time no later than now if it does already, zero if it never will.
func (s *Survey) ReviewAt(now tables.Time) tables.Time {
	if s.Releasable() || s.stepNeedsCheckpoint() {
		return now
	}
	if at, ok := s.ExpiresAt(); ok {
		return max(at, now)
	}
	return s.ForceDetachAt()
}

func (s *Survey) stepNeedsCheckpoint() bool {
	return s.Site.Attach.NeedsCheckpoint(s.Wanted()) || s.Site.Stage.NeedsCheckpoint(s.Wanted()) ||
		s.Oldest[tables.Interrupted] != nil || s.Oldest[tables.Abandoned] != nil ||
		slices.ContainsFunc(s.Site.Mounts, func(m tables.LeftMount) bool { return m.Mount.NeedsCheckpoint(false) })
}

// HasUntriedIntent reports whether a call is intended that has no failure on record.
func (s *Survey) HasUntriedIntent() bool {
	untried := func(step tables.Step) bool { return step.Intent != tables.Idle && step.Failure == nil }
	return untried(s.Site.Attach) || untried(s.Site.Stage) ||
		slices.ContainsFunc(s.Site.Mounts, func(m tables.LeftMount) bool { return untried(m.Mount) }) ||
		slices.ContainsFunc(s.List(tables.Interrupted, tables.Mounting), func(c *tables.Claim) bool { return untried(c.Mount) })
}

// Tasks yields the calls that the site needs and whose turn has come, in the
// order of preference. Each may still have an obstacle.
func (s *Survey) Tasks(yield func(Task) bool) {
	site := s.Site
	if s.Detachable() && site.Attach.MayExist() && !yield(s.SiteTask(structs.CallDetach)) {
		return
	}
	for c := range s.Claims(tables.Unmounting) {
		if !yield(s.ClaimTask(structs.CallUnmount, c)) {
			return
		}
	}
	for _, m := range site.Mounts {
		if !yield(s.LeftoverTask(m)) {
			return
		}
	}
	switch {
	case site.Phase != tables.InUse:
		if site.Stage.MayExist() && len(site.Mounts) == 0 {
			yield(s.SiteTask(structs.CallUnstage))
		}
	case s.Oldest[tables.Mounting] == nil:
	case !site.Mountable():
		yield(s.SiteTask(site.Next()))
	default:
		for c := range s.Claims(tables.Mounting) {
			if !yield(s.ClaimTask(structs.CallMount, c)) {
				return
			}
		}
	}
}

// Next picks the call to make now: a first attempt before a retry, and the
// retry that has waited longest, so that one failing step starves no other.
// With none, wake is when time alone will bring one, or zero.
func (s *Survey) Next(now tables.Time) (next Task, found bool, wake tables.Time) {
	for task := range s.Tasks {
		due := task.Due()
		switch {
		case task.Obstacle != "":
		case due > now:
			wake = Earliest(wake, due)
		case task.Step.Failure == nil:
			return task, true, 0
		case !found || task.Step.Failure.Index < next.Step.Failure.Index:
			next, found = task, true
		}
	}
	return next, found, wake
}

// Earliest returns the earlier of two times, where zero means never.
func Earliest(a, b tables.Time) tables.Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
