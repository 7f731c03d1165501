package work

import (
	"iter"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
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
	if site.Phase != tables.Released && !site.Stray {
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

// List returns the site's claims of some classes.
func (s *Survey) List(classes ...tables.Class) []*tables.Claim {
	var all []*tables.Claim
	for _, class := range classes {
		if s.Oldest[class] != nil {
			all = slices.AppendSeq(all, s.Claims(class))
		}
	}
	return all
}

// Unfinished reports whether the watcher has to look after the site. One with
// a leaving claim counts, since its node may have to be fenced.
func (s *Survey) Unfinished() bool {
	site := s.Site
	return site.Phase != tables.InUse || site.LeftoverMounts.Len() > 0 || s.Oldest.First(tables.UnfinishedClasses...) != nil ||
		site.Attach.IntendsExtra() || site.Stage.IntendsExtra() ||
		site.ExpandTo != 0 && (s.expandable() || !s.t.Format().ChecksSizes())
}

// Wanted reports whether a holder wants the site attached and staged.
func (s *Survey) Wanted() bool {
	return s.Site.Phase == tables.InUse && s.Oldest.First(tables.StartedHolders...) != nil
}

// Unused reports whether only past claims with nothing to unmount are left.
func (s *Survey) Unused() bool { return s.Oldest.Live() == nil && s.Oldest.ToUnmount() == nil }

// Replaced reports whether another machine has taken the ID of the site's node.
func (s *Survey) Replaced() bool { return s.Node.Replaces(s.Site) }

// Detachable reports whether the teardown has come as far as the detach.
func (s *Survey) Detachable() bool {
	return s.Site.Phase == tables.TearingDown && (s.Site.Skipped || s.Site.NodeClean() && s.Oldest.ToUnmount() == nil)
}

// Releasable reports whether the site's last claims can go.
func (s *Survey) Releasable() bool { return s.Detachable() && !s.Site.Attach.MayExist() }

// AwaitsNode reports whether the teardown waits for steps of the site's own node.
func (s *Survey) AwaitsNode() bool {
	return s.Oldest.ToUnmount() != nil || s.Site.Phase == tables.TearingDown && !s.Detachable()
}

// SilentSince returns since when the policy has been waiting for the site's machine,
// which is down or was replaced. It returns zero for any other, and in maintenance.
func (s *Survey) SilentSince() tables.Time {
	switch {
	case s.t.Maintenance != nil:
		return 0
	case s.Replaced():
		return max(s.Node.ChangedAt, s.t.ResumedAt)
	case s.Node.Down() && !s.Node.Silent:
		return max(s.Node.Since, s.t.ResumedAt)
	}
	return 0
}

// ForceDetachAt returns when the policy gives up waiting for the node, or zero.
func (s *Survey) ForceDetachAt() tables.Time {
	after := s.t.Policy.ForceDetachAfter
	givenUpOn := s.Node.Down() && !s.Node.Silent || s.Replaced()
	if after == 0 || s.t.Maintenance != nil || !givenUpOn || !s.AwaitsNode() {
		return 0
	}
	return s.SilentSince().Add(after)
}

// ExpiresAt returns when a site that has nothing left but deadlines may be
// forgotten. It returns false for any other site.
func (s *Survey) ExpiresAt() (tables.Time, bool) {
	a, b := s.Site.Attach, s.Site.Stage
	return max(a.UpUntil, a.DownUntil, b.UpUntil, b.DownUntil), s.Site.Phase == tables.Released && s.Site.NodeClean()
}

// Review reports whether the site needs a checkpoint even though no call was made, and
// what that has to wait for.
func (s *Survey) Review() (wait Wait, needed bool) {
	deadline, expires := s.ExpiresAt()
	switch {
	case s.Releasable() || s.needsTidying() || s.NeedsCorrection(), expires && deadline == 0:
		return Wait{}, true
	case expires:
		return Wait{Settling, deadline}, true
	}
	at := s.ForceDetachAt()
	return Wait{Patience, at}, at != 0
}

// Untidy reports whether one of the site's own steps, its attach or its stage, has
// something that only a checkpoint can clear.
func (s *Survey) Untidy(step tables.Step) bool {
	wanted := s.Wanted()
	if step.IntendsExtra() {
		wanted = s.wantsExtras(step.Intent)
	}
	return s.UntidyUnless(step, wanted)
}

// UntidyFormer is [Survey.Untidy] for the step of a former mount.
func (s *Survey) UntidyFormer(step tables.Step) bool {
	return s.UntidyUnless(step, s.wantsExtras(tables.Down))
}

// UntidyUnless is [tables.Step.NeedsCheckpoint], except that in maintenance every
// intent has lost its purpose.
func (s *Survey) UntidyUnless(step tables.Step, wanted bool) bool {
	return step.NeedsCheckpoint(wanted) || s.t.Maintenance != nil && step.Intent != tables.Idle
}

// UntidyClaims returns the claims whose mounts have something that only a checkpoint can clear.
func (s *Survey) UntidyClaims() []*tables.Claim {
	if s.t.Maintenance == nil {
		return s.List(tables.Interrupted, tables.Abandoned)
	}
	return slices.DeleteFunc(s.List(tables.UnfinishedClasses...), func(c *tables.Claim) bool { return !s.UntidyUnless(c.Mount, true) })
}

func (s *Survey) needsTidying() bool {
	site := s.Site
	return s.Untidy(site.Attach) || s.Untidy(site.Stage) || len(s.UntidyClaims()) > 0 ||
		slices.ContainsFunc(site.LeftoverMounts.Stirred(), func(m tables.LeftMount) bool { return s.UntidyUnless(m.Mount, false) }) ||
		slices.ContainsFunc(site.FormerMounts, func(m tables.LeftMount) bool { return s.UntidyFormer(m.Mount) })
}

// HasUntriedIntent reports whether a call is intended that has no failure on record.
func (s *Survey) HasUntriedIntent() bool {
	untried := func(step tables.Step) bool { return step.Intent != tables.Idle && step.Failure == nil }
	untriedMount := func(m tables.LeftMount) bool { return untried(m.Mount) }
	return untried(s.Site.Attach) || untried(s.Site.Stage) ||
		slices.ContainsFunc(s.Site.LeftoverMounts.Stirred(), untriedMount) || slices.ContainsFunc(s.Site.FormerMounts, untriedMount) ||
		slices.ContainsFunc(s.List(tables.UnfinishedClasses...), func(c *tables.Claim) bool { return untried(c.Mount) })
}
