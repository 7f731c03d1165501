package admission

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Wait is what keeps an admitted claim waiting. The zero value is nothing.
type Wait struct {
	Obstacle structs.Obstacle
	Claim    *tables.Claim   // the started claim that the access mode cannot share with
	Site     *tables.Site    // or the site that is in the way
	Finding  *tables.Finding // or the mount or attachment that has no record

	// Resource is the volume's, if it is being created or expanded. Unreachable says
	// that its disk was made where the claim's node cannot reach it.
	Resource    *tables.Resource
	Unreachable bool

	// Rollback is set if the volume is to get another disk first.
	Rollback *structs.Rollback
}

// Start judges a waiting claim. If nothing is in its way, it also returns the site
// that the claim would join, which is nil if a new one is needed.
func Start(t *tables.Tables, c *tables.Claim) (Wait, *tables.Site) {
	d := Demand{t: t, Use: UseOf(c), Key: c.Key.Volume}
	d.survey(c.Site.Disk())
	if t.Counts.Resources > 0 { // or no volume is being made or rolled back
		d.Volume = t.Volume(d.Key)
	}
	if d.Resource != nil {
		d.topologies = segmentsOf(d.Volume.Spec.Topologies)
	}
	return d.start(t.Record(c.Node), 0)
}

// Prediction is how the admitted demands of one allocation would fare on a node.
type Prediction struct {
	// Wait and Demand are those of the first claim that would wait.
	Wait   Wait
	Demand *Demand

	// Attached counts the volumes that the node has attached already, and in good order.
	Attached int
}

// Predict judges admitted demands as [Start] would judge their claims, in order.
func Predict(demands []*Demand, n *tables.Node) Prediction {
	var p Prediction
	var room [8]tables.PluginName
	opened := room[:0] // the plugin of each slot that an earlier demand would fill
	for _, d := range demands {
		taken := 0
		for _, plugin := range opened {
			if plugin == d.plugin {
				taken++
			}
		}
		wait, site := d.start(n, taken)
		if site != nil && site.Attach.Failure == nil && !site.Unsound {
			p.Attached++
		}
		switch {
		case wait.Obstacle == "" && site == nil:
			opened = append(opened, d.plugin)
		case wait.Obstacle != "" && p.Demand == nil:
			p.Wait, p.Demand = wait, d
		}
	}
	return p
}

// start also returns the node's own attachment of the disk, if that is in use,
// even when the claim has to wait. taken counts slots that are spoken for.
func (d *Demand) start(n *tables.Node, taken int) (Wait, *tables.Site) {
	instance := n.InstanceOf(d.plugin)
	own, other := d.sites(n, instance)
	var usable *tables.Site
	if own != nil && own.Phase == tables.InUse && own.ExternalNodeID == instance.Spec.ExternalNodeID && !n.Replaces(own) {
		usable = own
	}

	resource, hold := d.Resource, d.HoldAgainst(d.t, d.siteOn(instance), n.Ref.ID)
	switch {
	case d.t.Maintenance != nil:
		return Wait{Obstacle: structs.ObstacleMaintenance}, usable
	case d.Volume != nil && d.Volume.Rollback != nil:
		return Wait{Obstacle: structs.ObstacleProvisioning, Rollback: d.Volume.Rollback}, usable
	case resource != nil && !resource.Ready:
		return Wait{Obstacle: structs.ObstacleProvisioning, Resource: resource}, usable
	case resource != nil && resource.Name != "" && !reaches(instance, d.topologies):
		return Wait{Obstacle: structs.ObstacleProvisioning, Resource: resource, Unreachable: true}, usable
	case !d.startable.includes(n.Ref):
		return Wait{Obstacle: structs.ObstacleClaim, Claim: d.Usage.Started}, usable
	case hold.Finding != nil:
		return Wait{Obstacle: hold.Obstacle, Finding: hold.Finding}, usable
	case !n.Ready():
		return Wait{Obstacle: structs.ObstacleNodeDown}, usable
	case n.Fencing():
		return Wait{Obstacle: structs.ObstacleCallPending}, usable
	case resource != nil && d.waitsForExpansion(instance):
		return Wait{Obstacle: structs.ObstacleProvisioning, Resource: resource}, usable
	case instance.Limited() && !own.Attached() && !other.Attached() && instance.Attached+taken >= instance.Spec.MaxVolumes:
		return Wait{Obstacle: structs.ObstacleVolumeLimit}, usable
	}
	for _, s := range [...]*tables.Site{own, other} {
		switch {
		case s == nil:
		case s.HasLeftover():
			return Wait{Obstacle: structs.ObstacleLeftover, Site: s}, usable
		case s != usable:
			return Wait{Obstacle: structs.ObstacleClaim, Site: s}, usable
		}
	}
	return Wait{}, usable
}

// waitsForExpansion reports whether an expansion that needs the disk detached goes before
// a claim on a machine. Beside a holder it cannot run anyway. Nor can it while the disk is
// attached to that machine with no record, which only the claim itself can undo.
func (d *Demand) waitsForExpansion(instance *tables.Instance) bool {
	if !d.Resource.BlocksStart() || d.Usage.StartedHolder != nil {
		return false
	}
	return d.Resource.MayYetExpand() || d.t.Finding(tables.StrayAt(d.siteOn(instance))) == nil
}

// siteOn names the disk on an instance's machine.
func (d *Demand) siteOn(instance *tables.Instance) tables.SiteKey {
	return tables.SiteKey{Plugin: d.disk.Plugin, ExternalNodeID: instance.Spec.ExternalNodeID, ExternalID: d.disk.ExternalID}
}

// sites returns the disk's site that was made under this node record, and the
// one that another record made on the same machine. Either may be nil.
func (d *Demand) sites(n *tables.Node, instance *tables.Instance) (own, other *tables.Site) {
	if d.near.known {
		for _, near := range d.near.pairs {
			switch {
			case near.incarnation != n.Ref.Incarnation:
			case near.site.Node == n.Ref:
				own = near.site
			default:
				other = near.site
			}
		}
		return own, other
	}
	s := d.t.Site(d.siteOn(instance))
	if s != nil && s.Node == n.Ref {
		return s, nil
	}
	return d.t.SiteOnNode(n.Ref, d.disk), s
}
