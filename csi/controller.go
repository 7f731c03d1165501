package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/structs"
)

// Attach implements [structs.ControllerDriver] with ControllerPublishVolume.
func (c *Client) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	s, err := c.openController(ctx, r, c.askControllerCaps)
	if err != nil {
		return structs.AttachResult{}, err
	}
	defer s.close()
	if needed := spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME; !s.controllerCaps[needed] {
		return structs.AttachResult{}, lacks(needed)
	}
	capability, err := volumeCapability(r.Attachment, s.controllerCaps[spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER])
	if err != nil {
		return structs.AttachResult{}, err
	}
	secrets, err := c.secrets(ctx, r.Attachment)
	if err != nil {
		return structs.AttachResult{}, err
	}
	answer, err := s.controller.ControllerPublishVolume(ctx, &spec.ControllerPublishVolumeRequest{
		VolumeId:         r.ExternalID,
		NodeId:           r.ExternalNodeID,
		VolumeCapability: capability,
		Readonly:         r.ReadOnly && s.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		Secrets:          secrets,
		VolumeContext:    r.Context,
	})
	if err != nil {
		return structs.AttachResult{}, controllerPublish.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	result := structs.AttachResult{PublishContext: answer.GetPublishContext()}
	if err := result.Validate(); err != nil {
		return structs.AttachResult{}, mark(fmt.Errorf("%s succeeded with an %w", controllerPublish, err), structs.ErrPermanent)
	}
	return result, nil
}

// Detach implements [structs.ControllerDriver] with ControllerUnpublishVolume.
func (c *Client) Detach(ctx context.Context, r structs.ControllerRequest) error {
	s, err := c.openController(ctx, r)
	if err != nil {
		return err
	}
	defer s.close()
	secrets, err := c.secrets(ctx, r.Attachment)
	if err != nil {
		return err
	}
	_, err = s.controller.ControllerUnpublishVolume(ctx, &spec.ControllerUnpublishVolumeRequest{
		VolumeId: r.ExternalID,
		NodeId:   r.ExternalNodeID,
		Secrets:  secrets,
	})
	if err != nil {
		return controllerUnpublish.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	return nil
}

func (c *Client) openController(ctx context.Context, r structs.ControllerRequest, questions ...question) (*session, error) {
	if err := cmp.Or(c.servesController(r.Plugin), named(r.Attachment)); err != nil {
		return nil, err
	}
	if r.ExternalNodeID == "" {
		// In a detach it would mean every machine.
		return nil, futile(errors.New("the request has no external node ID"))
	}
	return c.open(ctx, questions...)
}

// Validate asks the plugin whether the volume exists and supports all the
// capabilities that v lists, for instance before v is registered. If one is
// not supported, the error wraps [structs.ReasonCapabilityUnsupported]. If the
// instance is not a controller, it wraps [errors.ErrUnsupported].
func (c *Client) Validate(ctx context.Context, v structs.Volume) error {
	if err := cmp.Or(structs.Register(v).Validate(), c.servesController(v.Plugin)); err != nil {
		return err
	}
	s, err := c.open(ctx, c.askControllerCaps)
	if err != nil {
		return err
	}
	defer s.close()

	wanted := v.Capabilities
	if len(wanted) == 0 {
		wanted = []structs.Capability{{Mode: structs.SingleNodeWriter}}
	}
	// A controller that does not attach has no say in the writer modes: they
	// concern the node service alone.
	countsWriters := s.controllerCaps[spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER] ||
		!s.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
	use := structs.Attachment{Volume: v.Key(), FSType: v.FSType, MountFlags: v.MountFlags, SecretRef: v.SecretRef}
	asked := make([]*spec.VolumeCapability, len(wanted))
	for i := range wanted {
		use.Capability = wanted[i]
		if asked[i], err = volumeCapability(use, countsWriters); err != nil {
			return err
		}
	}
	secrets, err := c.secrets(ctx, use)
	if err != nil {
		return err
	}
	answer, err := s.controller.ValidateVolumeCapabilities(ctx, &spec.ValidateVolumeCapabilitiesRequest{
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

	// An older plugin confirms what it understood, which may be less than was asked.
	var missing []structs.Capability
	for i, capability := range asked {
		if !slices.ContainsFunc(answer.GetConfirmed().GetVolumeCapabilities(), sameAs(capability)) {
			missing = append(missing, wanted[i])
		}
	}
	if len(missing) > 0 {
		return unsupported(v, missing, "it confirmed another mode, access type, file system or set of mount flags")
	}
	return nil
}

func sameAs(a *spec.VolumeCapability) func(*spec.VolumeCapability) bool {
	return func(b *spec.VolumeCapability) bool {
		return a.GetAccessMode().GetMode() == b.GetAccessMode().GetMode() &&
			(a.GetBlock() == nil) == (b.GetBlock() == nil) &&
			(a.GetMount() == nil) == (b.GetMount() == nil) &&
			a.GetMount().GetFsType() == b.GetMount().GetFsType() &&
			slices.Equal(a.GetMount().GetMountFlags(), b.GetMount().GetMountFlags())
	}
}

func unsupported(v structs.Volume, capabilities []structs.Capability, why string) error {
	return &structs.Refusal{
		Reason:  structs.ReasonCapabilityUnsupported,
		Message: fmt.Sprintf("plugin %q does not confirm %v for volume %q: %s", v.Plugin, capabilities, v.Key(), why),
	}
}
