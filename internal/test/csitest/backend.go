// Package csitest is a CSI plugin for tests. It serves real gRPC on unix
// sockets, needs no root, and records every breach of the specification by its
// caller. A mount is a symbolic link to the volume's data.
package csitest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Name is what the plugin calls itself.
const Name = "strict.csi.example"

// Features are the capabilities of the plugin. The zero value only mounts.
type Features struct {
	Controller     bool
	Attach         bool
	ReadOnlyAttach bool
	Stage          bool
	WriterModes    bool // SINGLE_NODE_MULTI_WRITER
	List           bool
	ListNodes      bool
}

// Everything returns all features.
func Everything() Features {
	return Features{Controller: true, Attach: true, ReadOnlyAttach: true, Stage: true, WriterModes: true, List: true, ListNodes: true}
}

// Backend is the storage that all instances of the plugin share.
type Backend struct {
	dir      string
	features Features

	mu        sync.Mutex
	volumes   map[string]*volume
	instances []*Instance
	breaches  []error
}

type volume struct {
	data     string
	context  map[string]string
	attached map[string]bool   // by machine
	staged   map[string]string // path by machine
	mounted  map[string]string // machine by path
}

// New returns a backend with no volumes, in a temporary directory whose path is
// short enough for sockets.
func New(features Features) (*Backend, error) {
	dir, err := os.MkdirTemp("", "csitest")
	if err != nil {
		return nil, err
	}
	return &Backend{dir: dir, features: features, volumes: map[string]*volume{}}, nil
}

// Dir returns a directory that lasts until Close.
func (b *Backend) Dir() string { return b.dir }

// Close stops the instances, deletes the data, and returns the breaches.
func (b *Backend) Close() error {
	b.mu.Lock()
	instances := slices.Clone(b.instances)
	b.mu.Unlock()
	for _, i := range instances {
		i.Stop()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return errors.Join(append(b.breaches, os.RemoveAll(b.dir))...)
}

// Create adds a volume, attached to the given machines. Calls for it must carry
// volumeContext.
func (b *Backend) Create(id string, volumeContext map[string]string, attachedTo ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.create(id, volumeContext)
	for _, machine := range attachedTo {
		b.volumes[id].attached[machine] = true
	}
}

func (b *Backend) create(id string, volumeContext map[string]string) {
	b.volumes[id] = &volume{
		data:     filepath.Join(b.dir, fmt.Sprintf("data-%x", id)),
		context:  volumeContext,
		attached: map[string]bool{},
		staged:   map[string]string{},
		mounted:  map[string]string{},
	}
}

// InUse lists, sorted, all that is attached, staged or mounted, in lines such
// as "disk attached on m1".
func (b *Backend) InUse() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var lines []string
	for id, v := range b.volumes {
		for machine := range v.attached {
			lines = append(lines, id+" attached on "+machine)
		}
		for machine := range v.staged {
			lines = append(lines, id+" staged on "+machine)
		}
		for _, machine := range v.mounted {
			lines = append(lines, id+" mounted on "+machine)
		}
	}
	slices.Sort(lines)
	return lines
}

// breach records a fault of the caller, and returns the error to answer with.
func (b *Backend) breach(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	b.breaches = append(b.breaches, err)
	return status.Error(codes.InvalidArgument, err.Error())
}

func (b *Backend) find(id string) (*volume, error) {
	if id == "" {
		return nil, b.breach("no volume ID")
	}
	if b.volumes[id] == nil {
		return nil, status.Errorf(codes.NotFound, "no volume %s", id)
	}
	return b.volumes[id], nil
}

// useRequest is what the three calls on the way up have in common.
type useRequest interface {
	GetVolumeId() string
	GetVolumeContext() map[string]string
	GetVolumeCapability() *spec.VolumeCapability
}

func (b *Backend) use(r useRequest) (*volume, error) {
	v, err := b.find(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	capability := r.GetVolumeCapability()
	mode := capability.GetAccessMode().GetMode()
	switch {
	case !maps.Equal(r.GetVolumeContext(), v.context):
		return nil, b.breach("volume context %v, not %v", r.GetVolumeContext(), v.context)
	case capability.GetAccessType() == nil || mode == spec.VolumeCapability_AccessMode_UNKNOWN:
		return nil, b.breach("incomplete volume capability")
	case mode >= spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER && !b.features.WriterModes:
		return nil, b.breach("%s without the capability", mode)
	}
	return v, nil
}

func multiNode(c *spec.VolumeCapability) bool {
	return slices.Contains([]spec.VolumeCapability_AccessMode_Mode{
		spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
	}, c.GetAccessMode().GetMode())
}

func (v *volume) mountedOn(machine string) bool {
	return slices.Contains(slices.Collect(maps.Values(v.mounted)), machine)
}

// PublishContext is what an attach to machine returns.
func PublishContext(machine string) map[string]string {
	return map[string]string{"device": "/dev/" + machine}
}
