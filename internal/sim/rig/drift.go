package rig

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// StorageDetach takes a volume's disk from a node's machine, with its staging and
// mounts. Like the other drift in this file, it happens behind the records' back.
func (r *Rig) StorageDetach(volume structs.VolumeKey, node string) error {
	return r.drift(volume, node, r.Storage.DriftDetach)
}

// StorageAttach attaches a volume's disk to a node's machine.
func (r *Rig) StorageAttach(volume structs.VolumeKey, node string) error {
	return r.drift(volume, node, func(disk storagesim.Disk, node string) {
		r.Storage.DriftAttach(disk, node, r.Machine(node, disk.Plugin))
	})
}

// StorageMount mounts a volume's disk on a node's machine, for a workload that writes to it.
func (r *Rig) StorageMount(volume structs.VolumeKey, node string) error {
	v := r.tables().Volume(volume.Canonical())
	if v == nil {
		return r.absent(structs.ReasonVolumeNotFound, KindVolume, volume.String())
	}
	return r.drift(volume, node, func(disk storagesim.Disk, node string) {
		r.outsiders++
		name, capability := fmt.Sprint("outsider-", r.outsiders), v.Spec.Capabilities[0]
		r.Storage.DriftMount(structs.NodeRequest{
			Node: node, Allocation: name, StagingPath: "/stage/" + name, TargetPath: "/mount/" + name,
			ReadOnly: strings.HasSuffix(string(capability.Mode), "reader-only"),
			Attachment: structs.Attachment{
				Volume: v.Spec.Key(), Plugin: disk.Plugin, ExternalID: disk.ExternalID, ExternalNodeID: r.Machine(node, disk.Plugin), Capability: capability,
			},
		})
	})
}

// StorageUnmount takes a volume's mounts from a node's machine.
func (r *Rig) StorageUnmount(volume structs.VolumeKey, node string) error {
	return r.drift(volume, node, r.Storage.DriftUnmount)
}

// StorageDamage spoils a volume's staging on a node's machine. New mounts are
// refused until it has been unstaged and staged again.
func (r *Rig) StorageDamage(volume structs.VolumeKey, node string) error {
	return r.drift(volume, node, r.Storage.DriftDamage)
}

func (r *Rig) drift(volume structs.VolumeKey, node string, change func(storagesim.Disk, string)) error {
	disk, err := r.KnownDisk(volume)
	if err := cmp.Or(err, r.Known(KindNode, node)); err != nil {
		return err
	}
	if disk.ExternalID == "" {
		return &structs.Refusal{Reason: structs.ReasonVolumeNotFound, Message: "volume " + volume.String() + " has no disk"}
	}
	change(disk, node)
	return nil
}
