package work

import (
	"cmp"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// SameOptions reports whether two specifications give a driver the same values to
// set up with. The secret reference is not among them, as it is always the present one.
func SameOptions(a, b *structs.Volume) bool {
	return a == b || a.FSType == b.FSType && slices.Equal(a.MountFlags, b.MountFlags) && maps.Equal(a.Context, b.Context)
}

// Outdated reports whether a site that was made now would differ from this one,
// which must have a claim.
func (s *Survey) Outdated() bool {
	site := s.Site
	if !s.t.Format().AppliesCorrections() || s.Node == nil {
		return false
	}
	plugin := s.t.Plugin(site.Volume.Plugin).Spec
	return !SameOptions(site.Volume, s.t.Volume(site.Volume.Key()).Spec) || s.Replaced() ||
		site.ExternalNodeID != s.Node.Instance(plugin.ID).Spec.ExternalNodeID ||
		site.Attaches != plugin.Attach || (site.StagingPath != "") != plugin.Stage
}

// Rebuildable reports whether the site can be torn down and set up anew: a holder
// waits for its mount, and no allocation can be using one.
func (s *Survey) Rebuildable() bool {
	if !s.wantsSetUp() || s.Oldest[tables.Mounted] != nil || s.t.Maintenance != nil {
		return false
	}
	live := s.List(tables.LiveClasses...)
	if s.Replaced() {
		// What is on the old machine cannot be undone from here.
		return s.Site.NodeClean() && s.Oldest.ToUnmount() == nil &&
			!slices.ContainsFunc(live, func(c *tables.Claim) bool { return c.Mount.MayExist() })
	}
	return !slices.ContainsFunc(live, (*tables.Claim).InUse)
}

// OutdatedClaims returns the holders that would be mounted with options that the
// volume no longer has, and that nothing can be using.
func (s *Survey) OutdatedClaims() []*tables.Claim {
	if !s.wantsSetUp() || s.t.Maintenance != nil || s.Replaced() {
		return nil
	}
	present := s.t.Volume(s.Site.Volume.Key()).Spec
	return slices.DeleteFunc(s.List(tables.Mounting), func(c *tables.Claim) bool {
		return c.InUse() || SameOptions(cmp.Or(c.Volume, s.Site.Volume), present)
	})
}

// NeedsCorrection reports whether a change to the volume, the node or the plugin has
// yet to reach a holder that is not mounted.
func (s *Survey) NeedsCorrection() bool {
	if !s.t.Format().AppliesCorrections() || !s.wantsSetUp() {
		return false
	}
	if s.Outdated() {
		return s.Rebuildable() || len(s.OutdatedClaims()) > 0
	}
	// The site is current, so only a claim with values of its own can be outdated.
	return s.Site.MixedOptions && len(s.OutdatedClaims()) > 0
}
