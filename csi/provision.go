package csi

import (
	"cmp"
	"context"
	"errors"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

// CreateVolume implements [structs.Provisioner].
func (c *Client) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	var none structs.CreateVolumeResult
	if err := required("name", r.Name); err != nil {
		return none, err
	}
	request := &spec.CreateVolumeRequest{Name: r.Name, Parameters: r.Parameters, MutableParameters: r.MutableParameters}
	if r.Bytes != 0 || r.MaxBytes != 0 {
		request.CapacityRange = &spec.CapacityRange{RequiredBytes: r.Bytes, LimitBytes: r.MaxBytes}
	}
	// A plugin that lacks a capability may ignore the source, and make an empty disk.
	needs := []spec.ControllerServiceCapability_RPC_Type{spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	if len(r.MutableParameters) > 0 {
		needs = append(needs, spec.ControllerServiceCapability_RPC_MODIFY_VOLUME)
	}
	switch {
	case r.SourceVolume != "" && r.SourceSnapshot != "":
		return none, futile(errors.New("the request has both a volume and a snapshot as its source"))
	case r.SourceVolume != "":
		needs = append(needs, spec.ControllerServiceCapability_RPC_CLONE_VOLUME)
		request.VolumeContentSource = &spec.VolumeContentSource{
			Type: &spec.VolumeContentSource_Volume{Volume: &spec.VolumeContentSource_VolumeSource{VolumeId: r.SourceVolume}},
		}
	case r.SourceSnapshot != "":
		needs = append(needs, spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT)
		request.VolumeContentSource = &spec.VolumeContentSource{
			Type: &spec.VolumeContentSource_Snapshot{Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: r.SourceSnapshot}},
		}
	}

	conn, err := c.openController(ctx, r.Plugin, needs...)
	if err != nil {
		return none, err
	}
	defer c.keeper.release(conn)
	if len(r.Topologies) > 0 && conn.services[spec.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS] {
		var topologies []*spec.Topology
		for _, segments := range r.Topologies {
			topologies = append(topologies, &spec.Topology{Segments: segments})
		}
		// Plugins are used to getting both lists, and some read only one.
		request.AccessibilityRequirements = &spec.TopologyRequirement{Requisite: topologies, Preferred: topologies}
	}
	request.VolumeCapabilities, err = conn.volumeCapabilities(r.Capabilities, r.FSType, r.MountFlags)
	if err != nil {
		return none, err
	}
	request.Secrets, err = c.secrets(ctx, r.Volume, r.SecretRef, r.MountFlags)
	if err != nil {
		return none, err
	}
	answer, err := conn.controller.CreateVolume(ctx, request)
	if r.SourceVolume != "" && forgotSource(err) {
		c.config.Logger.Warn("the CSI plugin has made a clone and forgotten its source; asking for the clone by name alone",
			"plugin", r.Plugin, "volume", r.Volume.String())
		request.VolumeContentSource = nil
		answer, err = conn.controller.CreateVolume(ctx, request)
		if err != nil {
			// The disk is there, so this must not pass for a refusal with no effect.
			return none, errors.New(createVolume.failed(ctx, err, c.redactor(request.GetSecrets(), r.MountFlags)).Error())
		}
	}
	if err != nil {
		return none, createVolume.failed(ctx, err, c.redactor(request.GetSecrets(), r.MountFlags))
	}

	disk := answer.GetVolume()
	result := structs.CreateVolumeResult{ExternalID: disk.GetVolumeId(), Bytes: disk.GetCapacityBytes(), Context: disk.GetVolumeContext()}
	for _, topology := range disk.GetAccessibleTopology() {
		result.Topologies = append(result.Topologies, topology.GetSegments())
	}
	if err := result.Validate(); err != nil {
		return none, createVolume.unusableAnswer(err)
	}
	return result, nil
}

// forgotSource recognises a fault of the reference driver, kubernetes-csi's hostpath
// v1.18.0. It does not store what a clone was made from, so it refuses every repeat
// of the create, and the disk would be leaked. Asked by name alone, it gives the ID.
//
// No other ALREADY_EXISTS is treated so. That driver is known to keep only clones
// that it has completed, while another might hand over an empty disk.
func forgotSource(err error) bool {
	s := status.Convert(err)
	return s.Code() == codes.AlreadyExists && s.Message() == "existing volume source volume id not matching"
}

// DeleteVolume implements [structs.Provisioner].
func (c *Client) DeleteVolume(ctx context.Context, r structs.DeleteRequest) error {
	if err := required("external ID", r.ExternalID); err != nil {
		return err
	}
	return c.callController(ctx, r.PluginRequest, deleteVolume, spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		func(conn *connection, secrets map[string]string) error {
			_, err := conn.controller.DeleteVolume(ctx, &spec.DeleteVolumeRequest{VolumeId: r.ExternalID, Secrets: secrets})
			return err
		})
}

// ExpandVolume implements [structs.Expander] with ControllerExpandVolume.
func (c *Client) ExpandVolume(ctx context.Context, r structs.ExpandRequest) (structs.ExpandResult, error) {
	if err := cmp.Or(required("external ID", r.ExternalID), requiredSize(r.Bytes)); err != nil {
		return structs.ExpandResult{}, err
	}
	conn, err := c.openController(ctx, r.Plugin, spec.ControllerServiceCapability_RPC_EXPAND_VOLUME)
	if err != nil {
		return structs.ExpandResult{}, err
	}
	defer c.keeper.release(conn)
	capability, err := conn.volumeCapability(r.Capability, r.FSType, nil, conn.controllerCountsWriters())
	if err != nil {
		return structs.ExpandResult{}, err
	}
	secrets, err := c.secrets(ctx, r.Volume, r.SecretRef, nil)
	if err != nil {
		return structs.ExpandResult{}, err
	}
	answer, err := conn.controller.ControllerExpandVolume(ctx, &spec.ControllerExpandVolumeRequest{
		VolumeId:         r.ExternalID,
		CapacityRange:    &spec.CapacityRange{RequiredBytes: r.Bytes},
		VolumeCapability: capability,
		Secrets:          secrets,
	})
	if err != nil {
		return structs.ExpandResult{}, controllerExpand.failed(ctx, err, c.redactor(secrets, nil))
	}
	return structs.ExpandResult{Bytes: max(answer.GetCapacityBytes(), 0), NodeExpand: answer.GetNodeExpansionRequired()}, nil
}

// ModifyVolume implements [structs.Modifier] with ControllerModifyVolume.
func (c *Client) ModifyVolume(ctx context.Context, r structs.ModifyRequest) error {
	if err := required("external ID", r.ExternalID); err != nil {
		return err
	}
	return c.callController(ctx, r.PluginRequest, controllerModify, spec.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		func(conn *connection, secrets map[string]string) error {
			_, err := conn.controller.ControllerModifyVolume(ctx, &spec.ControllerModifyVolumeRequest{
				VolumeId: r.ExternalID, MutableParameters: r.Parameters, Secrets: secrets,
			})
			return err
		})
}

// CreateSnapshot implements [structs.Snapshotter].
func (c *Client) CreateSnapshot(ctx context.Context, r structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	if err := cmp.Or(required("name", r.Name), required("source volume", r.SourceVolume)); err != nil {
		return structs.CreateSnapshotResult{}, err
	}
	var snapshot *spec.Snapshot
	err := c.callController(ctx, r.PluginRequest, createSnapshot, spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		func(conn *connection, secrets map[string]string) error {
			answer, err := conn.controller.CreateSnapshot(ctx, &spec.CreateSnapshotRequest{
				Name:           r.Name,
				SourceVolumeId: r.SourceVolume,
				Parameters:     r.Parameters,
				Secrets:        secrets,
			})
			snapshot = answer.GetSnapshot()
			return err
		})
	if err != nil {
		return structs.CreateSnapshotResult{}, err
	}
	// A snapshot's ID and size have the same limits as a disk's.
	if err := (structs.CreateVolumeResult{ExternalID: snapshot.GetSnapshotId(), Bytes: snapshot.GetSizeBytes()}).Validate(); err != nil {
		return structs.CreateSnapshotResult{}, createSnapshot.unusableAnswer(err)
	}
	return structs.CreateSnapshotResult{ExternalID: snapshot.GetSnapshotId(), Bytes: snapshot.GetSizeBytes(), Ready: snapshot.GetReadyToUse()}, nil
}

// DeleteSnapshot implements [structs.Snapshotter].
func (c *Client) DeleteSnapshot(ctx context.Context, r structs.DeleteRequest) error {
	if err := required("external ID", r.ExternalID); err != nil {
		return err
	}
	return c.callController(ctx, r.PluginRequest, deleteSnapshot, spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		func(conn *connection, secrets map[string]string) error {
			_, err := conn.controller.DeleteSnapshot(ctx, &spec.DeleteSnapshotRequest{SnapshotId: r.ExternalID, Secrets: secrets})
			return err
		})
}

// Capacity implements [structs.CapacityReader] with GetCapacity.
func (c *Client) Capacity(ctx context.Context, r structs.CapacityRequest) (int64, error) {
	conn, err := c.openController(ctx, r.Plugin, spec.ControllerServiceCapability_RPC_GET_CAPACITY)
	if err != nil {
		return 0, err
	}
	defer c.keeper.release(conn)
	request := &spec.GetCapacityRequest{Parameters: r.Parameters}
	if len(r.Topology) > 0 {
		request.AccessibleTopology = &spec.Topology{Segments: r.Topology}
	}
	answer, err := conn.controller.GetCapacity(ctx, request)
	if err != nil {
		return 0, c.failed(ctx, getCapacity, err)
	}
	return max(answer.GetAvailableCapacity(), 0), nil
}

// callController makes a call that has nothing to prepare but its secrets.
func (c *Client) callController(ctx context.Context, r structs.PluginRequest, call rpc, needs spec.ControllerServiceCapability_RPC_Type,
	send func(*connection, map[string]string) error,
) error {
	conn, err := c.openController(ctx, r.Plugin, needs)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	secrets, err := c.secrets(ctx, r.Volume, r.SecretRef, nil)
	if err != nil {
		return err
	}
	if err := send(conn, secrets); err != nil {
		return call.failed(ctx, err, c.redactor(secrets, nil))
	}
	return nil
}

func requiredSize(bytes int64) error {
	if bytes <= 0 {
		return futile(errors.New("the request has no size to grow to"))
	}
	return nil
}
