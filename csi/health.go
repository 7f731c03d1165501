package csi

import (
	"context"
	"fmt"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/volclaim/volclaim/structs"
)

// volumeCondition is the capability VOLUME_CONDITION. The specification has replaced
// it with GET_VOLUME_HEALTH, but most plugins were built before that.
const volumeCondition spec.NodeServiceCapability_RPC_Type = 4

// notUnderKubelet is what the reference driver, kubernetes-csi's hostpath v1.18.0, says of every
// mount that is not beneath /var/lib/kubelet/pods. Whether a volume is mounted is not taken on a
// plugin's word anyway: the agent sees that for itself.
const notUnderKubelet = "The volume isn't mounted"

// VolumeHealth returns what the plugin finds wrong with a mounted volume. That is
// empty if it finds nothing, or has no way to say.
func (c *Client) VolumeHealth(ctx context.Context, r structs.NodeRequest) (problem string, _ error) {
	conn, err := c.openNode(ctx, r, r.TargetPath)
	if err != nil {
		return "", err
	}
	defer c.keeper.release(conn)
	var problems []string
	switch {
	case conn.nodeCaps[spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH]:
		answer, err := conn.node.NodeGetVolumeHealth(ctx, &spec.NodeGetVolumeHealthRequest{
			VolumeId: r.ExternalID, VolumePublishPath: r.TargetPath, StagingTargetPath: r.StagingPath,
		})
		if err != nil {
			return "", c.failed(ctx, nodeGetVolumeHealth, err)
		}
		for _, entry := range answer.GetVolumeHealth().GetHealthStatuses() {
			problems = append(problems, strings.TrimSpace(fmt.Sprintf("%s: %s %s", entry.GetStatus(), entry.GetReason(), entry.GetMessage())))
		}
	case conn.nodeCaps[volumeCondition]:
		answer, err := conn.node.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{
			VolumeId: r.ExternalID, VolumePath: r.TargetPath, StagingTargetPath: r.StagingPath,
		})
		if err != nil {
			return "", c.failed(ctx, nodeGetVolumeStats, err)
		}
		// It was: message VolumeCondition { bool abnormal = 1; string message = 2; }, in field 2.
		condition, _ := protowire.ConsumeBytes(field(answer.ProtoReflect().GetUnknown(), 2))
		abnormal, _ := protowire.ConsumeVarint(field(condition, 1))
		if message, _ := protowire.ConsumeString(field(condition, 2)); abnormal != 0 && message != notUnderKubelet {
			problems = append(problems, strings.TrimSuffix("ABNORMAL: "+message, ": "))
		}
	}
	return c.redactor(nil, nil)(strings.Join(problems, "; ")), nil
}

// field returns the encoded value of one field of a message, or nil.
func field(message []byte, wanted protowire.Number) []byte {
	for {
		number, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if number == wanted {
			return message[protowire.SizeTag(number):length]
		}
		message = message[length:]
	}
}
