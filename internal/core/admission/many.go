package admission

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
)

// NodeGroups finds the nodes that must get the same answers to some demands, so
// that of thousands only a few are judged. It holds no rule of its own.
type NodeGroups struct {
	plugin  tables.PluginName // of all demands; zero if no two nodes are known to be alike
	demands int
	special []uint64 // the incarnations of the nodes that have one of the disks
}

// Prepare readies demands for being judged on every node.
func Prepare(demands []*Demand) *NodeGroups {
	l := &NodeGroups{demands: len(demands)}
	alike := len(demands) > 0
	for _, d := range demands {
		d.prefetch()
		alike = alike && d.near.known && d.plugin == demands[0].plugin
		l.special = append(l.special, d.near.claimed...)
		for _, near := range d.near.pairs {
			l.special = append(l.special, near.incarnation)
		}
	}
	slices.Sort(l.special)
	l.special = slices.Compact(l.special)
	if alike {
		l.plugin = demands[0].plugin
	}
	return l
}

// Of returns a value that two nodes share only if they get the same answers. A
// node that is healthy, has room to spare and has none of the disks is judged
// by its topology alone. For any other it returns the zero value.
func (l *NodeGroups) Of(n *tables.Node) tables.TopologyName {
	if !n.Ready() || n.Draining || n.Fencing() || slices.Contains(l.special, n.Ref.Incarnation) {
		return tables.TopologyName{}
	}
	i := n.InstanceOf(l.plugin)
	if !i.Healthy() || i.Limited() && max(i.Held, i.Attached)+l.demands > i.Spec.MaxVolumes {
		return tables.TopologyName{}
	}
	return i.Topology()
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
	if d.Volume == nil {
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
