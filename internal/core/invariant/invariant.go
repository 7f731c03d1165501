// Package invariant states what must hold of the store after every command.
package invariant

import (
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Check returns the first invariant that t breaks, or nil.
func Check(t *tables.Tables) error {
	for c := range t.Claims().All {
		if err := checkClaim(t, c); err != nil {
			return fmt.Errorf("the claim of allocation %q on volume %q %w", c.Key.Allocation, c.Key.Volume, err)
		}
	}
	for v := range t.Volumes().All {
		if err := checkVolume(t, v); err != nil {
			return fmt.Errorf("volume %q %w", v.Spec.Key(), err)
		}
	}
	for s := range t.Sites().All {
		if err := checkSite(t, s); err != nil {
			return fmt.Errorf("disk %q on machine %q %w", s.Volume.ExternalID, s.ExternalNodeID, err)
		}
	}
	for r := range t.Resources().All {
		if err := checkResource(t, r); err != nil {
			return fmt.Errorf("%v %w", r.Key, err)
		}
	}
	for _, f := range t.OpenMounts(t.Findings()) {
		if f.Mount == nil || !f.Mount.Deferred {
			continue
		}
		if n := t.Node(f.Node); n == nil || t.SiteOnNode(n.Ref, f.Disk()) == nil {
			return fmt.Errorf("the mount of disk %q on node %q waits for a site that has gone", f.ExternalID, f.Node)
		}
	}
	for l := range t.AllLabeled().All {
		if !t.Has(l.Key) {
			return fmt.Errorf("the labels %q outlive their record", l.Labels)
		}
	}
	for n := range t.Nodes().All {
		for _, instance := range n.Instances {
			if held, attached := t.Load(n, &instance); held != instance.Held || attached != instance.Attached {
				return fmt.Errorf("node %q counts %d held and %d attached volumes of plugin %q, and has %d and %d",
					n.Ref.ID, instance.Held, instance.Attached, instance.Spec.Plugin, held, attached)
			}
		}
	}
	return nil
}

// Missed reports whether a claim has missed a transition: its recorded standing is
// out of date, or it waits although nothing is in its way.
func Missed(t *tables.Tables, c *tables.Claim) bool {
	if standing, _ := t.Denormalize(c); standing != c.Standing {
		return true
	}
	if c.Class() != tables.Waiting {
		return false
	}
	wait, _ := admission.Start(t, c)
	return wait.Obstacle == ""
}

func checkClaim(t *tables.Tables, c *tables.Claim) error {
	switch {
	case t.Volume(c.Key.Volume) == nil:
		return errors.New("has no volume")
	case lacksPlugin(t.Record(c.Node), c.Site.Plugin):
		return errors.New("is on a node that never had its plugin")
	case Missed(t, c):
		return errors.New("was not denormalized or started when it should have been")
	case !c.Started() && c.Standing == tables.Past:
		return errors.New("is past and holds nothing, but was not dropped")
	case !c.Started():
		return nil
	}
	switch s := t.Site(c.Site); {
	case !s.Attached() || s.Node != c.Node || s.Capability != c.Capability:
		return errors.New("is started without an attachment of its node and capability")
	case c.Standing != tables.Past && s.Phase != tables.InUse && (c.InUse() || c.Mount.MayExist() || !t.Format().MendsSteps()):
		return errors.New("is not past and may be in use, but its attachment is being torn down")
	case c.Class() == tables.Mounted && !s.Mountable():
		return errors.New("is mounted, but not attached and staged")
	}
	return nil
}

// lacksPlugin reports whether n exists without even a removed instance of a plugin.
func lacksPlugin(n *tables.Node, plugin string) bool { return n != nil && n.Instance(plugin) == nil }

func checkVolume(t *tables.Tables, v *tables.Volume) error {
	var holders, started []*tables.Claim
	claims := t.ClaimsOfVolume(v.Spec.Key()).List()
	for _, c := range claims {
		if c.Standing == tables.Holder {
			holders = append(holders, c)
		}
		if c.Started() {
			started = append(started, c)
		}
		if (v.Status == structs.VolumeDeregistering || v.Status == structs.VolumeDeleting) && c.Standing != tables.Past {
			return errors.New("is on its way out with a claim that is not past")
		}
	}
	switch {
	case v.Status == structs.VolumeDeregistering && len(claims) == 0:
		return errors.New("is deregistering and has no claim, but was not removed")
	case v.Spec.ExternalID == "" && t.Resource(tables.VolumeResource(v.Spec.Key())) == nil:
		return errors.New("has no disk, and none is being made")
	case v.Rollback != nil && !rollbackIsOpen(t, v.Rollback):
		return errors.New("is in a rollback that has lost one of its volumes, or should have ended")
	case v.Spec.ExternalID != "" && t.VolumeOfDisk(v.Disk()) != v:
		return errors.New("shares its disk with another volume")
	}
	return errors.Join(checkSharing(holders), checkSharing(started))
}

func rollbackIsOpen(t *tables.Tables, r *structs.Rollback) bool {
	for _, key := range []structs.VolumeKey{r.Volume, r.KeepAs} {
		if v := t.Volume(key); v == nil || v.Rollback == nil || *v.Rollback != *r {
			return false
		}
	}
	return !t.Resource(tables.VolumeResource(r.KeepAs)).Ready || t.Usage(r.Volume).Started != nil
}

// checkSharing holds each claim against the first, and against the last writer.
func checkSharing(claims []*tables.Claim) error {
	var writer *tables.Claim
	for i, c := range claims {
		if use := admission.UseOf(c); i > 0 && (!use.SharesWith(claims[0], c.Node) || !use.SharesWith(writer, c.Node)) {
			return fmt.Errorf("is shared by allocation %q against its access mode, %s", c.Key.Allocation, c.Capability)
		}
		if !c.ReadOnly {
			writer = c
		}
	}
	return nil
}

func checkSite(t *tables.Tables, site *tables.Site) error {
	s := work.NewSurvey(t, site)
	switch {
	case site.ExternalNodeID == "":
		return errors.New("has no external node ID")
	case lacksPlugin(s.Node, site.Volume.Plugin):
		return errors.New("was set up by a node that never had its plugin")
	case t.SiteOnNode(site.Node, site.Key().Disk()) != site:
		return errors.New("is recorded twice under one node")
	case site.Unfinished != s.Unfinished():
		return errors.New("is wrongly marked for the watcher")
	case site.Attached() && !site.Stray && s.Oldest.Started() == nil:
		return errors.New("is attached for no claim")
	case !site.Attached() && site.Attach.MayExist():
		return errors.New("was released while it may be attached")
	case site.Phase == tables.InUse && s.Unused() && t.Maintenance == nil:
		return errors.New("is unused, but not being torn down")
	case site.Attached() && !site.Skipped && !s.Node.Ready() && !s.Node.Down() && !s.Replaced():
		return errors.New("waits for a node that was fenced or deleted")
	case site.Skipped && s.Replaced() && s.Oldest.Live() == nil:
		return errors.New("was given up on, but is still filed under the machine that replaced its own")
	case site.Attach.Intent == tables.Down && !s.Detachable():
		return errors.New("has a detach intended before its node steps are undone or skipped")
	}
	return nil
}

func checkResource(t *tables.Tables, r *tables.Resource) error {
	v := t.Volume(r.Key.VolumeKey())
	switch {
	case !r.Key.Snapshot && (v == nil || v.Disk() != r.Disk()):
		return errors.New("is provisioned as another disk than it is registered as")
	case !r.Key.Snapshot && r.Deleting != (v.Status == structs.VolumeDeleting):
		return errors.New("has a status that differs from what is being done to its disk")
	case r.Step.Intent == tables.Down && !r.Key.Snapshot && t.ClaimsOfVolume(v.Spec.Key()).First() != nil:
		return errors.New("has a delete intended while it has a claim")
	case r.Copying() && t.Resource(r.Source) == nil && t.Volume(r.Source.VolumeKey()) == nil:
		return errors.New("is being copied from a source that is gone")
	}
	return nil
}
