package tables

import (
	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Finding is a stored [structs.Finding]. Its first four fields are its key.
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
}

// Disk is what f is about.
func (f *Finding) Disk() Disk { return Disk{f.Plugin, f.ExternalID} }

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

// Stray returns a stray attachment that was found of a disk, or nil.
func (t *Tables) Stray(d Disk) *Finding {
	return findings.Under(&t.view, newKey().disk(d).str(string(structs.FindingStrayAttachment))).First()
}
