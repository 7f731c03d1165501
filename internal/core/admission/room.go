package admission

import (
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Room tells how much is left for new disks in each topology of a plugin, once the creates
// under way have taken theirs.
type Room struct {
	t            *tables.Tables
	plugin, pool string
	pending      map[string]int64 // by the name of the topology
}

// RoomFor returns the room for a resource that is yet to be made, or nil if nothing is known of it.
func RoomFor(t *tables.Tables, r *tables.Resource) *Room {
	pool := tables.PoolOf(r.Request.Parameters)
	if t.CapacitiesOfPool(r.Plugin, pool).First() == nil {
		return nil
	}
	room := &Room{t: t, plugin: r.Plugin, pool: pool, pending: map[string]int64{}}
	for other := range t.UnfinishedResourcesOfPlugin(r.Plugin).All {
		underWay := other.Key != r.Key && !other.Key.Snapshot && !other.Ready && !other.Deleting
		if underWay && maps.Equal(other.Request.Parameters, r.Request.Parameters) {
			room.pending[tables.TopologyName(t.PlaceOf(other))] += other.NeededBytes()
		}
	}
	return room
}

// In returns the room in a topology, and whether that is known. r may be nil.
func (r *Room) In(topology structs.Topology) (bytes int64, known bool) {
	if r == nil {
		return 0, false
	}
	capacity := r.t.Capacity(r.plugin, r.pool, topology)
	if capacity == nil {
		return 0, false
	}
	return max(0, capacity.Bytes-r.pending[tables.TopologyName(topology)]), true
}

// FitsNowhere reports whether the room is known where a volume's disk may be made, and is too little.
func FitsNowhere(t *tables.Tables, r *tables.Resource) bool {
	allowed, known := t.Volume(r.Key.VolumeKey()).Spec.Topologies, false
	for c := range t.CapacitiesOfPool(r.Plugin, tables.PoolOf(r.Request.Parameters)).All {
		if len(allowed) > 0 && !slices.ContainsFunc(allowed, func(outer structs.Topology) bool { return within(c.Topology, outer) }) {
			continue
		}
		if c.Bytes >= r.NeededBytes() {
			return false
		}
		known = true
	}
	return known
}

// within reports whether a place has every segment of a topology.
func within(place, topology structs.Topology) bool {
	for key, value := range topology {
		if has, ok := place[key]; !ok || has != value {
			return false
		}
	}
	return true
}

// lacksRoom reports whether the disk that d would have made does not fit in an instance's
// topology, after those of the earlier demands of its allocation.
func (d *Demand) lacksRoom(instance *tables.Instance, earlier []*Demand) bool {
	free, known := d.room.In(instance.Spec.Topology)
	if !known {
		return false
	}
	for _, e := range earlier {
		if e.room != nil && e.plugin == d.plugin && e.room.pool == d.room.pool {
			free -= e.Resource.NeededBytes()
		}
	}
	return free < d.Resource.NeededBytes()
}

// RoomOn returns the room on a node for the disk that d would have made, or zero if that is unknown.
func (d *Demand) RoomOn(n *tables.Node) int64 {
	free, _ := d.room.In(n.InstanceOf(d.plugin).Spec.Topology)
	return free
}
