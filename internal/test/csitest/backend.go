// Package csitest is a CSI plugin for tests. It serves real gRPC on unix
// sockets, needs no root, and records every breach of the specification by its
// caller. A mount is a symbolic link to the volume's data, which all instances
// of a [Backend] share, so the data follows a volume from machine to machine.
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
	Controller     bool // which also creates and deletes volumes
	Attach         bool
	ReadOnlyAttach bool
	Stage          bool
	WriterModes    bool // SINGLE_NODE_MULTI_WRITER
	List           bool
	ListNodes      bool
	Clone          bool
	Snapshot       bool
	Expand         bool
	NodeExpand     bool
	Modify         bool

	// The rest are restrictions and habits that real plugins have.

	// PageSize, if set, is how many volumes a page has when its caller sets no limit.
	PageSize int

	// ExpandOffline allows an expansion only while the volume is attached nowhere.
	ExpandOffline bool

	// SlowSnapshots makes a snapshot ready only when it is asked for again.
	SlowSnapshots bool

	// NoNodeWriterModes keeps WriterModes to the controller.
	NoNodeWriterModes bool

	// HideControllers has an instance that is no controller deny that the plugin has any.
	HideControllers bool

	// RememberMounts keeps a mount that a reboot took on the plugin's list, beside
	// any new one at that path. The unstage fails until each has had an unmount.
	RememberMounts bool
}

// Everything returns all capabilities, and none of the restrictions and habits.
func Everything() Features {
	return Features{
		Controller: true, Attach: true, ReadOnlyAttach: true, Stage: true, WriterModes: true, List: true, ListNodes: true,
		Clone: true, Snapshot: true, Expand: true, NodeExpand: true,
	}
}

// Backend is the storage that all instances of the plugin share.
type Backend struct {
	dir      string
	features Features

	mu        sync.Mutex
	volumes   map[string]*volume
	snapshots map[string]*snapshot
	created   int // how many volumes and snapshots there have been, for their IDs
	instances []*Instance
	breaches  []error
}

type volume struct {
	data     string
	context  map[string]string
	attached map[string]bool   // by machine
	staged   map[string]string // path by machine
	mounted  map[string]string // machine by path

	// request is nil for a volume that the test made.
	request    *spec.CreateVolumeRequest
	topology   []*spec.Topology
	bytes      int64
	grownBytes int64 // what a node has last expanded it to
	mutable    map[string]string

	// drifted holds the machines on which it lost something behind the caller's
	// back, until it is detached from them. A call out of order is no breach there.
	drifted map[string]bool

	// remembered lists a path once for each reboot that took its mount; see [Features].RememberMounts.
	remembered []lostMount
}

type lostMount struct{ machine, target string }

// New returns a backend with no volumes, in a temporary directory whose path is
// short enough for sockets.
func New(features Features) (*Backend, error) {
	dir, err := os.MkdirTemp("", "csitest")
	if err != nil {
		return nil, err
	}
	return &Backend{dir: dir, features: features, volumes: map[string]*volume{}, snapshots: map[string]*snapshot{}}, nil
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

func (b *Backend) create(id string, volumeContext map[string]string) *volume {
	b.volumes[id] = &volume{
		data:     filepath.Join(b.dir, fmt.Sprintf("data-%x", id)),
		context:  volumeContext,
		attached: map[string]bool{},
		staged:   map[string]string{},
		mounted:  map[string]string{},

		drifted: map[string]bool{},
	}
	return b.volumes[id]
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

func (b *Backend) use(r useRequest, writerModes bool) (*volume, error) {
	v, err := b.find(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if !maps.Equal(r.GetVolumeContext(), v.context) {
		return nil, b.breach("volume context %v, not %v", r.GetVolumeContext(), v.context)
	}
	return v, b.checkCapability(r.GetVolumeCapability(), writerModes)
}

func (b *Backend) checkCapability(capability *spec.VolumeCapability, writerModes bool) error {
	mode := capability.GetAccessMode().GetMode()
	countsWriters := mode == spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER ||
		mode == spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	switch {
	case capability.GetAccessType() == nil || mode == spec.VolumeCapability_AccessMode_UNKNOWN:
		return b.breach("incomplete volume capability")
	case countsWriters && !writerModes:
		return b.breach("%s without the capability", mode)
	}
	return nil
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
