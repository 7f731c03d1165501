package structs

import (
	"cmp"
	"fmt"
	"math"
)

// DefaultNamespace stands in wherever a namespace is left empty.
const DefaultNamespace = "default"

// VolumeKey names a volume. A namespace has no "/" in it, but an ID may.
type VolumeKey struct {
	Namespace string `json:"namespace" cbor:"1,keyasint,omitempty"`
	ID        string `json:"id" cbor:"2,keyasint,omitempty"`
}

// Canonical returns k with an empty namespace spelled out.
func (k VolumeKey) Canonical() VolumeKey {
	k.Namespace = cmp.Or(k.Namespace, DefaultNamespace)
	return k
}

// String returns "namespace/id".
func (k VolumeKey) String() string { return k.Canonical().Namespace + "/" + k.ID }

// Volume specifies a volume that exists in a storage backend.
type Volume struct {
	Namespace string `json:"namespace" cbor:"1,keyasint,omitempty"`
	ID        string `json:"id" cbor:"2,keyasint,omitempty"`

	// Plugin and ExternalID name the disk in the backend. Neither can change,
	// and no two volumes may share both.
	Plugin     string `json:"plugin" cbor:"3,keyasint,omitempty"`
	ExternalID string `json:"external_id" cbor:"4,keyasint,omitempty"`

	// Capabilities are the ways in which the volume may be used; the first is
	// the default. None means a single-node-writer file system.
	Capabilities []Capability `json:"capabilities" cbor:"5,keyasint,omitempty"`

	// Topologies are alternatives: a node must have every segment of one of
	// them. None means anywhere.
	Topologies []Topology `json:"topologies,omitempty" cbor:"6,keyasint,omitempty"`

	FSType     string     `json:"fs_type,omitempty" cbor:"7,keyasint,omitempty"`
	MountFlags MountFlags `json:"mount_flags,omitempty" cbor:"8,keyasint,omitempty"`

	// Context reaches the drivers unchanged.
	Context map[string]string `json:"context,omitempty" cbor:"9,keyasint,omitempty"`

	// SecretRef names secrets that the drivers resolve at each call. It is
	// written to the log, so it must not be the secret itself.
	SecretRef string `json:"secret_ref,omitempty" cbor:"10,keyasint,omitempty"`

	// Bytes is the size of a disk that is being registered, if that is known. It needs format
	// level 3, and is not kept here: see [ProvisioningView].
	Bytes int64 `json:"bytes,omitempty" cbor:"30,keyasint,omitempty"`
}

// Key returns the canonical name of v.
func (v Volume) Key() VolumeKey { return VolumeKey{v.Namespace, v.ID}.Canonical() }

// Topology is a set of segments, such as zone and rack. Keys ignore case.
type Topology map[string]string

// MountFlags are options for mount(8). They may hold credentials, so package
// fmt and package slog print only their number. Encoders see them whole.
type MountFlags []string

// Capability is one way to use a volume. All claims in use together share one.
type Capability struct {
	Mode AccessMode `json:"mode" cbor:"1,keyasint,omitempty"`

	// Block asks for a raw block device in place of a file system.
	Block bool `json:"block,omitempty" cbor:"2,keyasint,omitempty"`
}

// String returns the mode, marked if it is for a block device, or "none".
func (c Capability) String() string {
	name := cmp.Or(string(c.Mode), "none")
	if c.Block {
		return name + " (block device)"
	}
	return name
}

// AccessMode says which claims may use a volume together.
type AccessMode string

// The access modes are those of CSI.
const (
	SingleNodeReaderOnly   AccessMode = "single-node-reader-only"   // one reader
	SingleNodeWriter       AccessMode = "single-node-writer"        // one claim
	SingleNodeSingleWriter AccessMode = "single-node-single-writer" // one claim
	SingleNodeMultiWriter  AccessMode = "single-node-multi-writer"  // any claims, on one node
	MultiNodeReaderOnly    AccessMode = "multi-node-reader-only"    // any readers
	MultiNodeSingleWriter  AccessMode = "multi-node-single-writer"  // one writer, any readers
	MultiNodeMultiWriter   AccessMode = "multi-node-multi-writer"   // any claims
)

// AccessModes lists every access mode.
func AccessModes() []AccessMode {
	return []AccessMode{
		SingleNodeReaderOnly, SingleNodeWriter, SingleNodeSingleWriter, SingleNodeMultiWriter,
		MultiNodeReaderOnly, MultiNodeSingleWriter, MultiNodeMultiWriter,
	}
}

// ReaderOnly reports whether m admits no writer.
func (m AccessMode) ReaderOnly() bool {
	return m == SingleNodeReaderOnly || m == MultiNodeReaderOnly
}

// VolumeRequest asks for one volume on behalf of an allocation.
type VolumeRequest struct {
	// Namespace defaults to the allocation's.
	Namespace string `json:"namespace,omitempty" cbor:"1,keyasint,omitempty"`
	ID        string `json:"id" cbor:"2,keyasint,omitempty"`

	// PerAllocation asks for the volume "ID[i]", where i is the allocation's
	// Index.
	PerAllocation bool `json:"per_allocation,omitempty" cbor:"3,keyasint,omitempty"`

	// Capability, if zero, is the volume's first.
	Capability Capability `json:"capability,omitzero" cbor:"4,keyasint,omitempty"`

	// ReadOnly is implied by the reader-only modes.
	ReadOnly bool `json:"read_only,omitempty" cbor:"5,keyasint,omitempty"`

	// Owner is the user who may reach the mount, beside the node's agent. It needs format
	// level 3, and a node that has [NodePlugin].Owners.
	Owner *Owner `json:"owner,omitempty" cbor:"40,keyasint,omitempty"`

	// Class names a [Class]. If the volume does not exist, the same command creates it from
	// that, in the topology of the allocation's node. It needs format level 3, and means
	// nothing to [Adopt].
	Class string `json:"class,omitempty" cbor:"41,keyasint,omitempty"`
}

// Key returns the volume that r means when a asks.
func (r VolumeRequest) Key(a Allocation) VolumeKey {
	k := VolumeKey{cmp.Or(r.Namespace, a.Namespace), r.ID}
	if r.PerAllocation {
		k.ID = fmt.Sprintf("%s[%d]", r.ID, a.Index)
	}
	return k.Canonical()
}

// Owner is a user and a group on a node.
type Owner struct {
	UID uint32 `json:"uid" cbor:"1,keyasint,omitempty"`
	GID uint32 `json:"gid" cbor:"2,keyasint,omitempty"`
}

// noID is what chown(2) takes for "leave it as it is".
const noID = math.MaxUint32

// String returns "UID:GID".
func (o Owner) String() string { return fmt.Sprintf("%d:%d", o.UID, o.GID) }
