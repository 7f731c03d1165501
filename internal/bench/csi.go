package main

import (
	"context"
	"net"
	"os"
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/structs"
)

// instantPlugin is a CSI controller that attaches at once.
type instantPlugin struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
}

func (instantPlugin) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: plugin, VendorVersion: "1"}, nil
}

func (instantPlugin) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{}, nil
}

func (instantPlugin) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	service := &spec.PluginCapability_Service{Type: spec.PluginCapability_Service_CONTROLLER_SERVICE}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{{Type: &spec.PluginCapability_Service_{Service: service}}}}, nil
}

func (instantPlugin) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	rpc := &spec.ControllerServiceCapability_RPC{Type: spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME}
	return &spec.ControllerGetCapabilitiesResponse{Capabilities: []*spec.ControllerServiceCapability{{Type: &spec.ControllerServiceCapability_Rpc{Rpc: rpc}}}}, nil
}

func (instantPlugin) ControllerPublishVolume(context.Context, *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	return &spec.ControllerPublishVolumeResponse{PublishContext: map[string]string{"devicePath": "/dev/xvdba"}}, nil
}

// measureCSI attaches a volume through package csi, and in turn with that, on a
// gRPC connection to the same socket that is kept open.
func measureCSI(r *report, size sizes) {
	dir := must(os.MkdirTemp("", "volclaim-bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	socket, server := filepath.Join(dir, "csi.sock"), grpc.NewServer()
	spec.RegisterIdentityServer(server, instantPlugin{})
	spec.RegisterControllerServer(server, instantPlugin{})
	listener := must(net.Listen("unix", socket))
	go func() { check(server.Serve(listener)) }()
	defer server.Stop()

	client := must(csi.Dial(background, csi.Config{Endpoint: socket, Controller: "controller", Logger: silent}))
	conn := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer func() { check(conn.Close()) }()
	kept := spec.NewControllerClient(conn)

	volume, instance := addVolume(0, structs.SingleNodeWriter), addInstance(0)
	request := structs.ControllerRequest{Controller: "controller", Attachment: structs.Attachment{
		Volume: volumeKey(0), Plugin: plugin, ExternalID: volume.ExternalID, ExternalNodeID: instance.ExternalNodeID,
		Capability: volume.Capabilities[0], FSType: volume.FSType,
	}}
	bare := &spec.ControllerPublishVolumeRequest{VolumeId: volume.ExternalID, NodeId: instance.ExternalNodeID, VolumeCapability: &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: volume.FSType}},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}}
	var times pairs
	for range size.rounds * size.samples {
		times.add(
			timed(func() { must(client.Attach(background, request)) }),
			timed(func() { must(kept.ControllerPublishVolume(background, bare)) }))
	}
	r.add("csi_call", times.ratio(), "≤ 1.5", "%v", &times)
}
