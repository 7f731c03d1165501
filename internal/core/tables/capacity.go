package tables

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Capacity is the room that a plugin has for new disks in one topology.
type Capacity struct {
	Plugin   string           `json:"plugin" cbor:"1,keyasint,omitempty"`
	Topology structs.Topology `json:"topology,omitempty" cbor:"2,keyasint,omitempty"`
	Bytes    int64            `json:"bytes" cbor:"3,keyasint,omitempty"`

	// Pool stands for the parameters of the creates that it holds for; see [PoolOf].
	Pool string `json:"pool,omitempty" cbor:"4,keyasint,omitempty"`
}

// PoolOf returns a short text that only equal parameters share, and that is empty for none. Only
// the plugin knows which parameters choose among its pools, so each set of them counts as one.
func PoolOf(parameters map[string]string) string {
	if len(parameters) == 0 {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%+q", parameters))
	return hex.EncodeToString(sum[:12])
}

// TopologyName returns a text that only equal topologies share.
func TopologyName(t structs.Topology) string { return fmt.Sprintf("%+q", t) }

// Capacity returns what is known of the room in a topology, or nil.
func (t *Tables) Capacity(plugin, pool string, topology structs.Topology) *Capacity {
	return capacities.Get(&t.view, newKey().str(plugin).str(pool).str(TopologyName(topology)))
}

// CapacitiesOfPool lists what is known of the room in a pool.
func (t *Tables) CapacitiesOfPool(plugin, pool string) db.Range[Capacity] {
	return capacities.Under(&t.view, newKey().str(plugin).str(pool))
}

// CapacitiesOf lists a plugin's capacities.
func (t *Tables) CapacitiesOf(plugin string) db.Range[Capacity] {
	return capacities.Under(&t.view, newKey().str(plugin))
}

// PutCapacity writes a capacity.
func (tx *Txn) PutCapacity(from, to *Capacity) { capacities.write(tx, from, to) }
