package admission

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
)

// Group is a set of nodes that must get the same answers to some demands.
type Group uint8

// The groups. A node that is healthy, has room to spare and has none of the disks is
// judged by its topology alone.
const (
	NoGroup    Group = iota // the node is like no other
	InReach                 // of every volume
	OutOfReach              // of some volume
	Groups                  // how many there are
)

// NodeGroups sorts nodes into groups, so that of thousands only a few are judged. It
// has no rule of its own.
type NodeGroups struct {
	needs   []pluginNeeds // empty if no two nodes are known to be alike
	special []uint64      // the incarnations of the nodes that have one of the disks
}

// pluginNeeds is what the demands of one plugin ask of a node's instance.
type pluginNeeds struct {
	plugin     tables.PluginName
	slots      int
	owners     bool
	topologies [][][]tables.Segment // for each demand that has any, unless an earlier one has the same
}

// Prepare readies demands for being judged on every node.
func Prepare(demands []*Demand) *NodeGroups {
	g, known := new(NodeGroups), true
	for _, d := range demands {
		d.prefetch()
		known = known && d.near.known
		g.special = append(g.special, d.near.claimed...)
		for _, near := range d.near.pairs {
			g.special = append(g.special, near.incarnation)
		}

		i := slices.IndexFunc(g.needs, func(n pluginNeeds) bool { return n.plugin == d.plugin })
		if i < 0 {
			i, g.needs = len(g.needs), append(g.needs, pluginNeeds{plugin: d.plugin})
		}
		needs := &g.needs[i]
		needs.slots++
		needs.owners = needs.owners || d.Owner != nil
		same := func(other [][]tables.Segment) bool { return slices.EqualFunc(other, d.topologies, slices.Equal) }
		if len(d.topologies) > 0 && !slices.ContainsFunc(needs.topologies, same) {
			needs.topologies = append(needs.topologies, d.topologies)
		}
	}
	slices.Sort(g.special)
	g.special = slices.Compact(g.special)
	if !known {
		g.needs = nil
	}
	return g
}

// Of returns a node's group.
func (g *NodeGroups) Of(n *tables.Node) Group {
	if len(g.needs) == 0 || !n.Ready() || n.Draining || n.Fencing() || slices.Contains(g.special, n.Ref.Incarnation) {
		return NoGroup
	}
	group := InReach
	for i := range g.needs {
		needs := &g.needs[i]
		instance := n.InstanceOf(needs.plugin)
		if !instance.HasRoom(needs.slots) || needs.owners && !instance.Spec.Owners {
			return NoGroup
		}
		for _, topologies := range needs.topologies {
			if !reaches(instance, topologies) {
				group = OutOfReach
			}
		}
	}
	return group
}

// nearby lists every site of a disk, once for each node that is its machine.
type nearby struct {
	known   bool
	pairs   []neighbour
	claimed []uint64 // the incarnations of the nodes with a claim, started or not
}

type neighbour struct {
	incarnation uint64
	site        *tables.Site
}

// few is as many sites as are quicker to run through than to look up.
const few = 32

// prefetch reads the disk's sites once, if there are few.
func (d *Demand) prefetch() {
	if d.Volume == nil || d.room != nil || d.t.HoldOn(d.disk) != nil {
		return
	}
	var sites []*tables.Site
	for s := range d.t.UnfinishedOfDisk(d.Volume.Disk()).All {
		sites = append(sites, s)
		if len(sites) > few {
			return
		}
	}
	for c := range d.t.ClaimsOfVolume(d.Key).All {
		d.near.claimed = append(d.near.claimed, c.Node.Incarnation)
		if len(d.near.claimed) > few {
			return
		}
		if c.Started() {
			sites = append(sites, d.t.Site(c.Site))
		}
	}
	d.near.known = true
	for _, s := range sites {
		for _, n := range d.t.NodesAround(s) {
			d.near.pairs = append(d.near.pairs, neighbour{n.Ref.Incarnation, s})
		}
	}
}
