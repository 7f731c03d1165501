package admission

import (
	"slices"
	"unique"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Demand is a request for one volume, with all looked up that does not depend
// on the node.
type Demand struct {
	Use
	Key    structs.VolumeKey
	Owner  *structs.Owner // nil if it names none
	Volume *tables.Volume // nil if there is none
	Plugin *tables.Plugin // likewise
	Usage  tables.Usage

	// Resource is nil unless the volume is or was being created, expanded or deleted.
	Resource *tables.Resource

	t                   *tables.Tables
	flaw                flaw // the first that holds on every node, up to a mode conflict
	disk                tables.Disk
	plugin              tables.PluginName
	admitted, startable reach // beside the holders, and beside the started claims
	noController        bool
	topologies          [][]tables.Segment
	near                nearby
	room                *Room // nil unless the claim would have the disk made
}

// Resolve looks up what an allocation's request means.
func Resolve(t *tables.Tables, a structs.Allocation, r structs.VolumeRequest) *Demand {
	d := &Demand{t: t, Key: r.Key(a), Owner: r.Owner, flaw: none}
	d.Volume = t.Volume(d.Key)
	if d.Volume == nil {
		d.flaw = volumeNotFound
		return d
	}
	spec := d.Volume.Spec
	d.Key = spec.Key() // the stored strings, so that claims share them
	d.Capability = r.Capability
	if d.Capability.Mode == "" {
		d.Capability = spec.Capabilities[0]
	}
	d.ReadOnly = r.ReadOnly || d.Capability.Mode.ReaderOnly()
	d.survey(d.Volume.Disk())
	d.Plugin = t.Plugin(spec.Plugin)
	d.noController = d.Plugin != nil && d.Plugin.Spec.Attach && t.NextController(spec.Plugin, "") == nil
	d.topologies = segmentsOf(spec.Topologies)
	if d.Resource != nil && d.Resource.AwaitsClaim {
		d.room = RoomFor(t, d.Resource)
	}

	switch {
	case d.Volume.Status != structs.VolumeActive, d.Volume.Rollback != nil && d.Volume.Rollback.KeepAs == d.Key:
		d.flaw = volumeUnavailable
	case !slices.Contains(spec.Capabilities, d.Capability):
		d.flaw = capabilityUnsupported
	case d.Capability.Mode == structs.SingleNodeMultiWriter && d.Plugin != nil && d.Plugin.Spec.Features.NoSingleNodeMultiWriter:
		d.flaw = modeUnsupported
	case d.Usage.Holder != nil && d.Usage.Holder.Capability != d.Capability:
		d.flaw = modeConflict
	}
	return d
}

// survey looks at the volume's other claims. The key and the use must be set.
func (d *Demand) survey(disk tables.Disk) {
	d.disk, d.plugin, d.Usage = disk, unique.Make(disk.Plugin), d.t.Usage(d.Key)
	d.admitted, d.startable = d.beside(d.Usage.Holder), d.beside(d.Usage.Started)
	d.Resource = d.t.Resource(tables.VolumeResource(d.Key))
}

func segmentsOf(topologies []structs.Topology) [][]tables.Segment {
	var all [][]tables.Segment
	for _, topology := range topologies {
		all = append(all, tables.Segments(topology))
	}
	return all
}

// Reaches reports whether a node's instance can reach a volume that has these topologies.
func Reaches(instance *tables.Instance, topologies []structs.Topology) bool {
	return reaches(instance, segmentsOf(topologies))
}

// reaches reports whether an instance is in one of the topologies, if there are any.
func reaches(instance *tables.Instance, topologies [][]tables.Segment) bool {
	for _, segments := range topologies {
		if instance.Within(segments) {
			return true
		}
	}
	return len(topologies) == 0
}

// Admit judges the demands of one allocation on a node, which may be nil. Of
// several reasons to refuse, it gives the one that comes first in their order.
func Admit(demands []*Demand, n *tables.Node) Rejection {
	worst := Rejection{flaw: none, node: n}
	for i, d := range demands {
		if f := d.judge(n, demands[:i]); f.before(worst.flaw) {
			worst.flaw, worst.demand = f, d
		}
	}
	return worst
}

// Judge is [Admit] for a scheduler, which must not be sent to a node that is down or
// draining even with an allocation that asks for no volume.
func Judge(demands []*Demand, n *tables.Node) Rejection {
	if len(demands) == 0 && (!n.Ready() || n.Draining) {
		return Rejection{flaw: nodeUnavailable, node: n}
	}
	return Admit(demands, n)
}

// Adoptable judges a claim that is mounted already: by its volume and the
// access mode, but not by health, topology or limits.
func (d *Demand) Adoptable(n *tables.Node) Rejection {
	r := Rejection{flaw: d.flaw, demand: d, node: n}
	switch {
	case d.flaw != none:
	case d.Volume.Spec.ExternalID == "":
		r.flaw = volumeUnavailable
	case n == nil || n.Status == structs.NodeFenced:
		r.flaw = nodeUnavailable
	case !d.admitted.includes(n.Ref):
		r.flaw = inUse
	case d.Plugin == nil:
		r.flaw = pluginMissing
	}
	return r
}

func (d *Demand) judge(n *tables.Node, earlier []*Demand) flaw {
	var ref tables.NodeRef
	if n != nil {
		ref = n.Ref
	}
	switch {
	case d.flaw != none:
		return d.flaw
	case !d.admitted.includes(ref):
		return inUse
	case !n.Ready() || n.Draining:
		return nodeUnavailable
	}
	instance := n.InstanceOf(d.plugin)
	switch {
	case d.Plugin == nil || instance == nil || instance.Removed:
		return pluginMissing
	case d.Owner != nil && !instance.Spec.Owners:
		return ownerUnsupported
	case !instance.Healthy():
		return pluginUnhealthy
	case d.noController:
		return controllerUnhealthy
	case !reaches(instance, d.topologies):
		return topologyMismatch
	case d.lacksRoom(instance, earlier):
		return noCapacity
	case instance.Limited() && d.overLimit(n, instance, earlier):
		return volumeLimit
	}
	return none
}

// overLimit reports whether d, after the earlier demands of its allocation,
// would give the node's holders more distinct volumes than the limit.
func (d *Demand) overLimit(n *tables.Node, instance *tables.Instance, earlier []*Demand) bool {
	room := instance.Spec.MaxVolumes - instance.Held
	if room > len(earlier) || d.heldOn(n) {
		return false
	}
	for _, e := range earlier {
		if e.plugin == d.plugin && !e.heldOn(n) {
			room--
		}
	}
	return room <= 0
}

func (d *Demand) heldOn(n *tables.Node) bool {
	if d.Usage.Holder == nil {
		return false
	}
	oldest := d.t.OldestClaims(n.Ref, d.Key)
	return oldest.Holder() != nil
}

// Creates returns the creates that have to come before an allocation's requests are resolved:
// one for each volume that does not exist, and whose request names a class.
func Creates(t *tables.Tables, a structs.Allocation, requests []structs.VolumeRequest) (creates []structs.CreateVolume) {
	for _, r := range requests {
		if r.Class == "" {
			continue
		}
		if key := r.Key(a); t.Volume(key) == nil {
			volume := structs.Volume{Namespace: key.Namespace, ID: key.ID}
			creates = append(creates, structs.CreateVolume{Volume: volume, Class: r.Class, OnFirstClaim: true})
		}
	}
	return creates
}
