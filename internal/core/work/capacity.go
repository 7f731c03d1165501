package work

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// MaxCapacities bounds one [ReportCapacity].
const MaxCapacities = 256

// ReportCapacity changes what is on record of the room in storage.
type ReportCapacity struct {
	// Known replace those of the same plugins and topologies. Unknown ones are dropped.
	Known   []tables.Capacity `json:"known,omitempty" cbor:"1,keyasint,omitempty"`
	Unknown []tables.Capacity `json:"unknown,omitempty" cbor:"2,keyasint,omitempty"`
}

func (c ReportCapacity) String() string {
	return fmt.Sprintf("capacity: %d topologies have changed, %d are no longer known", len(c.Known), len(c.Unknown))
}

// Validate implements [structs.Command].
func (c ReportCapacity) Validate() error {
	if n := len(c.Known) + len(c.Unknown); n > MaxCapacities {
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("%d capacities are over the limit of %d", n, MaxCapacities)}
	}
	return nil
}
