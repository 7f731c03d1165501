package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"unicode/utf8"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/internal/core/sides"
	"github.com/volclaim/volclaim/structs"
)

// Info is what an instance has said of itself. It can be sent as JSON.
type Info struct {
	// Name and Version are the plugin's own.
	Name    string `json:"name"`
	Version string `json:"version"`

	// HasControllers says that the plugin has a controller service, whether
	// or not this instance provides it. Some node instances wrongly deny it.
	HasControllers bool `json:"has_controllers,omitempty"`

	// Plugin is the part of the record that this instance can see: a node
	// instance knows Stage, and a controller Attach and ReadOnlyAttach, and each
	// its own features. Leave it to [Commands] to tell when the record is whole.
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

// unhealthy returns what the plugin last said, marked with a problem.
func (c *Client) unhealthy(problem error) Info {
	info := c.Info()
	info.Problem = problem.Error()
	recorded := fmt.Sprintf("%.*s", structs.MaxTextBytes/utf8.UTFMax, info.Problem)
	if info.Node != nil {
		info.Node.Healthy, info.Node.Problem = false, recorded
	}
	if info.Controller != nil {
		info.Controller.Healthy, info.Controller.Problem = false, recorded
	}
	return info
}

// Commands returns the commands that record the instances and their plugins,
// to be applied atomically.
//
// A [structs.UpsertPlugin] replaces the whole record, so there is one only for
// a plugin of which infos show every side: a node instance and, if it has
// controllers, a controller. Otherwise the instances are refused until the
// plugin is on record. Its expected counts are zero, which keeps the host's.
//
// A node instance that has no controller service may yet belong to a plugin with
// controllers. So it records only the nodes' side.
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
		node := nodes[id]
		controller, seen := controllers[id]
		switch {
		case seen:
			plugins = append(plugins, structs.UpsertPlugin(sides.Join(controller.Plugin, node.Plugin)))
		case !node.HasControllers:
			plugins = append(plugins, structs.UpsertPlugin(node.Plugin))
		}
	}
	return append(plugins, instances...)
}

// examine returns a new connection to a healthy plugin, and all that it says of itself.
func (c *Client) examine(ctx context.Context) (*connection, Info, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.ProbeTimeout)
	defer cancel()
	conn, err := c.connect(ctx, true)
	if err != nil {
		return nil, Info{}, err
	}
	info, err := c.describe(ctx, conn)
	if err != nil {
		conn.close()
		return nil, Info{}, unreachable(err)
	}
	return conn, info, nil
}

// describe turns the plugin's capabilities into records, and asks it about the machine.
func (c *Client) describe(ctx context.Context, conn *connection) (Info, error) {
	isController := conn.controllerCaps != nil
	switch {
	case !isController && !c.config.servesNode():
		return Info{}, errors.New("the plugin has no controller service")
	case c.name != "" && isController != c.isController:
		return Info{}, errors.New("the plugin has gained or lost its controller service; dial it again")
	}

	attach := conn.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
	info := Info{
		Name:           conn.name,
		Version:        conn.version,
		HasControllers: conn.services[spec.PluginCapability_Service_CONTROLLER_SERVICE],
		Plugin: structs.Plugin{
			ID:             cmp.Or(c.config.Plugin, conn.name),
			Attach:         attach,
			ReadOnlyAttach: attach && conn.controllerCaps[spec.ControllerServiceCapability_RPC_PUBLISH_READONLY],
			Stage:          conn.stages(),
		},
	}
	info.Plugin.NodeOnly = !info.HasControllers
	expand := conn.controllerCaps[spec.ControllerServiceCapability_RPC_EXPAND_VOLUME]
	info.Plugin.Features = structs.PluginFeatures{
		Create:   conn.controllerCaps[spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME],
		Clone:    conn.controllerCaps[spec.ControllerServiceCapability_RPC_CLONE_VOLUME],
		Snapshot: conn.controllerCaps[spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT],
		Modify:   conn.controllerCaps[spec.ControllerServiceCapability_RPC_MODIFY_VOLUME],
		Expand:   expand,
		// One that declares neither kind, as the reference driver does, expands online.
		ExpandOffline: expand && conn.expansion[spec.PluginCapability_VolumeExpansion_OFFLINE] &&
			!conn.expansion[spec.PluginCapability_VolumeExpansion_ONLINE],
		NodeExpand:              conn.nodeCaps[spec.NodeServiceCapability_RPC_EXPAND_VOLUME],
		NoSingleNodeMultiWriter: c.config.servesNode() && !conn.nodeCountsWriters(),
	}
	if isController {
		info.Controller = &structs.Controller{Plugin: info.Plugin.ID, ID: c.config.Controller, Node: c.config.Node, Healthy: true}
	}
	if c.config.servesNode() {
		machine, err := c.askMachine(ctx, conn)
		if err != nil {
			return Info{}, err
		}
		info.Node = &structs.NodePlugin{
			Plugin:         info.Plugin.ID,
			Node:           c.config.Node,
			Healthy:        true,
			ExternalNodeID: machine.GetNodeId(),
			Topology:       machine.GetAccessibleTopology().GetSegments(),
			MaxVolumes:     int(min(machine.GetMaxVolumesPerNode(), math.MaxInt)),
			MountRoot:      c.config.MountRoot,
		}
	}
	for _, command := range Commands(info) {
		if err := command.Validate(); err != nil {
			return Info{}, fmt.Errorf("the instance cannot be recorded: %w", err)
		}
	}
	return info, nil
}
