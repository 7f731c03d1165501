package csi

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/structs"
)

// Attach implements [structs.ControllerDriver] with ControllerPublishVolume.
func (c *Client) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	if err := cmp.Or(required("external ID", r.ExternalID), required("external node ID", r.ExternalNodeID)); err != nil {
		return structs.AttachResult{}, err
	}
	conn, err := c.openController(ctx, r.Plugin, spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	if err != nil {
		return structs.AttachResult{}, err
	}
	defer c.keeper.release(conn)
	capability, err := conn.volumeCapability(r.Capability, r.FSType, r.MountFlags, conn.controllerCountsWriters())
	if err != nil {
		return structs.AttachResult{}, err
	}
	secrets, err := c.secrets(ctx, r.Volume, r.SecretRef, r.MountFlags)
	if err != nil {
		return structs.AttachResult{}, err
	}
	answer, err := conn.controller.ControllerPublishVolume(ctx, &spec.ControllerPublishVolumeRequest{
		VolumeId:         r.ExternalID,
		NodeId:           r.ExternalNodeID,
		VolumeCapability: capability,
		Readonly:         r.ReadOnly && conn.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		Secrets:          secrets,
		VolumeContext:    r.Context,
	})
	if err != nil {
		if r.Node == c.config.Node {
			c.suspectLimit(err)
		}
		return structs.AttachResult{}, controllerPublish.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	result := structs.AttachResult{PublishContext: answer.GetPublishContext()}
	if err := result.Validate(); err != nil {
		return structs.AttachResult{}, controllerPublish.unusableAnswer(err)
	}
	return result, nil
}

// Detach implements [structs.ControllerDriver] with ControllerUnpublishVolume.
func (c *Client) Detach(ctx context.Context, r structs.ControllerRequest) error {
	// With no node ID, a detach would mean every machine.
	if err := cmp.Or(required("external ID", r.ExternalID), required("external node ID", r.ExternalNodeID)); err != nil {
		return err
	}
	conn, err := c.openController(ctx, r.Plugin)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	secrets, err := c.secrets(ctx, r.Volume, r.SecretRef, r.MountFlags)
	if err != nil {
		return err
	}
	_, err = conn.controller.ControllerUnpublishVolume(ctx, &spec.ControllerUnpublishVolumeRequest{
		VolumeId: r.ExternalID,
		NodeId:   r.ExternalNodeID,
		Secrets:  secrets,
	})
	if err != nil {
		return controllerUnpublish.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	return nil
}

// openController is [Client.open] for a call that needs a controller with these capabilities.
func (c *Client) openController(ctx context.Context, plugin string, needs ...spec.ControllerServiceCapability_RPC_Type) (*connection, error) {
	if err := c.servesController(plugin); err != nil {
		return nil, err
	}
	conn, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	for _, capability := range needs {
		if !conn.controllerCaps[capability] {
			c.keeper.release(conn)
			return nil, lacks(capability)
		}
	}
	return conn, nil
}

// Validate asks the plugin whether the volume exists and supports all the
// capabilities that v lists, for instance before v is registered. If one is
// not supported, the error wraps [structs.ReasonCapabilityUnsupported]. If the
// instance is not a controller, it wraps [errors.ErrUnsupported].
func (c *Client) Validate(ctx context.Context, v structs.Volume) error {
	if err := structs.Register(v).Validate(); err != nil {
		return err
	}
	conn, err := c.openController(ctx, v.Plugin)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	wanted := orDefault(v.Capabilities)
	asked, err := conn.volumeCapabilities(wanted, v.FSType, v.MountFlags)
	if err != nil {
		return err
	}
	secrets, err := c.secrets(ctx, v.Key(), v.SecretRef, v.MountFlags)
	if err != nil {
		return err
	}
	answer, err := conn.controller.ValidateVolumeCapabilities(ctx, &spec.ValidateVolumeCapabilitiesRequest{
		VolumeId:           v.ExternalID,
		VolumeContext:      v.Context,
		VolumeCapabilities: asked,
		Secrets:            secrets,
	})
	redact := c.redactor(secrets, v.MountFlags)
	if err != nil {
		return validateVolumeCapabilities.failed(ctx, err, redact)
	}
	if answer.GetConfirmed() == nil {
		return unsupported(v, wanted, fmt.Sprintf("it says %q", redact(answer.GetMessage())))
	}

	confirmed := answer.GetConfirmed().GetVolumeCapabilities()
	var missing []structs.Capability
	for i, capability := range asked {
		confirms := func(answer *spec.VolumeCapability) bool { return agrees(answer, capability) }
		if len(confirmed) > 0 && !slices.ContainsFunc(confirmed, confirms) {
			missing = append(missing, wanted[i])
		}
	}
	if len(missing) > 0 {
		return unsupported(v, missing, "it confirmed another mode, access type, file system or set of mount flags")
	}
	return nil
}

// agrees compares only what the answer states: many plugins confirm the access
// mode, and leave out the rest.
func agrees(answer, asked *spec.VolumeCapability) bool {
	mode, mount := answer.GetAccessMode().GetMode(), answer.GetMount()
	return (mode == spec.VolumeCapability_AccessMode_UNKNOWN || mode == asked.GetAccessMode().GetMode()) &&
		(answer.GetAccessType() == nil || (answer.GetBlock() == nil) == (asked.GetBlock() == nil)) &&
		(mount.GetFsType() == "" || asked.GetMount().GetFsType() == "" || mount.GetFsType() == asked.GetMount().GetFsType()) &&
		(len(mount.GetMountFlags()) == 0 || len(asked.GetMount().GetMountFlags()) == 0 ||
			slices.Equal(mount.GetMountFlags(), asked.GetMount().GetMountFlags()))
}

func unsupported(v structs.Volume, capabilities []structs.Capability, why string) error {
	return &structs.Refusal{
		Reason:  structs.ReasonCapabilityUnsupported,
		Message: fmt.Sprintf("plugin %q does not confirm %v for volume %q: %s", v.Plugin, capabilities, v.Key(), why),
	}
}
