package volclaimtest

import (
	"cmp"
	"fmt"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// StorageDetach takes a volume's disk from a node's machine, with its staging and
// mounts. Like the other Storage methods, it happens behind volclaim's back.
func (c *Cluster) StorageDetach(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("storage-detach", volume, node, c.rig.StorageDetach)
}

// StorageAttach attaches a volume's disk to a node's machine.
func (c *Cluster) StorageAttach(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("storage-attach", volume, node, c.rig.StorageAttach)
}

// StorageMount mounts a volume's disk on a node's machine, for a workload that writes to it.
func (c *Cluster) StorageMount(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("storage-mount", volume, node, c.rig.StorageMount)
}

// ReportMounts commits a [structs.ReportMounts] with what a node's machine has and the records lack.
func (c *Cluster) ReportMounts(node string) {
	c.t.Helper()
	c.do("report "+node, func() error {
		if err := c.rig.Known(rig.KindNode, node); err != nil {
			return err
		}
		return c.rig.ReportMounts(node)
	})
}

// GiveUpMounts commits a [structs.GiveUpMounts] for a volume's disk.
func (c *Cluster) GiveUpMounts(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("give-up", volume, node, c.rig.GiveUpMounts)
}

// StorageUnmount makes a volume's mounts vanish from a node's machine.
func (c *Cluster) StorageUnmount(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("storage-unmount", volume, node, c.rig.StorageUnmount)
}

// StorageDamage spoils a volume's staging on a node's machine. New mounts are
// refused until it has been unstaged and staged again.
func (c *Cluster) StorageDamage(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("storage-damage", volume, node, c.rig.StorageDamage)
}

// Repair commits a [structs.Repair].
func (c *Cluster) Repair(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("repair", volume, node, func(key structs.VolumeKey, node string) error {
		return c.rig.Do(structs.Repair{Volume: key, Node: node})
	})
}

// DetachStray commits a [structs.DetachStray].
func (c *Cluster) DetachStray(volume, node string) {
	c.t.Helper()
	c.onVolumeAndNode("detach-stray", volume, node, func(key structs.VolumeKey, node string) error {
		return c.rig.Do(structs.DetachStray{Volume: key, Node: node})
	})
}

func (c *Cluster) onVolumeAndNode(verb, volume, node string, step func(structs.VolumeKey, string) error) {
	c.t.Helper()
	c.do(fmt.Sprintf("%s %s node=%s", verb, volume, node), func() error {
		if err := cmp.Or(c.rig.Known(rig.KindVolume, volume), c.rig.Known(rig.KindNode, node)); err != nil {
			return err
		}
		return step(rig.Key(volume), node)
	})
}

// RebootNodeDetached is [Cluster.RebootNode] for a machine that loses its attachments too.
func (c *Cluster) RebootNodeDetached(id string) {
	c.t.Helper()
	c.do("node-reboot "+id+" detached", func() error { return c.rig.RebootDetached(id) })
}

// ReplaceNode lets another machine take a node's ID. The old one runs on with its
// allocations and mounts, and no call reaches it.
func (c *Cluster) ReplaceNode(id, externalNodeID string) {
	c.t.Helper()
	c.do("node-replace "+id+" external-id="+externalNodeID, func() error { return c.rig.ReplaceNode(id, externalNodeID) })
}

// StartMaintenance stops all action on storage.
func (c *Cluster) StartMaintenance() {
	c.t.Helper()
	c.Play("maintenance on")
}

// EndMaintenance lets the watcher act again. After a restore it first reports for the
// nodes that are ready, and no call begins until the settle time is over.
func (c *Cluster) EndMaintenance() {
	c.t.Helper()
	c.Play("maintenance off")
}

// Backup keeps a copy of the state.
func (c *Cluster) Backup() {
	c.t.Helper()
	c.Play("backup")
}

// Restore goes back to the last [Cluster.Backup], in maintenance. The simulated
// storage and what runs on the machines stay as they are.
func (c *Cluster) Restore() {
	c.t.Helper()
	c.Play("restore")
}

// Adopt tells the records of an allocation that runs with its volumes mounted
// already, as after a restore.
func (c *Cluster) Adopt(allocation, node string, volumes ...string) {
	c.t.Helper()
	c.do(fmt.Sprintf("adopt %s on %s with %v", allocation, node, volumes),
		func() error { return c.rig.Adopt(Placement(allocation, node, volumes...)) })
}
