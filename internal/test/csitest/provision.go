package csitest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// The sizes of a volume for which none is asked, and of the largest that can be had.
const (
	DefaultBytes = 1 << 20
	MaxBytes     = 1 << 40
)

const maxNameBytes = 128

type snapshot struct {
	name, data string
	answer     *spec.Snapshot
}

// Contents lists, sorted, the IDs of all volumes and snapshots.
func (b *Backend) Contents() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(b.volumes)), maps.Keys(b.snapshots))
	slices.Sort(ids)
	return ids
}

// Size returns the size of a volume, and the size that a node has last expanded it to.
func (b *Backend) Size(id string) (disk, onNode int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := b.volumes[id]
	if v == nil {
		return 0, 0
	}
	return v.bytes, v.grownBytes
}

// Parameters returns the mutable parameters that a volume was last given.
func (b *Backend) Parameters(id string) map[string]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.volumes[id].mutable)
}

func (v *volume) describe(id string) *spec.Volume {
	return &spec.Volume{
		VolumeId: id, CapacityBytes: v.bytes, VolumeContext: v.context,
		AccessibleTopology: v.topology, ContentSource: v.request.GetVolumeContentSource(),
	}
}

// CreateVolume makes the volume in the first topology that is asked for, and shows
// its name in its context.
func (c controller) CreateVolume(_ context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	if r.GetName() == "" || len(r.GetName()) > maxNameBytes || len(r.GetVolumeCapabilities()) == 0 {
		return nil, c.breach("create of %q with a bad name or no capability", r.GetName())
	}
	for _, capability := range r.GetVolumeCapabilities() {
		if err := c.checkCapability(capability, c.features.WriterModes); err != nil {
			return nil, err
		}
	}
	r = proto.CloneOf(r)
	r.Secrets = nil // these alone may differ in a repeat
	for id, v := range c.volumes {
		if v.request.GetName() != r.GetName() {
			continue
		}
		if !proto.Equal(v.request, r) {
			return nil, c.breach("create of %q is repeated with another request", r.GetName())
		}
		return &spec.CreateVolumeResponse{Volume: v.describe(id)}, nil
	}

	source, sourceBytes, err := c.source(r.GetVolumeContentSource())
	if err != nil {
		return nil, err
	}
	limit := min(cmp.Or(r.GetCapacityRange().GetLimitBytes(), MaxBytes), MaxBytes)
	bytes := cmp.Or(r.GetCapacityRange().GetRequiredBytes(), sourceBytes, min(DefaultBytes, limit))
	if bytes < sourceBytes || bytes > limit {
		return nil, status.Errorf(codes.OutOfRange, "cannot make a volume of %d bytes", bytes)
	}
	c.created++
	id := fmt.Sprint("vol-", c.created)
	v := c.create(id, map[string]string{"name": r.GetName()})
	v.request, v.bytes, v.mutable = r, bytes, r.GetMutableParameters()
	if requisite := r.GetAccessibilityRequirements().GetRequisite(); len(requisite) > 0 {
		v.topology = requisite[:1]
	}
	return &spec.CreateVolumeResponse{Volume: v.describe(id)}, copyData(source, v.data)
}

// source returns the path and the size of the data to fill a volume from, if any.
func (c controller) source(from *spec.VolumeContentSource) (string, int64, error) {
	if from == nil {
		return "", 0, nil
	}
	if from.GetVolume() != nil {
		if !c.features.Clone {
			return "", 0, c.breach("clone without the capability")
		}
		v, err := c.find(from.GetVolume().GetVolumeId())
		if err != nil {
			return "", 0, err
		}
		return v.data, v.bytes, nil
	}
	id := from.GetSnapshot().GetSnapshotId()
	s := c.snapshots[id]
	switch {
	case s == nil:
		return "", 0, status.Errorf(codes.NotFound, "no snapshot %s", id)
	case !s.answer.GetReadyToUse():
		return "", 0, c.breach("create from %s before it is ready", id)
	}
	return s.data, s.answer.GetSizeBytes(), nil
}

// copyData copies a directory or a device's file. One that was never formatted has neither.
func copyData(from, to string) error {
	if isDir(from) {
		return os.CopyFS(to, os.DirFS(from))
	}
	device, err := os.ReadFile(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.WriteFile(to, device, 0o600)
}

func (c controller) DeleteVolume(_ context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	v := c.volumes[r.GetVolumeId()]
	switch {
	case r.GetVolumeId() == "":
		return nil, c.breach("no volume ID")
	case v == nil:
		return &spec.DeleteVolumeResponse{}, nil
	case len(v.attached)+len(v.staged)+len(v.mounted) > 0:
		return nil, c.breach("delete of %s, which is in use", r.GetVolumeId())
	}
	delete(c.volumes, r.GetVolumeId())
	return &spec.DeleteVolumeResponse{}, os.RemoveAll(v.data)
}

func (c controller) ControllerExpandVolume(_ context.Context, r *spec.ControllerExpandVolumeRequest) (*spec.ControllerExpandVolumeResponse, error) {
	v, err := c.find(r.GetVolumeId())
	bytes := r.GetCapacityRange().GetRequiredBytes()
	switch {
	case err != nil:
		return nil, err
	case !c.features.Expand:
		return nil, c.breach("expansion without the capability")
	case bytes <= 0:
		return nil, c.breach("expansion to no size")
	case c.features.ExpandOffline && len(v.attached)+len(v.staged)+len(v.mounted) > 0:
		return nil, c.breach("offline expansion of %s, which is in use", r.GetVolumeId())
	case bytes > MaxBytes:
		return nil, status.Errorf(codes.OutOfRange, "cannot make a volume of %d bytes", bytes)
	}
	v.bytes = max(v.bytes, bytes)
	return &spec.ControllerExpandVolumeResponse{CapacityBytes: v.bytes, NodeExpansionRequired: c.features.NodeExpand}, nil
}

func (c controller) ControllerModifyVolume(_ context.Context, r *spec.ControllerModifyVolumeRequest) (*spec.ControllerModifyVolumeResponse, error) {
	v, err := c.find(r.GetVolumeId())
	switch {
	case err != nil:
		return nil, err
	case !c.features.Modify || len(r.GetMutableParameters()) == 0:
		return nil, c.breach("modification without the capability, or of nothing")
	}
	v.mutable = r.GetMutableParameters()
	return &spec.ControllerModifyVolumeResponse{}, nil
}

func (c controller) CreateSnapshot(_ context.Context, r *spec.CreateSnapshotRequest) (*spec.CreateSnapshotResponse, error) {
	if !c.features.Snapshot {
		return nil, c.breach("snapshot without the capability")
	}
	if r.GetName() == "" || len(r.GetName()) > maxNameBytes {
		return nil, c.breach("snapshot with the name %q", r.GetName())
	}
	for _, s := range c.snapshots {
		if s.name != r.GetName() {
			continue
		}
		if s.answer.GetSourceVolumeId() != r.GetSourceVolumeId() {
			return nil, c.breach("snapshot %q is repeated with another source", r.GetName())
		}
		s.answer.ReadyToUse = true
		return &spec.CreateSnapshotResponse{Snapshot: proto.CloneOf(s.answer)}, nil
	}
	v, err := c.find(r.GetSourceVolumeId())
	if err != nil {
		return nil, err
	}
	c.created++
	id := fmt.Sprint("snap-", c.created)
	s := &snapshot{name: r.GetName(), data: filepath.Join(c.dir, id), answer: &spec.Snapshot{
		SnapshotId: id, SourceVolumeId: r.GetSourceVolumeId(), SizeBytes: v.bytes,
		CreationTime: timestamppb.Now(), ReadyToUse: !c.features.SlowSnapshots,
	}}
	c.snapshots[id] = s
	return &spec.CreateSnapshotResponse{Snapshot: proto.CloneOf(s.answer)}, copyData(v.data, s.data)
}

func (c controller) DeleteSnapshot(_ context.Context, r *spec.DeleteSnapshotRequest) (*spec.DeleteSnapshotResponse, error) {
	s := c.snapshots[r.GetSnapshotId()]
	switch {
	case !c.features.Snapshot || r.GetSnapshotId() == "":
		return nil, c.breach("deletion of a snapshot without the capability, or with no ID")
	case s == nil:
		return &spec.DeleteSnapshotResponse{}, nil
	}
	delete(c.snapshots, r.GetSnapshotId())
	return &spec.DeleteSnapshotResponse{}, os.RemoveAll(s.data)
}

func (c controller) ListSnapshots(context.Context, *spec.ListSnapshotsRequest) (*spec.ListSnapshotsResponse, error) {
	if !c.features.Snapshot || !c.features.List {
		return nil, c.breach("list of snapshots without the capability")
	}
	answer := &spec.ListSnapshotsResponse{}
	for _, id := range slices.Sorted(maps.Keys(c.snapshots)) {
		answer.Entries = append(answer.Entries, &spec.ListSnapshotsResponse_Entry{Snapshot: proto.CloneOf(c.snapshots[id].answer)})
	}
	return answer, nil
}
