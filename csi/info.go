package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

// Info is what an instance has said of itself. It can be sent as JSON.
type Info struct {
	// Name and Version are the plugin's own.
	Name    string `json:"name"`
	Version string `json:"version"`

	// HasControllers says that the plugin has a controller service, whether
	// or not this instance provides it.
	HasControllers bool `json:"has_controllers,omitempty"`

	// Plugin is the part of the record that this instance can see: a node
	// instance knows Stage, and a controller Attach and ReadOnlyAttach. Leave
	// it to [Commands] to tell when the record is whole.
	Plugin structs.Plugin `json:"plugin"`

	// Node and Controller are nil for a role that the instance does not have.
	Node       *structs.NodePlugin `json:"node,omitempty"`
	Controller *structs.Controller `json:"controller,omitempty"`

	// Problem says why the instance is unhealthy, or is empty. While it is
	// set, the other fields hold the last answers that the plugin gave.
	Problem string `json:"problem,omitempty"`
}

func (i Info) clone() Info {
	if i.Node != nil {
		i.Node = new(*i.Node)
		i.Node.Topology = maps.Clone(i.Node.Topology)
	}
	if i.Controller != nil {
		i.Controller = new(*i.Controller)
	}
	return i
}

func (i Info) unhealthy(problem error) Info {
	i = i.clone()
	i.Problem = problem.Error()
	if i.Node != nil {
		i.Node.Healthy = false
	}
	if i.Controller != nil {
		i.Controller.Healthy = false
	}
	return i
}

// Commands returns the commands that record the instances and their plugins,
// to be applied atomically.
//
// A [structs.UpsertPlugin] replaces the whole record, so there is one only for
// a plugin of which infos show every side: a node instance and, if it has
// controllers, a controller. Otherwise the instances are refused until the
// plugin is on record. Its expected counts are zero, which keeps the host's.
func Commands(infos ...Info) []structs.Command {
	var ids []string
	var instances []structs.Command
	nodes, controllers := map[string]Info{}, map[string]Info{}
	for _, info := range infos {
		info = info.clone()
		id := info.Plugin.ID
		if info.Node != nil {
			if _, seen := nodes[id]; !seen {
				ids = append(ids, id)
			}
			nodes[id] = info
			instances = append(instances, structs.UpsertNodePlugin(*info.Node))
		}
		if info.Controller != nil {
			controllers[id] = info
			instances = append(instances, structs.UpsertController(*info.Controller))
		}
	}

	var plugins []structs.Command
	for _, id := range ids {
		if controller, seen := controllers[id]; seen || !nodes[id].HasControllers {
			plugins = append(plugins, structs.UpsertPlugin{
				ID:             id,
				Stage:          nodes[id].Plugin.Stage,
				Attach:         controller.Plugin.Attach,
				ReadOnlyAttach: controller.Plugin.ReadOnlyAttach,
			})
		}
	}
	return append(plugins, instances...)
}

// examine returns a session with a healthy plugin, and all that it says of itself.
func (c *Client) examine(ctx context.Context) (*session, Info, error) {
	var info Info
	s, err := c.open(ctx, c.askReady, func(ctx context.Context, s *session) (err error) {
		info, err = c.describe(ctx, s)
		return err
	})
	return s, info, err
}

// describe asks only the services that the configuration names. A plugin that
// was started for one role often answers for the other too, but not truly.
func (c *Client) describe(ctx context.Context, s *session) (Info, error) {
	answer, err := s.identity.GetPluginCapabilities(ctx, &spec.GetPluginCapabilitiesRequest{})
	if err != nil {
		return Info{}, c.failed(ctx, getPluginCapabilities, err)
	}
	info := Info{
		Name:    s.name,
		Version: s.version,
		Plugin:  structs.Plugin{ID: cmp.Or(c.config.Plugin, s.name)},
		HasControllers: slices.ContainsFunc(answer.GetCapabilities(), func(p *spec.PluginCapability) bool {
			return p.GetService().GetType() == spec.PluginCapability_Service_CONTROLLER_SERVICE
		}),
	}

	isController := info.HasControllers && c.config.Controller != ""
	switch {
	case !isController && !c.config.servesNode():
		return Info{}, errors.New("the plugin has no controller service")
	case c.name != "" && isController != c.isController:
		return Info{}, errors.New("the plugin has gained or lost its controller service; dial it again")
	case isController:
		if err := c.describeController(ctx, s, &info); err != nil {
			return Info{}, err
		}
	}
	if c.config.servesNode() {
		if err := c.describeNode(ctx, s, &info); err != nil {
			return Info{}, err
		}
	}
	for _, command := range Commands(info) {
		if err := command.Validate(); err != nil {
			return Info{}, fmt.Errorf("the instance cannot be recorded: %w", err)
		}
	}
	return info, nil
}

func (c *Client) describeController(ctx context.Context, s *session, info *Info) error {
	if err := c.askControllerCaps(ctx, s); err != nil {
		return err
	}
	info.Plugin.Attach = s.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
	info.Plugin.ReadOnlyAttach = info.Plugin.Attach && s.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_READONLY]
	info.Controller = &structs.Controller{Plugin: info.Plugin.ID, ID: c.config.Controller, Node: c.config.Node, Healthy: true}
	return nil
}

func (c *Client) describeNode(ctx context.Context, s *session, info *Info) error {
	if err := c.askNodeCaps(ctx, s); err != nil {
		return err
	}
	info.Plugin.Stage = s.nodeCaps[spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME]

	answer, err := s.node.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	if status.Code(err) == codes.Unimplemented && !info.Plugin.Attach {
		// Only a plugin that attaches has to name the machine.
		answer, err = &spec.NodeGetInfoResponse{NodeId: c.config.Node}, nil
	}
	if err != nil {
		return c.failed(ctx, nodeGetInfo, err)
	}
	info.Node = &structs.NodePlugin{
		Plugin:         info.Plugin.ID,
		Node:           c.config.Node,
		Healthy:        true,
		ExternalNodeID: answer.GetNodeId(),
		Topology:       answer.GetAccessibleTopology().GetSegments(),
		MaxVolumes:     int(min(answer.GetMaxVolumesPerNode(), math.MaxInt)),
		MountRoot:      c.config.MountRoot,
	}
	return nil
}
