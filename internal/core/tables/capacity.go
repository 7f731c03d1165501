package tables

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Capacity is the room that a plugin has for new disks in one topology.
type Capacity struct {
	Plugin   string           `json:"plugin" cbor:"1,keyasint,omitempty"`
	Topology structs.Topology `json:"topology,omitempty" cbor:"2,keyasint,omitempty"`
	Bytes    int64            `json:"bytes" cbor:"3,keyasint,omitempty"`
}

// TopologyName returns a text that only equal topologies share.
func TopologyName(t structs.Topology) string { return fmt.Sprintf("%+q", t) }

// Capacity returns what is known of the room in a topology, or nil.
func (t *Tables) Capacity(plugin string, topology structs.Topology) *Capacity {
	return capacities.Get(&t.view, newKey().str(plugin).str(TopologyName(topology)))
}

// Capacities lists all that is known of the room in storage, by plugin.
func (t *Tables) Capacities() db.Range[Capacity] { return capacities.Under(&t.view, nil) }

// CapacitiesOf lists a plugin's capacities.
func (t *Tables) CapacitiesOf(plugin string) db.Range[Capacity] {
	return capacities.Under(&t.view, newKey().str(plugin))
}

// PutCapacity writes a capacity.
func (tx *Txn) PutCapacity(from, to *Capacity) { capacities.write(tx, from, to) }
