package csi

import (
	"errors"
	"fmt"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/structs"
)

var accessModes = map[structs.AccessMode]spec.VolumeCapability_AccessMode_Mode{
	structs.SingleNodeReaderOnly:   spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
	structs.SingleNodeWriter:       spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
	structs.SingleNodeSingleWriter: spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
	structs.SingleNodeMultiWriter:  spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
	structs.MultiNodeReaderOnly:    spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
	structs.MultiNodeSingleWriter:  spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
	structs.MultiNodeMultiWriter:   spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
}

// These say whether a service has the SINGLE_NODE_MULTI_WRITER capability, and so
// knows the two modes that count the writers on a node.
func (conn *connection) controllerCountsWriters() bool {
	return conn.controllerCaps[spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
}

func (conn *connection) nodeCountsWriters() bool {
	return conn.nodeCaps[spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
}

// volumeCapability translates a use of a volume for one of the plugin's services.
//
// A service that does not count writers is sent SINGLE_NODE_WRITER in place of
// the modes that do. Admission keeps a single writer single, and a controller
// cares only about the one node. But a node would refuse a second mount.
func (conn *connection) volumeCapability(use structs.Capability, fsType string, flags []string, countsWriters bool) (*spec.VolumeCapability, error) {
	mode, known := accessModes[use.Mode]
	switch {
	case !known:
		return nil, futile(fmt.Errorf("access mode %.64q is not one of %v", use.Mode, structs.AccessModes()))
	case use.Mode == structs.SingleNodeMultiWriter && conn.nodeCaps != nil && !conn.nodeCountsWriters():
		return nil, futile(fmt.Errorf("%w: %s needs a node plugin with the SINGLE_NODE_MULTI_WRITER capability; use %s",
			structs.ReasonCapabilityUnsupported, use.Mode, structs.SingleNodeWriter))
	case !countsWriters && (use.Mode == structs.SingleNodeSingleWriter || use.Mode == structs.SingleNodeMultiWriter):
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	}
	capability := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}}
	if use.Block {
		capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	} else {
		capability.AccessType = &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: fsType, MountFlags: flags}}
	}
	return capability, nil
}

// volumeCapabilities translates all the uses of a volume for the controller.
// None means a single-node-writer file system, as in a [structs.Volume].
func (conn *connection) volumeCapabilities(uses []structs.Capability, fsType string, flags []string) ([]*spec.VolumeCapability, error) {
	var capabilities []*spec.VolumeCapability
	for _, use := range orDefault(uses) {
		capability, err := conn.volumeCapability(use, fsType, flags, conn.controllerCountsWriters())
		if err != nil {
			return nil, err
		}
		capabilities = append(capabilities, capability)
	}
	return capabilities, nil
}

func orDefault(uses []structs.Capability) []structs.Capability {
	if len(uses) == 0 {
		return []structs.Capability{{Mode: structs.SingleNodeWriter}}
	}
	return uses
}

// required refuses a request that leaves out a value.
func required(what, value string) error {
	if value == "" {
		return futile(fmt.Errorf("the request has no %s", what))
	}
	return nil
}

// lacks is the error for a step that the plugin's record wants and the plugin
// does not offer.
func lacks(capability fmt.Stringer) error {
	return futile(fmt.Errorf("the plugin lacks the %s capability: %w", capability, errors.ErrUnsupported))
}
