package csi

import (
	"context"
	"errors"

	"github.com/volclaim/volclaim/structs"
)

import spec "github.com/container-storage-interface/spec/lib/go/csi"

// VolumeUsage asks the plugin how full a mounted volume is. The error is
// [errors.ErrUnsupported] if it has no way to say, or says nothing.
func (c *Client) VolumeUsage(ctx context.Context, r structs.NodeRequest) (usage structs.Usage, _ error) {
	conn, err := c.openNode(ctx, r, r.TargetPath)
	if err != nil {
		return usage, err
	}
	defer c.keeper.release(conn)
	if !conn.nodeCaps[spec.NodeServiceCapability_RPC_GET_VOLUME_STATS] {
		return usage, errors.ErrUnsupported
	}
	answer, err := conn.node.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{
		VolumeId: r.ExternalID, VolumePath: r.TargetPath, StagingTargetPath: r.StagingPath,
	})
	if err != nil {
		return usage, c.failed(ctx, nodeGetVolumeStats, err)
	}
	for _, u := range answer.GetUsage() {
		used := u.GetUsed()
		if used == 0 && u.GetAvailable() > 0 { // both are optional
			used = max(u.GetTotal()-u.GetAvailable(), 0)
		}
		if u.GetUnit() == spec.VolumeUsage_BYTES {
			usage.UsedBytes, usage.TotalBytes = used, u.GetTotal()
		} else if u.GetUnit() == spec.VolumeUsage_INODES {
			usage.UsedInodes, usage.TotalInodes = used, u.GetTotal()
		}
	}
	if usage == (structs.Usage{}) {
		return usage, errors.ErrUnsupported
	}
	return usage, nil
}
