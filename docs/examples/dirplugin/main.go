// Command dirplugin is a CSI plugin to try volclaim with. A disk is a directory, and a
// mount is a symbolic link to it, so it needs no root. Instances that share the
// directory of disks act as machines that share storage. It is not for real data.
//
//	dirplugin -disks disks -machine m1 -socket n1/plugins/dir.sock
package main

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func main() {
	disks := flag.String("disks", "", "the directory that holds the disks")
	machine := flag.String("machine", "", "the name of this machine")
	socket := flag.String("socket", "", "the socket to listen on")
	flag.Parse()
	if *disks == "" || *machine == "" || *socket == "" {
		log.Fatal("usage: dirplugin -disks DIR -machine NAME -socket PATH")
	}
	if err := serve(*disks, *machine, *socket); err != nil {
		log.Fatal(err)
	}
}

func serve(disks, machine, socket string) error {
	disks, err := filepath.Abs(disks)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(socket), 0o750)); err != nil {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server, p := grpc.NewServer(), plugin{disks: disks, machine: machine}
	csi.RegisterIdentityServer(server, p)
	csi.RegisterControllerServer(server, p)
	csi.RegisterNodeServer(server, p)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, server.Stop)
	return server.Serve(listener)
}

type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer
	disks, machine string
}

func (plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "dir", VendorVersion: "1"}, nil
}

func (plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (plugin) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	controller := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	return &csi.GetPluginCapabilitiesResponse{
		Capabilities: []*csi.PluginCapability{{Type: &csi.PluginCapability_Service_{Service: controller}}},
	}, nil
}

func (plugin) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	create := &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	return &csi.ControllerGetCapabilitiesResponse{
		Capabilities: []*csi.ControllerServiceCapability{{Type: &csi.ControllerServiceCapability_Rpc{Rpc: create}}},
	}, nil
}

func (plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (p plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.machine}, nil
}

// disk returns the directory of a disk, whose ID must not lead anywhere else.
func (p plugin) disk(id string) (string, error) {
	if id == "." || !filepath.IsLocal(id) || filepath.Base(id) != id {
		return "", status.Errorf(codes.InvalidArgument, "%q cannot be the name of a directory", id)
	}
	return filepath.Join(p.disks, id), nil
}

func (p plugin) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	dir, err := p.disk(r.GetName())
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: r.GetName()}}, os.MkdirAll(dir, 0o750)
}

func (p plugin) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	dir, err := p.disk(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, os.RemoveAll(dir)
}

func (p plugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	dir, err := p.disk(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(dir); err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	if err := os.Symlink(dir, r.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

func (plugin) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := os.Remove(r.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
