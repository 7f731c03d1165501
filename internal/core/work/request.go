package work

import (
	"maps"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// The requests that an operation's call takes. Each is the caller's own copy, and
// every leader makes the same of the same resource.

func (op Operation) pluginRequest(controller string) structs.PluginRequest {
	r := op.Resource
	request := structs.PluginRequest{Plugin: r.Plugin, Controller: controller, Epoch: op.t.EpochIndex}
	if r.Key.Snapshot {
		request.Volume, request.SecretRef = r.Source.VolumeKey(), r.Request.Volume.SecretRef
	} else {
		request.Volume = r.Key.VolumeKey()
		request.SecretRef = op.t.Volume(request.Volume).Spec.SecretRef
	}
	return request
}

// CreateVolumeRequest is for [structs.CallCreate].
func (op Operation) CreateVolumeRequest(controller string) structs.CreateVolumeRequest {
	r, asked := op.Resource, op.Resource.Request
	request := structs.CreateVolumeRequest{
		PluginRequest: op.pluginRequest(controller), Name: r.Name, Bytes: asked.Bytes, MaxBytes: asked.MaxBytes,
		Capabilities: slices.Clone(asked.Volume.Capabilities), FSType: asked.Volume.FSType,
		MountFlags: slices.Clone(asked.Volume.MountFlags), Parameters: maps.Clone(asked.Parameters),
		MutableParameters: maps.Clone(asked.MutableParameters),
	}
	topologies := asked.Volume.Topologies
	if len(r.Topology) > 0 {
		topologies = []structs.Topology{r.Topology}
	}
	for _, topology := range topologies {
		request.Topologies = append(request.Topologies, maps.Clone(topology))
	}
	if r.Source.Snapshot {
		request.SourceSnapshot = r.SourceID
	} else {
		request.SourceVolume = r.SourceID
	}
	request.Bytes = max(request.Bytes, r.SourceBytes)
	return request
}

// CreateSnapshotRequest is for [structs.CallSnapshot].
func (op Operation) CreateSnapshotRequest(controller string) structs.CreateSnapshotRequest {
	r := op.Resource
	return structs.CreateSnapshotRequest{
		PluginRequest: op.pluginRequest(controller), Name: r.Name, SourceVolume: r.SourceID, Parameters: maps.Clone(r.Request.Parameters),
	}
}

// DeleteRequest is for [structs.CallDelete] and [structs.CallDeleteSnapshot].
func (op Operation) DeleteRequest(controller string) structs.DeleteRequest {
	return structs.DeleteRequest{PluginRequest: op.pluginRequest(controller), ExternalID: op.Resource.ExternalID}
}

// ExpandRequest is for [structs.CallExpand].
func (op Operation) ExpandRequest(controller string) structs.ExpandRequest {
	r := op.Resource
	spec := op.t.Volume(r.Key.VolumeKey()).Spec
	request := structs.ExpandRequest{
		PluginRequest: op.pluginRequest(controller), ExternalID: r.ExternalID, Bytes: max(r.WantedBytes, r.MayHaveBytes),
		Capability: spec.Capabilities[0], FSType: spec.FSType,
	}
	if started := op.t.Usage(spec.Key()).Started; started != nil {
		request.Capability = started.Capability
	}
	return request
}

// ModifyRequest is for [structs.CallModify]. It repeats the parameters that do not change, as
// plugins are used to getting them all.
func (op Operation) ModifyRequest(controller string) structs.ModifyRequest {
	r := op.Resource
	return structs.ModifyRequest{PluginRequest: op.pluginRequest(controller), ExternalID: r.ExternalID, Parameters: r.AskedParameters()}
}
