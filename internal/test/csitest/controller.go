package csitest

import (
	"context"
	"maps"
	"os"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type controller struct {
	spec.UnimplementedControllerServer
	*Backend
}

func (c controller) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	answer := &spec.ControllerGetCapabilitiesResponse{}
	for capability, has := range map[spec.ControllerServiceCapability_RPC_Type]bool{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME:         true,
		spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME:     c.features.Attach,
		spec.ControllerServiceCapability_RPC_PUBLISH_READONLY:             c.features.ReadOnlyAttach,
		spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER:     c.features.WriterModes,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES:                 c.features.List,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES: c.features.ListNodes,
	} {
		if has {
			answer.Capabilities = append(answer.Capabilities, &spec.ControllerServiceCapability{
				Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: capability}},
			})
		}
	}
	return answer, nil
}

func (c controller) CreateVolume(_ context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	id := r.GetName()
	if c.volumes[id] == nil {
		c.create(id, map[string]string{"pool": "scratch"})
	}
	return &spec.CreateVolumeResponse{Volume: &spec.Volume{VolumeId: id, VolumeContext: c.volumes[id].context}}, nil
}

func (c controller) DeleteVolume(_ context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	v := c.volumes[r.GetVolumeId()]
	if v == nil {
		return &spec.DeleteVolumeResponse{}, nil
	}
	if len(v.attached)+len(v.staged)+len(v.mounted) > 0 {
		return nil, c.breach("delete of %s, which is in use", r.GetVolumeId())
	}
	delete(c.volumes, r.GetVolumeId())
	return &spec.DeleteVolumeResponse{}, os.RemoveAll(v.data)
}

func (c controller) ControllerPublishVolume(_ context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	v, err := c.use(r)
	switch machine := r.GetNodeId(); {
	case err != nil:
		return nil, err
	case !c.features.Attach:
		return nil, c.breach("attach without the capability")
	case r.GetReadonly() && !c.features.ReadOnlyAttach:
		return nil, c.breach("read-only attach without the capability")
	case machine == "":
		return nil, c.breach("attach to no node")
	case len(v.attached) > 0 && !v.attached[machine] && !multiNode(r.GetVolumeCapability()):
		return nil, c.breach("attach of %s to a second machine", r.GetVolumeId())
	}
	v.attached[r.GetNodeId()] = true
	return &spec.ControllerPublishVolumeResponse{PublishContext: PublishContext(r.GetNodeId())}, nil
}

func (c controller) ControllerUnpublishVolume(_ context.Context, r *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	v, err := c.find(r.GetVolumeId())
	switch machine := r.GetNodeId(); {
	case err != nil:
		return nil, err
	case !c.features.Attach:
		return nil, c.breach("detach without the capability")
	case machine == "":
		return nil, c.breach("detach from every node")
	case v.staged[machine] != "" || v.mountedOn(machine):
		return nil, c.breach("detach of %s while it is in use on %s", r.GetVolumeId(), machine)
	}
	delete(v.attached, r.GetNodeId())
	return &spec.ControllerUnpublishVolumeResponse{}, nil
}

func (c controller) ValidateVolumeCapabilities(_ context.Context, r *spec.ValidateVolumeCapabilitiesRequest) (*spec.ValidateVolumeCapabilitiesResponse, error) {
	if _, err := c.find(r.GetVolumeId()); err != nil {
		return nil, err
	}
	if len(r.GetVolumeCapabilities()) == 0 {
		return nil, c.breach("validation of no capability")
	}
	return &spec.ValidateVolumeCapabilitiesResponse{
		Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()},
	}, nil
}

// ListVolumes gives the nodes even without the capability, as real plugins do.
// Its page token is the ID to resume at.
func (c controller) ListVolumes(_ context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	if !c.features.List {
		return nil, c.breach("list without the capability")
	}
	ids := slices.Sorted(maps.Keys(c.volumes))
	start, found := slices.BinarySearch(ids, r.GetStartingToken())
	if !found && r.GetStartingToken() != "" {
		return nil, status.Error(codes.Aborted, "unknown token")
	}
	answer := &spec.ListVolumesResponse{}
	for n, id := range ids[start:] {
		if n > 0 && n == int(r.GetMaxEntries()) {
			answer.NextToken = id
			break
		}
		answer.Entries = append(answer.Entries, &spec.ListVolumesResponse_Entry{
			Volume: &spec.Volume{VolumeId: id},
			Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: slices.Sorted(maps.Keys(c.volumes[id].attached))},
		})
	}
	return answer, nil
}
