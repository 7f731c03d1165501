package admission

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Room tells how much is left for new disks in each topology of a plugin, once the creates
// under way have taken theirs.
type Room struct {
	t       *tables.Tables
	plugin  string
	pending map[string]int64 // by the name of the topology
}

// RoomFor returns the room for a resource that is yet to be made, or nil if nothing is known
// of it. Capacity is read with no parameters, so it says nothing of a request that has any:
// they may name another pool.
func RoomFor(t *tables.Tables, r *tables.Resource) *Room {
	if len(r.Request.Parameters) > 0 || t.CapacitiesOf(r.Plugin).First() == nil {
		return nil
	}
	room := &Room{t: t, plugin: r.Plugin, pending: map[string]int64{}}
	for other := range t.UnfinishedResourcesOfPlugin(r.Plugin).All {
		if other.Key != r.Key && !other.Key.Snapshot && !other.Ready && !other.Deleting {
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
	capacity := r.t.Capacity(r.plugin, topology)
	if capacity == nil {
		return 0, false
	}
	return max(0, capacity.Bytes-r.pending[tables.TopologyName(topology)]), true
}

// lacksRoom reports whether the disk that d would have made does not fit in an instance's
// topology, after those of the earlier demands of its allocation.
func (d *Demand) lacksRoom(instance *tables.Instance, earlier []*Demand) bool {
	free, known := d.room.In(instance.Spec.Topology)
	if !known {
		return false
	}
	for _, e := range earlier {
		if e.room != nil && e.plugin == d.plugin {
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
