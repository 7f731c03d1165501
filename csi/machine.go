package csi

import (
	"context"
	"fmt"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

// checkMachine refuses a request that is meant for another machine, or another
// boot of this one. A machine that has taken another's node ID has nothing to
// unmount, and its success would let the disk be detached beneath the other.
func (c *Client) checkMachine(ctx context.Context, conn *connection, r structs.NodeRequest) error {
	if r.BootID != "" && c.config.BootID != "" {
		if r.BootID != c.config.BootID {
			return unsent(fmt.Errorf("the request is for boot %.64q of node %q, but this is boot %.64q", r.BootID, r.Node, c.config.BootID))
		}
		// One boot is one machine, even if its external ID was corrected since.
		return nil
	}
	if _, ours := c.externalIDs.Load(r.ExternalNodeID); ours || r.ExternalNodeID == "" {
		return nil
	}

	// The plugin may have restarted under a new ID, with no watch to see it.
	ctx, cancel := context.WithTimeout(ctx, c.config.ProbeTimeout)
	defer cancel()
	machine, err := c.askMachine(ctx, conn)
	if err != nil {
		return unsent(err)
	}
	if machine.GetNodeId() != r.ExternalNodeID {
		return unsent(fmt.Errorf("the request is for machine %.256q, but node %q is now machine %.256q; "+
			"fence the other machine, or force-release the volume once you know that it is off", r.ExternalNodeID, r.Node, machine.GetNodeId()))
	}
	return nil
}

// askMachine calls NodeGetInfo, and notes the ID as one of this machine's.
func (c *Client) askMachine(ctx context.Context, conn *connection) (*spec.NodeGetInfoResponse, error) {
	machine, err := conn.node.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	if status.Code(err) == codes.Unimplemented && !conn.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		// Only a plugin that attaches has to name the machine.
		machine, err = &spec.NodeGetInfoResponse{NodeId: c.config.Node}, nil
	}
	if err != nil {
		return nil, c.failed(ctx, nodeGetInfo, err)
	}
	c.externalIDs.Store(machine.GetNodeId(), struct{}{})
	return machine, nil
}

// suspectLimit has the watch ask for the machine's volume limit again, if err
// says that the limit on record may be too high.
func (c *Client) suspectLimit(err error) {
	if status.Code(err) != codes.ResourceExhausted {
		return
	}
	select {
	case c.limitSuspect <- struct{}{}:
	default: // it has been told
	}
}
