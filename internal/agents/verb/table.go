package verb

import (
	"context"

	"github.com/volclaim/volclaim/structs"
)

// Driver has a method for every verb.
type Driver interface {
	structs.ControllerDriver
	structs.NodeDriver
	structs.NodeExpander
	structs.Provisioner
	structs.Expander
	structs.Modifier
	structs.Snapshotter
	structs.Auditor
	structs.CapacityReader
}

var _ Driver = (*Forwarder)(nil)

// The verbs: the name of each, where it goes, and the method that serves it.
var (
	Attach           = define(structs.CallAttach, attaching, Driver.Attach)
	Detach           = define(structs.CallDetach, attaching, noResult(Driver.Detach))
	Stage            = define(structs.CallStage, OnNode, noResult(Driver.Stage))
	Mount            = define(structs.CallMount, OnNode, noResult(Driver.Mount))
	Unmount          = define(structs.CallUnmount, OnNode, noResult(Driver.Unmount))
	Unstage          = define(structs.CallUnstage, OnNode, noResult(Driver.Unstage))
	NodeExpandVolume = define(structs.CallNodeExpand, growing, noResult(Driver.NodeExpandVolume))
	CreateVolume     = define(structs.CallCreate, creating, Driver.CreateVolume)
	DeleteVolume     = define(structs.CallDelete, deleting, noResult(Driver.DeleteVolume))
	ExpandVolume     = define(structs.CallExpand, expanding, Driver.ExpandVolume)
	ModifyVolume     = define(structs.CallModify, modifying, noResult(Driver.ModifyVolume))
	CreateSnapshot   = define(structs.CallSnapshot, snapshotting, Driver.CreateSnapshot)
	DeleteSnapshot   = define(structs.CallDeleteSnapshot, deleting, noResult(Driver.DeleteSnapshot))
	Inventory        = define("inventory", listing, Driver.Inventory)
	Capacity         = define("capacity", measuring, Driver.Capacity)
)

// OnlyReads reports whether the call changes nothing in storage.
func (c Call) OnlyReads() bool { return c.Verb == Inventory.Name || c.Verb == Capacity.Name }

// OnNode is the address of a call to a node's instance of a plugin.
func OnNode(r structs.NodeRequest) Address {
	return Address{Plugin: r.Plugin, Node: r.Node, Disk: r.ExternalID, Epoch: r.Epoch}
}

func onController(r structs.PluginRequest, disk string) Address {
	return Address{Plugin: r.Plugin, OnController: true, Controller: r.Controller, Disk: disk, Epoch: r.Epoch}
}

func attaching(r structs.ControllerRequest) Address {
	return Address{Plugin: r.Plugin, OnController: true, Controller: r.Controller, Node: r.Node, Disk: r.ExternalID, Epoch: r.Epoch}
}

func growing(r structs.NodeExpandRequest) Address    { return OnNode(r.NodeRequest) }
func creating(r structs.CreateVolumeRequest) Address { return onController(r.PluginRequest, r.Name) }
func deleting(r structs.DeleteRequest) Address       { return onController(r.PluginRequest, r.ExternalID) }
func expanding(r structs.ExpandRequest) Address      { return onController(r.PluginRequest, r.ExternalID) }
func modifying(r structs.ModifyRequest) Address      { return onController(r.PluginRequest, r.ExternalID) }
func snapshotting(r structs.CreateSnapshotRequest) Address {
	return onController(r.PluginRequest, r.Name)
}
func measuring(r structs.CapacityRequest) Address { return listing(r.PluginRequest) }
func listing(r structs.PluginRequest) Address     { return onController(r, "") }

// Attach implements [structs.ControllerDriver].
func (f *Forwarder) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return forward(ctx, f, Attach, r)
}

// Detach implements [structs.ControllerDriver].
func (f *Forwarder) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return errorOf(forward(ctx, f, Detach, r))
}

// Stage implements [structs.NodeDriver].
func (f *Forwarder) Stage(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(forward(ctx, f, Stage, r))
}

// Mount implements [structs.NodeDriver].
func (f *Forwarder) Mount(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(forward(ctx, f, Mount, r))
}

// Unmount implements [structs.NodeDriver].
func (f *Forwarder) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(forward(ctx, f, Unmount, r))
}

// Unstage implements [structs.NodeDriver].
func (f *Forwarder) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return errorOf(forward(ctx, f, Unstage, r))
}

// NodeExpandVolume implements [structs.NodeExpander].
func (f *Forwarder) NodeExpandVolume(ctx context.Context, r structs.NodeExpandRequest) error {
	return errorOf(forward(ctx, f, NodeExpandVolume, r))
}

// CreateVolume implements [structs.Provisioner].
func (f *Forwarder) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	return forward(ctx, f, CreateVolume, r)
}

// DeleteVolume implements [structs.Provisioner].
func (f *Forwarder) DeleteVolume(ctx context.Context, r structs.DeleteRequest) error {
	return errorOf(forward(ctx, f, DeleteVolume, r))
}

// ExpandVolume implements [structs.Expander].
func (f *Forwarder) ExpandVolume(ctx context.Context, r structs.ExpandRequest) (structs.ExpandResult, error) {
	return forward(ctx, f, ExpandVolume, r)
}

// ModifyVolume implements [structs.Modifier].
func (f *Forwarder) ModifyVolume(ctx context.Context, r structs.ModifyRequest) error {
	return errorOf(forward(ctx, f, ModifyVolume, r))
}

// CreateSnapshot implements [structs.Snapshotter].
func (f *Forwarder) CreateSnapshot(ctx context.Context, r structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	return forward(ctx, f, CreateSnapshot, r)
}

// DeleteSnapshot implements [structs.Snapshotter].
func (f *Forwarder) DeleteSnapshot(ctx context.Context, r structs.DeleteRequest) error {
	return errorOf(forward(ctx, f, DeleteSnapshot, r))
}

// Inventory implements [structs.Auditor].
func (f *Forwarder) Inventory(ctx context.Context, r structs.PluginRequest) (structs.Inventory, error) {
	return forward(ctx, f, Inventory, r)
}

// Capacity implements [structs.CapacityReader].
func (f *Forwarder) Capacity(ctx context.Context, r structs.CapacityRequest) (int64, error) {
	return forward(ctx, f, Capacity, r)
}
