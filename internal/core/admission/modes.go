package admission

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Use is what the table of access modes needs to know of a claim.
type Use struct {
	Capability structs.Capability
	ReadOnly   bool
}

// UseOf returns the use that c makes.
func UseOf(c *tables.Claim) Use { return Use{c.Capability, c.ReadOnly} }

// SharesWith reports whether u, on a node, may be in use together with other,
// which may be nil.
func (u Use) SharesWith(other *tables.Claim, node tables.NodeRef) bool {
	return u.beside(other).includes(node)
}

// beside is the table of access modes: it returns where u may be in use together
// with other.
func (u Use) beside(other *tables.Claim) reach {
	if other == nil {
		return anywhere
	}
	if u.Capability != other.Capability {
		return nowhere
	}
	switch u.Capability.Mode {
	case structs.SingleNodeMultiWriter:
		return reach{only: other.Node.Incarnation}
	case structs.MultiNodeSingleWriter:
		return reach{all: u.ReadOnly || other.ReadOnly}
	case structs.MultiNodeReaderOnly, structs.MultiNodeMultiWriter:
		return anywhere
	case structs.SingleNodeReaderOnly, structs.SingleNodeWriter, structs.SingleNodeSingleWriter:
	}
	return nowhere
}

// reach is a set of node records: all, one, or none.
type reach struct {
	all  bool
	only uint64 // an incarnation
}

var anywhere, nowhere = reach{all: true}, reach{}

func (r reach) includes(node tables.NodeRef) bool {
	return r.all || r.only != 0 && r.only == node.Incarnation
}
