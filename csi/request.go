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

// volumeCapability translates how a is to be used. countsWriters says that the
// service has the SINGLE_NODE_MULTI_WRITER capability.
func volumeCapability(a structs.Attachment, countsWriters bool) (*spec.VolumeCapability, error) {
	name := a.Capability.Mode
	mode, known := accessModes[name]
	if !known {
		return nil, futile(fmt.Errorf("access mode %.64q is not one of %v", name, structs.AccessModes()))
	}
	if !countsWriters && (name == structs.SingleNodeSingleWriter || name == structs.SingleNodeMultiWriter) {
		return nil, futile(fmt.Errorf("%w: %s needs a plugin with the SINGLE_NODE_MULTI_WRITER capability; use %s",
			structs.ReasonCapabilityUnsupported, name, structs.SingleNodeWriter))
	}
	capability := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}}
	if a.Capability.Block {
		capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	} else {
		capability.AccessType = &spec.VolumeCapability_Mount{
			Mount: &spec.VolumeCapability_MountVolume{FsType: a.FSType, MountFlags: a.MountFlags},
		}
	}
	return capability, nil
}

// named refuses a request that does not say which volume it is about.
func named(a structs.Attachment) error {
	if a.ExternalID == "" {
		return futile(errors.New("the request has no external ID"))
	}
	return nil
}

// lacks is the error for a step that the plugin's record wants and the plugin
// does not offer.
func lacks(capability fmt.Stringer) error {
	return futile(fmt.Errorf("the plugin lacks the %s capability: %w", capability, errors.ErrUnsupported))
}
