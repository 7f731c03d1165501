package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/internal/agents/mountdir"
	"github.com/volclaim/volclaim/structs"
)

// Stage implements [structs.NodeDriver] with NodeStageVolume. It makes the
// staging directory first.
func (c *Client) Stage(ctx context.Context, r structs.NodeRequest) error {
	conn, err := c.openNode(ctx, r, r.StagingPath)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	if !conn.stages() {
		return lacks(spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)
	}
	return c.setUp(ctx, conn, r, nodeStage, r.StagingPath, r.StagingPath, func(capability *spec.VolumeCapability, secrets map[string]string) error {
		_, err := conn.node.NodeStageVolume(ctx, &spec.NodeStageVolumeRequest{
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
// target's parent directory first; the target is the plugin's to make. If the
// request names an owner, only that user can reach the volume, and may write to it.
func (c *Client) Mount(ctx context.Context, r structs.NodeRequest) error {
	conn, err := c.openNode(ctx, r, r.TargetPath)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	if r.StagingPath == "" && conn.stages() {
		return futile(errors.New("the plugin stages volumes, but its record did not say so when this one was set up; correct the record and claim again"))
	}
	parent := filepath.Dir(filepath.Clean(r.TargetPath))
	return c.setUp(ctx, conn, r, nodePublish, r.TargetPath, parent, func(capability *spec.VolumeCapability, secrets map[string]string) error {
		_, err := conn.node.NodePublishVolume(ctx, &spec.NodePublishVolumeRequest{
			VolumeId:          r.ExternalID,
			PublishContext:    r.PublishContext,
			StagingTargetPath: r.StagingPath,
			TargetPath:        r.TargetPath,
			VolumeCapability:  capability,
			Readonly:          readOnly(r),
			Secrets:           secrets,
			VolumeContext:     r.Context,
		})
		if err == nil {
			c.giveToOwner(conn, r)
		}
		return err
	})
}

// Unmount implements [structs.NodeDriver] with NodeUnpublishVolume. It then
// removes the directories of the target that are empty.
func (c *Client) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return c.tearDown(ctx, r, nodeUnpublish, r.TargetPath, func(conn *connection) error {
		takeFromOwner(r)
		_, err := conn.node.NodeUnpublishVolume(ctx, &spec.NodeUnpublishVolumeRequest{VolumeId: r.ExternalID, TargetPath: r.TargetPath})
		return err
	})
}

// Unstage implements [structs.NodeDriver] with NodeUnstageVolume. It then
// removes the staging directory, if that is empty.
func (c *Client) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return c.tearDown(ctx, r, nodeUnstage, r.StagingPath, func(conn *connection) error {
		_, err := conn.node.NodeUnstageVolume(ctx, &spec.NodeUnstageVolumeRequest{VolumeId: r.ExternalID, StagingTargetPath: r.StagingPath})
		return err
	})
}

// NodeExpandVolume implements [structs.NodeExpander].
func (c *Client) NodeExpandVolume(ctx context.Context, r structs.NodeExpandRequest) error {
	if err := requiredSize(r.Bytes); err != nil {
		return err
	}
	conn, err := c.openNode(ctx, r.NodeRequest, r.TargetPath)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	if !conn.nodeCaps[spec.NodeServiceCapability_RPC_EXPAND_VOLUME] {
		return lacks(spec.NodeServiceCapability_RPC_EXPAND_VOLUME)
	}
	capability, err := conn.volumeCapability(r.Capability, r.FSType, r.MountFlags, conn.nodeCountsWriters())
	if err != nil {
		return err
	}
	secrets, err := c.secrets(ctx, r.Volume, r.SecretRef, r.MountFlags)
	if err != nil {
		return err
	}
	_, err = conn.node.NodeExpandVolume(ctx, &spec.NodeExpandVolumeRequest{
		VolumeId:          r.ExternalID,
		VolumePath:        r.TargetPath,
		StagingTargetPath: r.StagingPath,
		CapacityRange:     &spec.CapacityRange{RequiredBytes: r.Bytes},
		VolumeCapability:  capability,
		Secrets:           secrets,
	})
	if err != nil {
		return nodeExpand.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	return nil
}

func (conn *connection) stages() bool {
	return conn.nodeCaps[spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME]
}

// openNode is [Client.open] for a call on path, which must be meant for this machine.
func (c *Client) openNode(ctx context.Context, r structs.NodeRequest, path string) (*connection, error) {
	if err := cmp.Or(c.servesNode(r.Plugin, r.Node), required("external ID", r.ExternalID)); err != nil {
		return nil, err
	}
	if !plainPath(path) {
		return nil, futile(fmt.Errorf(`the path %.200q is not an absolute path without ".."`, path))
	}
	conn, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkMachine(ctx, conn, r); err != nil {
		c.keeper.release(conn)
		return nil, err
	}
	return conn, nil
}

// setUp makes a call on path that needs dir to exist.
func (c *Client) setUp(ctx context.Context, conn *connection, r structs.NodeRequest, call rpc, path, dir string,
	send func(*spec.VolumeCapability, map[string]string) error,
) error {
	capability, err := conn.volumeCapability(r.Capability, r.FSType, r.MountFlags, conn.nodeCountsWriters())
	if err != nil {
		return err
	}
	secrets, err := c.secrets(ctx, r.Volume, r.SecretRef, r.MountFlags)
	if err != nil {
		return err
	}
	conn.addGroup(capability, r)

	dir = filepath.Clean(dir)
	unpin := directories.pin(dir)
	if err = mountdir.Make(dir); err == nil {
		err = closeAbove(path, r.Owner)
	}
	if err != nil {
		unpin()
		directories.prune(dir, c.config.MountRoot) // no reverse call will come to do it
		return unsent(err)
	}
	defer unpin()
	if err := send(capability, secrets); err != nil {
		c.suspectLimit(err)
		return call.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}
	return nil
}

// tearDown makes a call that frees path.
func (c *Client) tearDown(ctx context.Context, r structs.NodeRequest, call rpc, path string, send func(*connection) error) error {
	conn, err := c.openNode(ctx, r, path)
	if err != nil {
		return err
	}
	defer c.keeper.release(conn)
	if err := send(conn); err != nil {
		// The call carried no secrets, but the plugin may echo those that it was
		// given on the way up, perhaps by an earlier process.
		secrets, unresolved := c.secrets(ctx, r.Volume, r.SecretRef, r.MountFlags)
		if unresolved != nil {
			return call.failed(ctx, err, func(string) string { return "[withheld: the secrets to remove from it cannot be resolved]" })
		}
		return call.failed(ctx, err, c.redactor(secrets, r.MountFlags))
	}

	path = filepath.Clean(path)
	err = removeEmptyDir(path)
	if errors.Is(err, errStillMounted) {
		// Success would let the volume be detached beneath the mount.
		return mark(fmt.Errorf("%s succeeded, but %q is %w; if that lasts, unmount it by hand", call, path, err), structs.ErrFinished)
	}
	if err != nil {
		c.config.Logger.Warn("CSI plugin left something behind; it is kept", "plugin", r.Plugin, "path", path, "error", err.Error())
	}
	directories.prune(filepath.Dir(path), c.config.MountRoot)
	return nil
}
