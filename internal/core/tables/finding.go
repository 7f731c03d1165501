package tables

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Finding is a stored [structs.Finding]. Its first four fields are its key, with the
// node and the path if it has a Mount, and with the node if it names no disk.
type Finding struct {
	Plugin         string              `json:"plugin" cbor:"1,keyasint,omitempty"`
	ExternalID     string              `json:"external_id" cbor:"2,keyasint,omitempty"`
	Kind           structs.FindingKind `json:"kind" cbor:"3,keyasint,omitempty"`
	ExternalNodeID string              `json:"external_node_id,omitempty" cbor:"4,keyasint,omitempty"`

	// Node and Detail are what the reporter can add: for a mount that was not
	// adopted, where it is and why it was refused.
	Node   string `json:"node,omitempty" cbor:"5,keyasint,omitempty"`
	Detail string `json:"detail,omitempty" cbor:"6,keyasint,omitempty"`

	// Since is set by the store.
	Since Time `json:"-" cbor:"7,keyasint,omitempty"`

	// Mount is set by the store too, from format level 3 on, for a mount that was not adopted.
	Mount *ReportedMount `json:"-" cbor:"30,keyasint,omitempty"`
}

// ReportedMount is a mount that a node has, and that no claim answers for.
type ReportedMount struct {
	Spec structs.ReportedMount `cbor:"1,keyasint,omitempty"`

	// Identity is that of the machine that reported it, and Index is when it first did.
	Identity structs.Identity `cbor:"2,keyasint,omitempty"`
	Index    uint64           `cbor:"3,keyasint,omitempty"`

	// GivenUp says that the finding's site answers for it.
	GivenUp bool `cbor:"4,keyasint,omitempty"`

	// Deferred says that it is to be given up once its node's other site of the disk is gone.
	Deferred bool `cbor:"6,keyasint,omitempty"`

	// BootID is the boot that reported it.
	BootID string `cbor:"40,keyasint,omitempty"`
}

// Site names the disk and the machine that f is about.
func (f *Finding) Site() SiteKey { return SiteKey{f.Plugin, f.ExternalNodeID, f.ExternalID} }

// OpenMount reports whether f is a mount that is not yet given up.
func (f *Finding) OpenMount() bool {
	return f.Kind == structs.FindingUnadoptedMount && (f.Mount == nil || !f.Mount.GivenUp)
}

// Disk is what f is about.
func (f *Finding) Disk() Disk { return Disk{f.Plugin, f.ExternalID} }

// Key returns f, which has no Mount, with only the fields of its key.
func (f *Finding) Key() Finding {
	k := Finding{Plugin: f.Plugin, ExternalID: f.ExternalID, Kind: f.Kind, ExternalNodeID: f.ExternalNodeID}
	if f.OfNode() {
		k.Node = f.Node
	}
	return k
}

// OfNode reports whether f is about a node, and not about a disk.
func (f *Finding) OfNode() bool {
	return slices.Contains([]structs.FindingKind{
		structs.FindingRefusedAgent, structs.FindingRefusedPlugin, structs.FindingExpiringCertificate, structs.FindingUnknownMount,
	}, f.Kind)
}

// StrayAt returns the finding that a site with no record would be.
func StrayAt(k SiteKey) *Finding {
	return &Finding{Plugin: k.Plugin, ExternalID: k.ExternalID, Kind: structs.FindingStrayAttachment, ExternalNodeID: k.ExternalNodeID}
}

// Finding returns the stored finding with the key of f, or nil.
func (t *Tables) Finding(f *Finding) *Finding {
	if t.Counts.Findings == 0 {
		return nil
	}
	return findings.Find(&t.view, f)
}

// Findings lists all findings by plugin and external ID.
func (t *Tables) Findings() db.Range[Finding] { return findings.Under(&t.view, nil) }

// FindingsOfPlugin lists a plugin's findings by external ID.
func (t *Tables) FindingsOfPlugin(plugin string) db.Range[Finding] {
	return findings.Under(&t.view, newKey().str(plugin))
}

// FindingsOnNode lists the findings that a node has reported.
func (t *Tables) FindingsOnNode(node string) db.Range[Finding] {
	return findingsByNode.Under(&t.view, newKey().str(node))
}

// FindingsOfDisk lists a disk's findings.
func (t *Tables) FindingsOfDisk(d Disk) db.Range[Finding] {
	return findings.Under(&t.view, newKey().disk(d))
}

// HoldOn returns a stray attachment of a disk or a reported mount that holds it, or nil.
func (t *Tables) HoldOn(d Disk) *Finding {
	for f := range t.FindingsOfDisk(d).All {
		if f.Kind == structs.FindingStrayAttachment || f.Kind == structs.FindingUnadoptedMount && t.Format().FindingsHoldDisks() {
			return f
		}
	}
	return nil
}

// OpenMounts returns the reported mounts among some findings that are neither adopted nor given up.
func (t *Tables) OpenMounts(findings db.Range[Finding]) []*Finding {
	if !t.Format().FindingsHoldDisks() || t.Counts.Findings == 0 {
		return nil
	}
	return slices.DeleteFunc(findings.List(), func(f *Finding) bool { return !f.OpenMount() })
}

// OpenMountsOn returns a node's open mounts.
func (t *Tables) OpenMountsOn(node string) []*Finding { return t.OpenMounts(t.FindingsOnNode(node)) }

// OpenMountsOf returns a disk's open mounts on a node, or on all if that is empty.
func (t *Tables) OpenMountsOf(d Disk, node string) []*Finding {
	return slices.DeleteFunc(t.OpenMounts(t.FindingsOfDisk(d)), func(f *Finding) bool { return node != "" && f.Node != node })
}

// UndecidedMounts returns the open mounts that keep a maintenance from ending.
func (t *Tables) UndecidedMounts() []*Finding {
	return slices.DeleteFunc(t.OpenMounts(t.Findings()), func(f *Finding) bool { return f.Mount != nil && f.Mount.Deferred })
}
