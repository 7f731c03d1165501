package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"syscall"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// mountingPlugin answers at once, with real mounts: it binds a directory of disks for each volume.
type mountingPlugin struct {
	instantPlugin
	spec.UnimplementedNodeServer
	disks string
}

func (mountingPlugin) ControllerUnpublishVolume(context.Context, *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	return &spec.ControllerUnpublishVolumeResponse{}, nil
}

func (mountingPlugin) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: addInstance(0).ExternalNodeID, AccessibleTopology: &spec.Topology{Segments: addInstance(0).Topology}}, nil
}

func (mountingPlugin) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	rpc := &spec.NodeServiceCapability_RPC{Type: spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &spec.NodeGetCapabilitiesResponse{Capabilities: []*spec.NodeServiceCapability{{Type: &spec.NodeServiceCapability_Rpc{Rpc: rpc}}}}, nil
}

func (p mountingPlugin) NodeStageVolume(_ context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	disk := filepath.Join(p.disks, r.GetVolumeId())
	check(os.MkdirAll(disk, 0o700))
	return &spec.NodeStageVolumeResponse{}, syscall.Mount(disk, r.GetStagingTargetPath(), "", syscall.MS_BIND, "")
}

func (mountingPlugin) NodePublishVolume(_ context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	check(os.Mkdir(r.GetTargetPath(), 0o700))
	return &spec.NodePublishVolumeResponse{}, syscall.Mount(r.GetStagingTargetPath(), r.GetTargetPath(), "", syscall.MS_BIND, "")
}

func (mountingPlugin) NodeUnpublishVolume(_ context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	check(syscall.Unmount(r.GetTargetPath(), 0))
	return &spec.NodeUnpublishVolumeResponse{}, os.Remove(r.GetTargetPath())
}

func (mountingPlugin) NodeUnstageVolume(_ context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	return &spec.NodeUnstageVolumeResponse{}, syscall.Unmount(r.GetStagingTargetPath(), 0)
}

// directCalls makes the calls of a claim's life on a connection to the plugin that is kept open.
type directCalls struct {
	controller spec.ControllerClient
	node       spec.NodeClient
	staging    string
	close      func()
}

// startPlugin serves a mountingPlugin where the agent of dir finds it.
func startPlugin(dir string) directCalls {
	socket, server, p := filepath.Join(dir, "plugins", "csi.sock"), grpc.NewServer(), mountingPlugin{disks: filepath.Join(dir, "disks")}
	check(os.MkdirAll(filepath.Dir(socket), 0o700))
	spec.RegisterIdentityServer(server, p)
	spec.RegisterControllerServer(server, p)
	spec.RegisterNodeServer(server, p)
	listener := must(net.Listen("unix", socket))
	go func() { check(server.Serve(listener)) }()

	conn := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	return directCalls{spec.NewControllerClient(conn), spec.NewNodeClient(conn), filepath.Join(dir, "direct"), func() {
		check(conn.Close())
		server.Stop()
	}}
}

// mount also makes the staging directory, as the specification has the caller do.
func (d directCalls) mount() {
	must(d.controller.ControllerPublishVolume(background, &spec.ControllerPublishVolumeRequest{VolumeId: "direct"}))
	check(os.Mkdir(d.staging, 0o700))
	must(d.node.NodeStageVolume(background, &spec.NodeStageVolumeRequest{VolumeId: "direct", StagingTargetPath: d.staging}))
	must(d.node.NodePublishVolume(background, &spec.NodePublishVolumeRequest{VolumeId: "direct", StagingTargetPath: d.staging, TargetPath: d.staging + "-target"}))
}

func (d directCalls) release() {
	must(d.node.NodeUnpublishVolume(background, &spec.NodeUnpublishVolumeRequest{VolumeId: "direct", TargetPath: d.staging + "-target"}))
	must(d.node.NodeUnstageVolume(background, &spec.NodeUnstageVolumeRequest{VolumeId: "direct", StagingTargetPath: d.staging}))
	check(os.Remove(d.staging))
	must(d.controller.ControllerUnpublishVolume(background, &spec.ControllerUnpublishVolumeRequest{VolumeId: "direct"}))
}
