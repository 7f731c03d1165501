package tables

import (
	"iter"
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/eventlog"
	"github.com/volclaim/volclaim/structs"
)

// Tables is the state at one point. Except inside a [Txn], it never changes
// and is safe for concurrent use.
type Tables struct {
	Meta

	// Counts is derived from the rows.
	Counts Counts

	// Events led to this state. They are published with it, so that no reader gets an
	// event before a snapshot shows it. They are no part of a snapshot file.
	Events eventlog.Log

	// Rewind is set while this server knows that the state has gone back in time, and
	// the log does not yet. It is no part of a snapshot file, and no rule reads it.
	Rewind *Rewind

	// Readings are the store's own. Tables that no store publishes have none.
	Readings *Readings

	view db.View

	// sampled is the last sample that a transaction has taken, and is nil outside of one. A command
	// surveys its site several times. Invariant: whatever writes a claim clears it.
	sampled *sample

	// Notifier is where later changes are announced, and version is the last one
	// that these tables include. Tables that no store publishes have no notifier.
	Notifier *Notifier
	version  uint64
}

// Counts has the number of rows of some tables, and of claims in each state.
type Counts struct {
	Nodes, Resources, Findings, Labeled int
	Waiting, Starting, Mounted, Past    int
}

func (n *Counts) add(c *Claim, delta int) {
	switch c.State() {
	case structs.ClaimWaiting:
		n.Waiting += delta
	case structs.ClaimStarting:
		n.Starting += delta
	case structs.ClaimMounted:
		n.Mounted += delta
	case structs.ClaimPast:
		n.Past += delta
	case structs.ClaimGone:
	}
}

// New returns the empty state.
func New() *Tables { return &Tables{Meta: Meta{Level: 1}, view: schema.Empty()} }

// Handle lets a public type carry tables without exporting any way to them:
// it embeds a Handle under an unexported alias.
type Handle struct{ tables *Tables }

func (h *Handle) handle() *Handle { return h }

// Carrier is a pointer to a type that embeds a [Handle].
type Carrier interface{ handle() *Handle }

// Of returns the tables that c carries.
func Of(c Carrier) *Tables { return c.handle().tables }

// Bind makes c carry t, and returns c.
func Bind[C Carrier](c C, t *Tables) C {
	c.handle().tables = t
	return c
}

// Plugin returns a plugin, or nil.
func (t *Tables) Plugin(id string) *Plugin { return plugins.Get(&t.view, newKey().str(id)) }

// Plugins lists all plugins.
func (t *Tables) Plugins() db.Range[Plugin] { return plugins.Under(&t.view, nil) }

// IsLocal reports whether each of a plugin's disks is known to one controller only.
func (t *Tables) IsLocal(plugin string) bool {
	p := t.Plugin(plugin)
	return p != nil && (p.Locality == structs.LocalityLocal || p.Locality == structs.LocalityInferred && p.LooksLocal)
}

// Allocation returns an allocation, or nil.
func (t *Tables) Allocation(id string) *Allocation { return allocations.Get(&t.view, newKey().str(id)) }

// Allocations lists all allocations.
func (t *Tables) Allocations() db.Range[Allocation] { return allocations.Under(&t.view, nil) }

// AllocationsOnNode lists the allocations that name a node, by ID.
func (t *Tables) AllocationsOnNode(node string) db.Range[Allocation] {
	return allocationsByNode.Under(&t.view, newKey().str(node))
}

// Node returns the present record of a node, or nil.
func (t *Tables) Node(id string) *Node { return nodes.Get(&t.view, newKey().str(id)) }

// Record returns exactly that incarnation of a node, or nil if it was deleted.
func (t *Tables) Record(ref NodeRef) *Node {
	if n := t.Node(ref.ID); n != nil && n.Ref == ref {
		return n
	}
	return nil
}

// Nodes lists all nodes.
func (t *Tables) Nodes() db.Range[Node] { return nodes.Under(&t.view, nil) }

// AwaitedNodes returns the IDs of the nodes that have yet to report after a restore.
func (t *Tables) AwaitedNodes() []string {
	var ids []string
	for n := range t.Nodes().All {
		if n.Awaited {
			ids = append(ids, n.Ref.ID)
		}
	}
	return ids
}

// NodesWithFenceCall lists the nodes that have a call to the fencer on record.
func (t *Tables) NodesWithFenceCall() db.Range[Node] { return fencingNodes.Under(&t.view, nil) }

// NodesOfMachine yields the nodes that have an external node ID.
func (t *Tables) NodesOfMachine(m Machine) iter.Seq[*Node] {
	return t.linked(machines.Under(&t.view, newKey().machine(m)))
}

// NodesOfPlugin yields the nodes that have or had an instance of a plugin.
func (t *Tables) NodesOfPlugin(id string) iter.Seq[*Node] {
	return t.linked(machines.Under(&t.view, newKey().str(id)))
}

func (t *Tables) linked(links db.Range[machineLink]) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		links.All(func(l *machineLink) bool { return yield(t.Node(l.node)) })
	}
}

// Aliases returns an external node ID under every plugin. Slots and disks belong
// to one plugin, but a reboot or a fence takes the whole computer, and to take
// two computers for one is the safe mistake there.
func (t *Tables) Aliases(externalNodeID string) []Machine {
	var all []Machine
	for p := range t.Plugins().All {
		all = append(all, Machine{p.Spec.ID, externalNodeID})
	}
	return all
}

// NodeAliases returns the aliases of all of a node's external IDs.
func (t *Tables) NodeAliases(n *Node) []Machine {
	var all []Machine
	for _, instance := range n.Instances {
		if !slices.Contains(all, instance.Machine()) {
			all = append(all, t.Aliases(instance.Spec.ExternalNodeID)...)
		}
	}
	return all
}

// NodesAround returns the nodes that are a site's machine, its own record first.
func (t *Tables) NodesAround(s *Site) []*Node {
	var all []*Node
	if own := t.Record(s.Node); own != nil {
		all = append(all, own)
	}
	for l := range machines.Under(&t.view, newKey().machine(s.Key().Machine())).All {
		if len(all) == 0 || l.node != all[0].Ref.ID {
			all = append(all, t.Node(l.node))
		}
	}
	return all
}

// Volume returns a volume, or nil. The key must be canonical.
func (t *Tables) Volume(k structs.VolumeKey) *Volume { return volumes.Get(&t.view, newKey().volume(k)) }

// VolumeOfDisk returns the volume that a disk is registered as, or nil.
func (t *Tables) VolumeOfDisk(d Disk) *Volume { return volumesByDisk.Get(&t.view, newKey().disk(d)) }

// Volumes lists all volumes by namespace and ID.
func (t *Tables) Volumes() db.Range[Volume] { return volumes.Under(&t.view, nil) }

// VolumesOfNamespace lists volumes by ID.
func (t *Tables) VolumesOfNamespace(ns string) db.Range[Volume] {
	return volumes.Under(&t.view, newKey().str(ns))
}

// VolumesOfPlugin lists volumes by external ID.
func (t *Tables) VolumesOfPlugin(id string) db.Range[Volume] {
	return volumesByDisk.Under(&t.view, newKey().str(id))
}

// Load counts, from the rows, what [Instance].Held and Attached should be.
func (t *Tables) Load(n *Node, instance *Instance) (held, attached int) {
	if !instance.Limited() {
		return 0, 0
	}
	var last structs.VolumeKey
	for c := range t.ClaimsOnNode(n.Ref).All {
		if c.Standing == Holder && c.Site.Plugin == instance.Spec.Plugin && c.Key.Volume != last {
			held, last = held+1, c.Key.Volume
		}
	}
	for _, s := range t.SitesAround(n) {
		if s.Attached() && s.Volume.Plugin == instance.Spec.Plugin {
			attached++
		}
	}
	return held, attached
}
