package csitest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Role says which services an instance provides.
type Role struct {
	Machine    string // its external node ID; empty for no node service
	Controller bool

	Zone   string // of the machine; the default is "a"
	Socket string // the default is a new path in the backend's directory
}

// A Hook answers a call in the plugin's place. It may pass the call on to serve.
type Hook func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error)

// Fail returns a hook that answers with err and does nothing.
func Fail(err error) Hook {
	return func(context.Context, any, grpc.UnaryHandler) (any, error) { return nil, err }
}

// Answer returns a hook that answers with response and does nothing.
func Answer(response any) Hook {
	return func(context.Context, any, grpc.UnaryHandler) (any, error) { return response, nil }
}

// NodeCapabilities returns a hook that answers NodeGetCapabilities with just these.
func NodeCapabilities(capabilities ...spec.NodeServiceCapability_RPC_Type) Hook {
	answer := &spec.NodeGetCapabilitiesResponse{}
	for _, capability := range capabilities {
		answer.Capabilities = append(answer.Capabilities, &spec.NodeServiceCapability{
			Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: capability}},
		})
	}
	return Answer(answer)
}

// Hang is a hook that waits until its caller gives up.
func Hang(ctx context.Context, _ any, _ grpc.UnaryHandler) (any, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// NotReady is a hook that answers Probe as a plugin that is still starting.
func NotReady(context.Context, any, grpc.UnaryHandler) (any, error) {
	return &spec.ProbeResponse{Ready: wrapperspb.Bool(false)}, nil
}

// Instance is one process of the plugin.
type Instance struct {
	backend *Backend
	role    Role
	socket  string

	mu       sync.Mutex
	server   *grpc.Server
	served   chan struct{}
	hooks    map[string]Hook
	requests []any

	connections atomic.Int32
}

// Serve starts an instance.
func (b *Backend) Serve(role Role) (*Instance, error) {
	b.mu.Lock()
	socket := cmp.Or(role.Socket, filepath.Join(b.dir, fmt.Sprintf("%d.sock", len(b.instances))))
	i := &Instance{backend: b, role: role, socket: socket, hooks: map[string]Hook{}}
	b.instances = append(b.instances, i)
	b.mu.Unlock()
	return i, i.Start()
}

// Socket returns the path that the instance listens on.
func (i *Instance) Socket() string { return i.socket }

// Start brings a stopped instance back, on the same path.
func (i *Instance) Start() error {
	listener, err := net.Listen("unix", i.socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(i.intercept), grpc.WaitForHandlers(true))
	spec.RegisterIdentityServer(server, identity{Backend: i.backend, role: i.role})
	if i.role.Controller && i.backend.features.Controller {
		spec.RegisterControllerServer(server, controller{Backend: i.backend})
	}
	if i.role.Machine != "" {
		spec.RegisterNodeServer(server, node{Backend: i.backend, machine: i.role.Machine, zone: cmp.Or(i.role.Zone, "a")})
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(countingListener{listener, &i.connections}) // ends with Stop
	}()

	i.mu.Lock()
	defer i.mu.Unlock()
	i.server, i.served = server, served
	return nil
}

// Stop ends the instance as a crash would, with its calls unanswered.
func (i *Instance) Stop() {
	i.mu.Lock()
	server, served := i.server, i.served
	i.mu.Unlock()
	if server != nil {
		server.Stop()
		<-served
	}
}

// Connections returns how many connections to the instance are open.
func (i *Instance) Connections() int { return int(i.connections.Load()) }

type countingListener struct {
	net.Listener
	open *atomic.Int32
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return countedConn{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// On sets the hook for a method, such as "NodeStageVolume". Nil removes it.
func (i *Instance) On(method string, hook Hook) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.hooks[method] = hook
}

// Requests returns the requests of type T that i has received, oldest first.
func Requests[T any](i *Instance) []*T {
	i.mu.Lock()
	defer i.mu.Unlock()
	var found []*T
	for _, request := range i.requests {
		if r, ok := request.(*T); ok {
			found = append(found, r)
		}
	}
	return found
}

func (i *Instance) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	i.mu.Lock()
	i.requests = append(i.requests, request)
	hook := i.hooks[path.Base(info.FullMethod)]
	i.mu.Unlock()

	// Every method of the services runs under the backend's lock.
	serve := func(ctx context.Context, request any) (any, error) {
		i.backend.mu.Lock()
		defer i.backend.mu.Unlock()
		return handler(ctx, request)
	}
	if hook != nil {
		return hook(ctx, request, serve)
	}
	return serve(ctx, request)
}

type identity struct {
	spec.UnimplementedIdentityServer
	*Backend
	role Role
}

func (identity) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: Name, VendorVersion: "1.0"}, nil
}

func (identity) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{}, nil
}

func (i identity) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	services := []spec.PluginCapability_Service_Type{spec.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS}
	if i.features.Controller && (i.role.Controller || !i.features.HideControllers) {
		services = append(services, spec.PluginCapability_Service_CONTROLLER_SERVICE)
	}
	answer := &spec.GetPluginCapabilitiesResponse{}
	for _, service := range services {
		answer.Capabilities = append(answer.Capabilities, &spec.PluginCapability{
			Type: &spec.PluginCapability_Service_{Service: &spec.PluginCapability_Service{Type: service}},
		})
	}
	if i.features.Expand || i.features.NodeExpand {
		expansion := &spec.PluginCapability_VolumeExpansion{Type: spec.PluginCapability_VolumeExpansion_ONLINE}
		if i.features.ExpandOffline {
			expansion.Type = spec.PluginCapability_VolumeExpansion_OFFLINE
		}
		answer.Capabilities = append(answer.Capabilities, &spec.PluginCapability{
			Type: &spec.PluginCapability_VolumeExpansion_{VolumeExpansion: expansion},
		})
	}
	return answer, nil
}
