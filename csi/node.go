package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/structs"
)

// Stage implements [structs.NodeDriver] with NodeStageVolume. It makes the
// staging directory first.
func (c *Client) Stage(ctx context.Context, r structs.NodeRequest) error {
	s, err := c.openNode(ctx, r, r.StagingPath, c.askNodeCaps)
	if err != nil {
		return err
	}
	defer s.close()
	if needed := spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME; !s.nodeCaps[needed] {
		return lacks(needed)
	}
	return c.setUp(ctx, s, r, nodeStage, r.StagingPath, func(capability *spec.VolumeCapability, secrets map[string]string) error {
		_, err := s.node.NodeStageVolume(ctx, &spec.NodeStageVolumeRequest{
			VolumeId:          r.ExternalID,
			PublishContext:    r.PublishContext,
			StagingTargetPath: r.StagingPath,
			VolumeCapability:  capability,
			Secrets:           secrets,
			VolumeContext:     r.Context,
		})
		return err
	})
}

// Mount implements [structs.NodeDriver] with NodePublishVolume. It makes the
// target's parent directory first; the target is the plugin's to make.
func (c *Client) Mount(ctx context.Context, r structs.NodeRequest) error {
	s, err := c.openNode(ctx, r, r.TargetPath, c.askNodeCaps)
	if err != nil {
		return err
	}
	defer s.close()
	if r.StagingPath == "" && s.nodeCaps[spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME] {
		return futile(errors.New("the plugin stages volumes, but its record did not say so when this one was set up; correct the record and claim again"))
	}
	parent := filepath.Dir(filepath.Clean(r.TargetPath))
	return c.setUp(ctx, s, r, nodePublish, parent, func(capability *spec.VolumeCapability, secrets map[string]string) error {
		_, err := s.node.NodePublishVolume(ctx, &spec.NodePublishVolumeRequest{
			VolumeId:          r.ExternalID,
			PublishContext:    r.PublishContext,
			StagingTargetPath: r.StagingPath,
			TargetPath:        r.TargetPath,
			VolumeCapability:  capability,
			Readonly:          r.ReadOnly || r.Capability.Mode.ReaderOnly(),
			Secrets:           secrets,
			VolumeContext:     r.Context,
		})
		return err
	})
}

// Unmount implements [structs.NodeDriver] with NodeUnpublishVolume. It then
// removes the directories of the target that are empty.
func (c *Client) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return c.tearDown(ctx, r, nodeUnpublish, r.TargetPath, func(s *session) error {
		_, err := s.node.NodeUnpublishVolume(ctx, &spec.NodeUnpublishVolumeRequest{VolumeId: r.ExternalID, TargetPath: r.TargetPath})
		return err
	})
}

// Unstage implements [structs.NodeDriver] with NodeUnstageVolume. It then
// removes the staging directory, if that is empty.
func (c *Client) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return c.tearDown(ctx, r, nodeUnstage, r.StagingPath, func(s *session) error {
		_, err := s.node.NodeUnstageVolume(ctx, &spec.NodeUnstageVolumeRequest{VolumeId: r.ExternalID, StagingTargetPath: r.StagingPath})
		return err
	})
}

func (c *Client) openNode(ctx context.Context, r structs.NodeRequest, path string, questions ...question) (*session, error) {
	if err := cmp.Or(c.servesNode(r.Plugin, r.Node), named(r.Attachment)); err != nil {
		return nil, err
	}
	if !plainPath(path) {
		return nil, futile(fmt.Errorf(`the path %.200q is not an absolute path without ".."`, path))
	}
	return c.open(ctx, questions...)
}

// setUp makes a call that needs dir to exist.
func (c *Client) setUp(ctx context.Context, s *session, r structs.NodeRequest, call rpc, dir string,
	send func(*spec.VolumeCapability, map[string]string) error,
) error {
	capability, err := volumeCapability(r.Attachment, s.nodeCaps[spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER])
	if err != nil {
		return err
	}
	secrets, err := c.secrets(ctx, r.Attachment)
	if err != nil {
		return err
	}

	dir = filepath.Clean(dir)
	release := directories.hold(dir)
	if err = makeDirs(dir); err != nil {
		err = unsent(err)
	} else if err = send(capability, secrets); err != nil {
		err = call.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	release()
	if errors.Is(err, structs.ErrNoEffect) {
		directories.prune(dir, c.config.MountRoot) // no reverse call will come to do it
	}
	return err
}

// tearDown makes a call that frees path.
func (c *Client) tearDown(ctx context.Context, r structs.NodeRequest, call rpc, path string, send func(*session) error) error {
	s, err := c.openNode(ctx, r, path)
	if err != nil {
		return err
	}
	defer s.close()
	if err := send(s); err != nil {
		return call.failed(ctx, err, c.teardownRedactor(ctx, r))
	}

	path = filepath.Clean(path)
	switch err := removeEmptyDir(path); {
	case errors.Is(err, errStillMounted):
		// Success would let the volume be detached beneath the mount.
		return fmt.Errorf("%s succeeded, but %q is %w; unmount it by hand", call, path, err)
	case err != nil:
		c.config.Logger.Warn("CSI plugin left something behind; it is kept", "plugin", r.Plugin, "path", path, "error", err.Error())
	}
	directories.prune(filepath.Dir(path), c.config.MountRoot)
	return nil
}

// teardownRedactor is for the calls that carry no secrets. The plugin may still
// echo those that it was given on the way up, perhaps by an earlier process.
func (c *Client) teardownRedactor(ctx context.Context, r structs.NodeRequest) func(string) string {
	secrets, err := c.secrets(ctx, r.Attachment)
	if err != nil {
		return func(string) string { return "[withheld: the secrets to remove from it cannot be resolved]" }
	}
	return c.redactor(secrets, r.MountFlags)
}
