package volclaimtest

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// Node describes a ready node and its plugin instances.
type Node struct {
	ID string

	// Plugins is nil for every plugin so far, and empty for none.
	Plugins []string

	// ExternalNodeID defaults to ID.
	ExternalNodeID string
	Topology       structs.Topology
	MaxVolumes     int
}

// AddPlugin adds a storage backend, whose Features say whether it can create, expand
// and snapshot. If it can, or if it attaches, it gets a healthy controller.
func (c *Cluster) AddPlugin(p structs.Plugin) {
	c.t.Helper()
	controller := p.Attach || p.Features.Create || p.Features.Expand || p.Features.Modify || p.Features.Snapshot
	c.do("plugin "+p.ID, func() error { return c.rig.AddPlugin(p, controller) })
}

// AddNode adds a node, or replaces all that was said of it.
func (c *Cluster) AddNode(n Node) {
	c.t.Helper()
	c.do("node "+n.ID, func() error { return c.rig.AddNode(rig.Node(n)) })
}

// AddVolume registers or updates a volume. By default it is of the first plugin,
// and has an external ID of its own.
func (c *Cluster) AddVolume(v structs.Volume) {
	c.t.Helper()
	c.do("volume "+v.Key().String(), func() error { return c.rig.AddVolume(v) })
}

// Placement returns a running allocation on a node, which asks for each volume
// in its first capability. Adjust it, and put it in a plan or ask for a verdict.
func Placement(allocation, node string, volumes ...string) structs.Placement {
	p := structs.Placement{Allocation: rig.NewAllocation(allocation, node)}
	for _, name := range volumes {
		key := rig.Key(name)
		p.Volumes = append(p.Volumes, structs.VolumeRequest{Namespace: key.Namespace, ID: key.ID})
	}
	return p
}

// Place commits the plan of one [Placement].
func (c *Cluster) Place(allocation, node string, volumes ...string) {
	c.t.Helper()
	c.do(fmt.Sprintf("place %s on %s with %v", allocation, node, volumes),
		func() error { return c.rig.Place(Placement(allocation, node, volumes...)) })
}

// StopAllocation tells an allocation to stop. It runs on until it is ended.
func (c *Cluster) StopAllocation(id string) {
	c.t.Helper()
	c.do("stop "+id, func() error { return c.rig.UpdateAllocation(id, func(a *structs.Allocation) { a.Stop = true }) })
}

// EndAllocation reports that an allocation has ended on its node.
func (c *Cluster) EndAllocation(id string) {
	c.t.Helper()
	c.report("exit", id, structs.AllocationComplete)
}

// LoseAllocation declares an allocation lost. It runs on until its node is
// ready, fenced, deleted or forced.
func (c *Cluster) LoseAllocation(id string) {
	c.t.Helper()
	c.report("lose", id, structs.AllocationLost)
}

func (c *Cluster) report(verb, id string, status structs.AllocationStatus) {
	c.t.Helper()
	c.do(verb+" "+id, func() error { return c.rig.UpdateAllocation(id, func(a *structs.Allocation) { a.Status = status }) })
}

// DeleteAllocation collects an allocation. It runs on as a lost one does.
func (c *Cluster) DeleteAllocation(id string) {
	c.t.Helper()
	c.do("gc "+id, func() error { return c.rig.DeleteAllocation(id) })
}

// NodeDown makes a node silent. Calls to it fail, and its allocations run on.
func (c *Cluster) NodeDown(id string) {
	c.t.Helper()
	c.do("node-down "+id, func() error { return c.rig.UpdateNode(id, func(n *structs.Node) { n.Down = true }) })
}

// NodeUp makes a node ready again.
func (c *Cluster) NodeUp(id string) {
	c.t.Helper()
	c.do("node-up "+id, func() error { return c.rig.UpdateNode(id, func(n *structs.Node) { n.Down = false }) })
}

// FenceNode cuts a node off, and says so. After [Cluster.ReplaceNode] it means the
// old machine, as long as that has a volume.
func (c *Cluster) FenceNode(id string) {
	c.t.Helper()
	c.do("node-fence "+id, func() error {
		if err := c.rig.Known(rig.KindNode, id); err != nil {
			return err
		}
		return c.rig.FenceNode(id)
	})
}

// RebootNode makes a machine lose its mounts, and come back with a new boot ID.
func (c *Cluster) RebootNode(id string) {
	c.t.Helper()
	c.do("node-reboot "+id, func() error { return c.rig.Reboot(id) })
}
