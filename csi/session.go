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

// session is one connection to one run of a plugin. It never reconnects, so the
// process that says who it is and what it can do is the one that gets the call.
type session struct {
	identity   spec.IdentityClient
	controller spec.ControllerClient
	node       spec.NodeClient

	name, version  string
	controllerCaps map[spec.ControllerServiceCapability_RPC_Type]bool
	nodeCaps       map[spec.NodeServiceCapability_RPC_Type]bool

	socket os.FileInfo
	wire   net.Conn
	conn   *grpc.ClientConn
}

// A question asks the plugin about itself, and notes the answer in the session.
type question func(context.Context, *session) error

// open connects and asks the plugin for its name, then the questions. Whatever
// goes wrong here, no storage call has been sent.
func (c *Client) open(ctx context.Context, questions ...question) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.ProbeTimeout)
	defer cancel()
	s, err := connect(ctx, c.config.socket())
	if err != nil {
		return nil, unreachable(err)
	}
	for _, ask := range append([]question{c.askName}, questions...) {
		if err := ask(ctx, s); err != nil {
			s.close()
			return nil, unreachable(err)
		}
	}
	return s, nil
}

func connect(ctx context.Context, path string) (*session, error) {
	socket, err := os.Stat(path)
	if err != nil {
		return nil, cannotConnect(path, err)
	}
	wire, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, cannotConnect(path, err)
	}
	var used atomic.Bool
	conn, err := grpc.NewClient("passthrough:///localhost",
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
		return nil, cannotConnect(path, err)
	}
	return &session{
		identity:   spec.NewIdentityClient(conn),
		controller: spec.NewControllerClient(conn),
		node:       spec.NewNodeClient(conn),
		socket:     socket,
		wire:       wire,
		conn:       conn,
	}, nil
}

func (s *session) close() {
	_ = s.conn.Close()
	_ = s.wire.Close() // in case gRPC never took it
}

// current reports whether a new connection to path would reach the same process.
func (s *session) current(path string) bool {
	socket, err := os.Stat(path)
	return err == nil && os.SameFile(socket, s.socket) && s.conn.GetState() == connectivity.Ready
}

func (c *Client) askName(ctx context.Context, s *session) error {
	answer, err := s.identity.GetPluginInfo(ctx, &spec.GetPluginInfoRequest{})
	if err != nil {
		return c.failed(ctx, getPluginInfo, err)
	}
	s.name, s.version = answer.GetName(), answer.GetVendorVersion()
	switch {
	case s.name == "":
		return errors.New("GetPluginInfo gave no name")
	case c.name != "" && s.name != c.name:
		return fmt.Errorf("the socket %q now belongs to %.64q, not to %.64q", c.config.socket(), s.name, c.name)
	}
	return nil
}

func (c *Client) askReady(ctx context.Context, s *session) error {
	answer, err := s.identity.Probe(ctx, &spec.ProbeRequest{})
	if err != nil {
		return c.failed(ctx, probe, err)
	}
	if ready := answer.GetReady(); ready != nil && !ready.GetValue() {
		return errors.New("the plugin is not ready yet")
	}
	return nil
}

func (c *Client) askControllerCaps(ctx context.Context, s *session) error {
	answer, err := s.controller.ControllerGetCapabilities(ctx, &spec.ControllerGetCapabilitiesRequest{})
	if err != nil {
		return c.failed(ctx, controllerGetCapabilities, err)
	}
	s.controllerCaps = map[spec.ControllerServiceCapability_RPC_Type]bool{}
	for _, capability := range answer.GetCapabilities() {
		s.controllerCaps[capability.GetRpc().GetType()] = true
	}
	return nil
}

func (c *Client) askNodeCaps(ctx context.Context, s *session) error {
	answer, err := s.node.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
	if err != nil {
		return c.failed(ctx, nodeGetCapabilities, err)
	}
	s.nodeCaps = map[spec.NodeServiceCapability_RPC_Type]bool{}
	for _, capability := range answer.GetCapabilities() {
		s.nodeCaps[capability.GetRpc().GetType()] = true
	}
	return nil
}
