package admission

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Hold is a use of a disk that no claim answers for, and that keeps others off it.
// The zero value is none.
type Hold struct {
	Obstacle structs.Obstacle
	Finding  *tables.Finding
}

// HoldAgainst returns a reported mount or a stray attachment that could conflict
// with u on a site's machine. node is that of a claim which has yet to start, and
// otherwise empty: a node has one site for a disk, and a mount that it has reported goes first.
func (u Use) HoldAgainst(t *tables.Tables, at tables.SiteKey, node string) Hold {
	if !t.Format().FindingsHoldDisks() || t.Counts.Findings == 0 {
		return Hold{}
	}
	for f := range t.FindingsOfDisk(at.Disk()).All {
		// Where nobody knows how the disk is used, it is taken to be written to.
		other := &tables.Claim{Capability: u.Capability}
		if f.Mount != nil {
			other.Capability, other.ReadOnly = f.Mount.Spec.Capability, f.Mount.Spec.ReadOnly
		}
		sameMachine, conflicts := f.ExternalNodeID == at.ExternalNodeID, u.beside(other) != anywhere
		switch {
		case f.Kind == structs.FindingUnadoptedMount && (conflicts || sameMachine || f.Node == node):
			return Hold{structs.ObstacleReportedMount, f}
		case f.Kind == structs.FindingStrayAttachment && conflicts && !sameMachine: // a claim there takes it over
			return Hold{structs.ObstacleStrayAttachment, f}
		}
	}
	return Hold{}
}
