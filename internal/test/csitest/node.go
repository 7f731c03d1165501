package csitest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type node struct {
	spec.UnimplementedNodeServer
	*Backend
	machine, zone string
}

func (n node) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{
		NodeId:             n.machine,
		MaxVolumesPerNode:  16,
		AccessibleTopology: &spec.Topology{Segments: map[string]string{"zone": n.zone}},
	}, nil
}

func (n node) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	answer := &spec.NodeGetCapabilitiesResponse{}
	for capability, has := range map[spec.NodeServiceCapability_RPC_Type]bool{
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME:     n.features.Stage,
		spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER: n.writerModes(),
		spec.NodeServiceCapability_RPC_EXPAND_VOLUME:            n.features.NodeExpand,
	} {
		if has {
			answer.Capabilities = append(answer.Capabilities, &spec.NodeServiceCapability{
				Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: capability}},
			})
		}
	}
	return answer, nil
}

func (n node) writerModes() bool { return n.features.WriterModes && !n.features.NoNodeWriterModes }

// outOfOrder answers a call that needs an earlier step. That is a breach, unless
// the step was undone behind the caller's back.
func (n node) outOfOrder(v *volume, message string) error {
	if v.drifted[n.machine] {
		return status.Error(codes.FailedPrecondition, message)
	}
	return n.breach("%s", message)
}

// attached returns the volume of a stage or mount that comes after its attach.
func (n node) attached(r useRequest, publishContext map[string]string) (*volume, error) {
	v, err := n.use(r, n.writerModes())
	if err != nil {
		return nil, err
	}
	var want map[string]string
	if n.features.Attach {
		want = PublishContext(n.machine)
	}
	switch {
	case n.features.Attach && !v.attached[n.machine]:
		return nil, n.outOfOrder(v, fmt.Sprintf("use of %s on %s before its attach", r.GetVolumeId(), n.machine))
	case !maps.Equal(publishContext, want):
		return nil, n.breach("publish context %v, not %v", publishContext, want)
	}
	return v, nil
}

func (n node) NodeStageVolume(_ context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	v, err := n.attached(r, r.GetPublishContext())
	switch path := r.GetStagingTargetPath(); {
	case err != nil:
		return nil, err
	case !n.features.Stage:
		return nil, n.breach("stage without the capability")
	case !isDir(path):
		return nil, n.breach("staging path %q is not a directory", path)
	case v.staged[n.machine] != "" && v.staged[n.machine] != path:
		return nil, n.breach("second staging path for %s", r.GetVolumeId())
	}
	v.staged[n.machine] = r.GetStagingTargetPath()
	return &spec.NodeStageVolumeResponse{}, nil
}

func (n node) NodeUnstageVolume(_ context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	v, err := n.find(r.GetVolumeId())
	switch {
	case err != nil:
		return nil, err
	case !n.features.Stage:
		return nil, n.breach("unstage without the capability")
	case v.mountedOn(n.machine):
		return nil, n.breach("unstage of %s while it is mounted", r.GetVolumeId())
	case slices.ContainsFunc(v.remembered, func(m lostMount) bool { return m.machine == n.machine }):
		return nil, status.Errorf(codes.Internal, "%s is still listed as mounted", r.GetVolumeId())
	case v.staged[n.machine] == r.GetStagingTargetPath():
		delete(v.staged, n.machine)
	}
	return &spec.NodeUnstageVolumeResponse{}, nil
}

func (n node) NodePublishVolume(_ context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	v, err := n.attached(r, r.GetPublishContext())
	target, capability := r.GetTargetPath(), r.GetVolumeCapability()
	shared := multiNode(capability) || capability.GetAccessMode().GetMode() == spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	switch staging := r.GetStagingTargetPath(); {
	case err != nil:
		return nil, err
	case n.features.Stage && staging == "" || staging != v.staged[n.machine]:
		return nil, n.outOfOrder(v, fmt.Sprintf("mount from %q, where %s is not staged", staging, r.GetVolumeId()))
	case !isDir(filepath.Dir(target)):
		return nil, n.breach("the parent of %q is not a directory", target)
	case v.mounted[target] == n.machine:
		return &spec.NodePublishVolumeResponse{}, nil
	case len(v.mounted) > 0 && !shared:
		return nil, n.breach("second mount of %s", r.GetVolumeId())
	}
	if err := v.format(capability); err != nil {
		return nil, err
	}
	if err := os.Symlink(v.data, target); err != nil {
		return nil, n.breach("the target is the plugin's to make: %w", err)
	}
	v.mounted[target] = n.machine
	return &spec.NodePublishVolumeResponse{}, nil
}

func (n node) NodeUnpublishVolume(_ context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	v, err := n.find(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if target := r.GetTargetPath(); v.mounted[target] == n.machine {
		if err := os.Remove(target); err != nil {
			return nil, n.breach("the target is the plugin's to remove: %w", err)
		}
		delete(v.mounted, target)
	} else if i := slices.Index(v.remembered, lostMount{n.machine, target}); i >= 0 {
		v.remembered = slices.Delete(v.remembered, i, i+1)
	}
	return &spec.NodeUnpublishVolumeResponse{}, nil
}

func (n node) NodeExpandVolume(_ context.Context, r *spec.NodeExpandVolumeRequest) (*spec.NodeExpandVolumeResponse, error) {
	v, err := n.find(r.GetVolumeId())
	path, bytes := r.GetVolumePath(), r.GetCapacityRange().GetRequiredBytes()
	switch {
	case err != nil:
		return nil, err
	case !n.features.NodeExpand:
		return nil, n.breach("node expansion without the capability")
	case path == "" || v.mounted[path] != n.machine && v.staged[n.machine] != path:
		return nil, n.outOfOrder(v, fmt.Sprintf("expansion at %q, where %s is not", path, r.GetVolumeId()))
	case n.features.Expand && bytes > v.bytes:
		return nil, n.breach("node expansion of %s before the controller's", r.GetVolumeId())
	}
	v.bytes, v.grownBytes = max(v.bytes, bytes), max(v.grownBytes, bytes)
	return &spec.NodeExpandVolumeResponse{CapacityBytes: v.grownBytes}, nil
}

// format makes the data of v, if it has none: a directory, or a file as a device.
func (v *volume) format(c *spec.VolumeCapability) error {
	if c.GetBlock() == nil {
		return os.MkdirAll(v.data, 0o750)
	}
	device, err := os.OpenFile(v.data, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return device.Close()
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return filepath.IsAbs(path) && err == nil && info.IsDir()
}
