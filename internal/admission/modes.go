package admission

import (
	"github.com/volclaim/volclaim/internal/tables"
	"github.com/volclaim/volclaim/structs"
)

// Use is what the table of access modes needs to know of a claim.
type Use struct {
	Capability structs.Capability
	ReadOnly   bool
}

// UseOf returns the use that c makes.
func UseOf(c *tables.Claim) Use { return Use{c.Capability, c.ReadOnly} }

// SharesWith is the table of access modes: it reports whether u, on a node,
// may be in use together with other, which may be nil.
func (u Use) SharesWith(other *tables.Claim, node tables.NodeRef) bool {
	if other == nil {
		return true
	}
	if u.Capability != other.Capability {
		return false
	}
	switch u.Capability.Mode {
	case structs.SingleNodeMultiWriter:
		return node == other.Node
	case structs.MultiNodeSingleWriter:
		return u.ReadOnly || other.ReadOnly
	case structs.MultiNodeReaderOnly, structs.MultiNodeMultiWriter:
		return true
	}
	return false
}
