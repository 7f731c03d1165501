package csi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
)

// maxAnswerBytes leaves room for a plugin that lists all its volumes at once.
const maxAnswerBytes = 64 << 20

// connection leads to one run of a plugin. It never reconnects, so the process
// that said who it is and what it can do is the one that gets the calls.
type connection struct {
	identity   spec.IdentityClient
	controller spec.ControllerClient
	node       spec.NodeClient

	// These are what the plugin said. They do not change once the connection is shared.
	name, version  string
	services       map[spec.PluginCapability_Service_Type]bool
	expansion      map[spec.PluginCapability_VolumeExpansion_Type]bool
	controllerCaps map[spec.ControllerServiceCapability_RPC_Type]bool // nil unless the instance is a controller
	nodeCaps       map[spec.NodeServiceCapability_RPC_Type]bool       // nil unless it serves node calls

	path   string
	socket os.FileInfo
	wire   *net.UnixConn
	grpc   *grpc.ClientConn

	// users counts the calls and watches that have the connection. It is guarded
	// by the mutex of the [keeper].
	users int
}

// connect reaches a plugin that is ready, if mustBeReady says so, and asks what
// it can do. Whatever goes wrong here, no storage call has been sent.
func (c *Client) connect(ctx context.Context, mustBeReady bool) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.ProbeTimeout)
	defer cancel()
	conn, err := dialSocket(ctx, c.config.socket())
	if err != nil {
		return nil, unreachable(cannotConnect(c.config.socket(), err))
	}
	err = c.askName(ctx, conn)
	if err == nil && mustBeReady {
		err = c.askReady(ctx, conn)
	}
	if err == nil {
		err = c.askCapabilities(ctx, conn)
	}
	if err != nil {
		conn.close()
		return nil, unreachable(err)
	}
	return conn, nil
}

func dialSocket(ctx context.Context, path string) (*connection, error) {
	socket, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	wire, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	var used atomic.Bool
	client, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errors.New("the plugin closed the connection")
			}
			return wire, nil
		}))
	if err != nil {
		_ = wire.Close()
		return nil, err
	}
	return &connection{
		identity:   spec.NewIdentityClient(client),
		controller: spec.NewControllerClient(client),
		node:       spec.NewNodeClient(client),
		path:       path,
		socket:     socket,
		wire:       wire,
		grpc:       client,
	}, nil
}

func (conn *connection) close() {
	_ = conn.grpc.Close()
	_ = conn.wire.Close() // in case gRPC never took it
}

// current reports whether the plugin is still there, and a new connection would
// reach the same process. It asks the kernel as well as gRPC, which learns of an
// exit a moment later: a call sent in that moment would have an unknown outcome.
func (conn *connection) current() bool {
	socket, err := os.Stat(conn.path)
	return err == nil && os.SameFile(socket, conn.socket) && conn.grpc.GetState() == connectivity.Ready && !hungUp(conn.wire)
}

// awaitEnd returns once either side has closed the connection, or ctx ends.
func (conn *connection) awaitEnd(ctx context.Context) {
	conn.grpc.WaitForStateChange(ctx, connectivity.Ready)
}

func (c *Client) askName(ctx context.Context, conn *connection) error {
	answer, err := conn.identity.GetPluginInfo(ctx, &spec.GetPluginInfoRequest{})
	if err != nil {
		return c.failed(ctx, getPluginInfo, err)
	}
	conn.name, conn.version = answer.GetName(), answer.GetVendorVersion()
	switch {
	case conn.name == "":
		return errors.New("GetPluginInfo gave no name")
	case c.name != "" && conn.name != c.name:
		return fmt.Errorf("the socket %q now belongs to %.64q, not to %.64q", conn.path, conn.name, c.name)
	}
	return nil
}

func (c *Client) askReady(ctx context.Context, conn *connection) error {
	answer, err := conn.identity.Probe(ctx, &spec.ProbeRequest{})
	if err != nil {
		return c.failed(ctx, probe, err)
	}
	ready := answer.GetReady()
	if ready != nil && !ready.GetValue() {
		return errors.New("the plugin is not ready yet")
	}
	return nil
}

// askCapabilities asks only the services that the configuration names. A plugin
// that was started for one role often answers for the other too, but not truly.
func (c *Client) askCapabilities(ctx context.Context, conn *connection) error {
	plugin, err := conn.identity.GetPluginCapabilities(ctx, &spec.GetPluginCapabilitiesRequest{})
	if err != nil {
		return c.failed(ctx, getPluginCapabilities, err)
	}
	conn.services = map[spec.PluginCapability_Service_Type]bool{}
	conn.expansion = map[spec.PluginCapability_VolumeExpansion_Type]bool{}
	for _, capability := range plugin.GetCapabilities() {
		conn.services[capability.GetService().GetType()] = true
		conn.expansion[capability.GetVolumeExpansion().GetType()] = true
	}

	if c.config.Controller != "" && conn.services[spec.PluginCapability_Service_CONTROLLER_SERVICE] {
		controller, err := conn.controller.ControllerGetCapabilities(ctx, &spec.ControllerGetCapabilitiesRequest{})
		if err != nil {
			return c.failed(ctx, controllerGetCapabilities, err)
		}
		conn.controllerCaps = map[spec.ControllerServiceCapability_RPC_Type]bool{}
		for _, capability := range controller.GetCapabilities() {
			conn.controllerCaps[capability.GetRpc().GetType()] = true
		}
	}

	if c.config.servesNode() {
		node, err := conn.node.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
		if err != nil {
			return c.failed(ctx, nodeGetCapabilities, err)
		}
		conn.nodeCaps = map[spec.NodeServiceCapability_RPC_Type]bool{}
		for _, capability := range node.GetCapabilities() {
			conn.nodeCaps[capability.GetRpc().GetType()] = true
		}
	}
	return nil
}
