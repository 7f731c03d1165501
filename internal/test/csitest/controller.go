package csitest

import (
	"cmp"
	"context"
	"maps"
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
		spec.ControllerServiceCapability_RPC_CLONE_VOLUME:                 c.features.Clone,
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT:       c.features.Snapshot,
		spec.ControllerServiceCapability_RPC_LIST_SNAPSHOTS:               c.features.Snapshot && c.features.List,
		spec.ControllerServiceCapability_RPC_EXPAND_VOLUME:                c.features.Expand,
		spec.ControllerServiceCapability_RPC_MODIFY_VOLUME:                c.features.Modify,
	} {
		if has {
			answer.Capabilities = append(answer.Capabilities, &spec.ControllerServiceCapability{
				Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: capability}},
			})
		}
	}
	return answer, nil
}

func (c controller) ControllerPublishVolume(_ context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	v, err := c.use(r, c.features.WriterModes)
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
	delete(v.drifted, r.GetNodeId())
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
	size := cmp.Or(int(r.GetMaxEntries()), c.features.PageSize, len(ids))
	answer := &spec.ListVolumesResponse{}
	for n, id := range ids[start:] {
		if n == size {
			answer.NextToken = id
			break
		}
		answer.Entries = append(answer.Entries, &spec.ListVolumesResponse_Entry{
			Volume: c.volumes[id].describe(id),
			Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: slices.Sorted(maps.Keys(c.volumes[id].attached))},
		})
	}
	return answer, nil
}
