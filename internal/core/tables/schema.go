package tables

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// table is the one declaration of a kind of row. Its indexes, its part of a snapshot and
// of a digest, and its restore all follow from it.
type table[R any] struct {
	name string

	// key is the primary key.
	key func(empty key, row *R) key

	// section is the table's number in a snapshot, which is never changed or used again.
	// 1 and 8 are the codec's own. It is zero for rows that follow from those of another table.
	section uint8

	// sound refuses a row of a snapshot that no transition can write, and that would panic
	// or take far more memory than bytes. It is needed with a section.
	sound func(*R) bool

	// The rest is optional.
	count    func(n *Counts, row *R, delta int) // follows a row's arrival or departure
	export   func(*Tables, *R) *R               // returns the form that a snapshot has of a row
	share    func(*R)                           // makes a row of a snapshot share what others have too
	restored func(*Loader, []*R)                // prepares all rows of a snapshot, and fills the tables that follow from them

	*db.Table[R]
}

var schema db.Schema

var (
	plugins = declare(table[Plugin]{
		name: "plugins", section: 2,
		key:      func(k key, p *Plugin) key { return k.str(p.Spec.ID) },
		sound:    soundPlugin,
		export:   withControllers,
		restored: restorePlugins,
	})

	controllers = declare(table[Controller]{
		name: "controllers",
		key:  func(k key, c *Controller) key { return k.str(c.Plugin).str(c.ID) },
	})
	controllersByNode = controllers.index("node", func(k key, c *Controller) key {
		if c.Node == "" {
			return nil
		}
		return k.str(c.Node).str(c.Plugin).str(c.ID)
	})
	healthyControllers = controllers.index("healthy", func(k key, c *Controller) key {
		if !c.Healthy {
			return nil
		}
		return k.str(c.Plugin).str(c.ID)
	})

	nodes = declare(table[Node]{
		name: "nodes", section: 3,
		key:      func(k key, n *Node) key { return k.str(n.Ref.ID) },
		sound:    soundNode,
		count:    func(n *Counts, _ *Node, delta int) { n.Nodes += delta },
		restored: restoreNodes,
	})
	fencingNodes = nodes.index("fencing", func(k key, n *Node) key {
		if n.Fence == nil {
			return nil
		}
		return k.str(n.Ref.ID)
	})

	machines = declare(table[machineLink]{
		name: "machines",
		key:  func(k key, l *machineLink) key { return k.machine(l.machine).str(l.node) },
	})

	volumes = declare(table[Volume]{
		name: "volumes", section: 4,
		key:   func(k key, v *Volume) key { return k.volume(v.Spec.Key()) },
		sound: func(v *Volume) bool { return soundSpec(v.Spec) },
		share: func(v *Volume) { ShareVolume(v.Spec) },
	})
	volumesByDisk = volumes.index("disk", func(k key, v *Volume) key {
		if v.Spec.ExternalID == "" { // any number of volumes may be waiting for their disks
			return k.disk(v.Disk()).volume(v.Spec.Key())
		}
		return k.disk(v.Disk())
	})

	allocations = declare(table[Allocation]{
		name: "allocations", section: 5,
		key:   func(k key, a *Allocation) key { return k.str(a.Spec.ID) },
		sound: soundAllocation,
		share: func(a *Allocation) { ShareAllocation(&a.Spec) },
	})
	allocationsByNode = allocations.index("node", func(k key, a *Allocation) key { return k.str(a.Spec.Node).str(a.Spec.ID) })

	claims = declare(table[Claim]{
		name: "claims", section: 6,
		key:      func(k key, c *Claim) key { return k.claim(c.Key) },
		sound:    soundClaim,
		count:    (*Counts).add,
		restored: restoreClaims,
	})
	claimsByVolume = claims.index("volume", func(k key, c *Claim) key {
		return k.volume(c.Key.Volume).class(uint8(c.use())).num(c.Key.Generation)
	})
	claimsByNode = claims.index("node", func(k key, c *Claim) key {
		return k.node(c.Node).volume(c.Key.Volume).class(uint8(c.Class())).num(c.Key.Generation)
	})
	waitingClaims = claims.index("waiting", func(k key, c *Claim) key {
		if c.Class() != Waiting {
			return nil
		}
		return k.node(c.Node).str(c.Site.Plugin).num(c.Key.Generation)
	})

	tickets = declare(table[ticket]{
		name: "tickets",
		key:  func(k key, t *ticket) key { return k.claim(t.claim) },
	})
	ticketsInLine = tickets.index("line", func(k key, t *ticket) key {
		if t.aside {
			return nil
		}
		return k.node(t.slots.Node).str(t.slots.Plugin).num(t.claim.Generation)
	})
	ticketsAside = tickets.index("aside", func(k key, t *ticket) key {
		if !t.aside {
			return nil
		}
		return k.volume(t.claim.Volume).num(t.claim.Generation)
	})

	sites = declare(table[Site]{
		name: "sites", section: 7,
		key:      func(k key, s *Site) key { return k.site(s.Key()) },
		sound:    soundSite,
		export:   withLeftMounts,
		share:    shareSite,
		restored: restoreSites,
	})
	unfinishedSites = sites.index("unfinished", func(k key, s *Site) key {
		if !s.Unfinished {
			return nil
		}
		return k.disk(s.Key().Disk()).str(s.ExternalNodeID)
	})
	failingSites = sites.index("failing", func(k key, s *Site) key {
		if s.Attach.Failure == nil {
			return nil
		}
		return k.disk(s.Key().Disk()).str(s.ExternalNodeID)
	})
	leftoversByName = sites.index("leftover", func(k key, s *Site) key {
		if !s.Skipped && !s.Stray {
			return nil
		}
		return k.volume(s.Volume.Key()).site(s.Key())
	})

	siteGroups = declare(table[siteGroup]{
		name: "site-groups",
		key:  func(k key, g *siteGroup) key { return k.node(g.node).machine(g.machine) },
	})

	resources = declare(table[Resource]{
		name: "resources", section: 9,
		key:   func(k key, r *Resource) key { return k.resource(r.Key) },
		sound: soundResource,
		count: func(n *Counts, _ *Resource, delta int) { n.Resources += delta },
	})
	resourcesBySource = resources.index("source", func(k key, r *Resource) key {
		if r.Source.ID == "" {
			return nil
		}
		return k.resource(r.Source).resource(r.Key)
	})
	unsettledCopies = resources.index("unsettled", func(k key, r *Resource) key {
		if r.Source.ID == "" || !r.Copying() && r.Step.UpUntil == 0 {
			return nil
		}
		return k.resource(r.Source).resource(r.Key)
	})
	unmadeVolumes = resources.index("unmade", func(k key, r *Resource) key {
		if r.Ready || r.Key.Snapshot {
			return nil
		}
		return k.str(r.Plugin).resource(r.Key)
	})
	unfinishedResources = resources.index("unfinished", func(k key, r *Resource) key {
		if !r.Unfinished() {
			return nil
		}
		return k.str(r.Plugin).resource(r.Key)
	})

	findings = declare(table[Finding]{
		name: "findings", section: 10,
		key:   func(k key, f *Finding) key { return k.finding(f) },
		sound: func(f *Finding) bool { return f.Kind != "" },
		count: func(n *Counts, _ *Finding, delta int) { n.Findings += delta },
	})
	findingsByNode = findings.index("node", func(k key, f *Finding) key {
		if f.Node == "" {
			return nil
		}
		return k.str(f.Node).finding(f)
	})

	deletions = declare(table[Deletion]{
		name: "deletions", section: 11,
		key:   func(k key, d *Deletion) key { return k.num(d.Slot) },
		sound: func(d *Deletion) bool { return d.Index != 0 },
	})

	capacities = declare(table[Capacity]{
		name: "capacities", section: 12,
		key:   func(k key, c *Capacity) key { return k.str(c.Plugin).str(c.Pool).str(TopologyName(c.Topology)) },
		sound: func(c *Capacity) bool { return c.Plugin != "" },
	})

	volumeClasses = declare(table[structs.Class]{
		name: "classes", section: 13,
		key: func(k key, c *structs.Class) key { return k.str(c.Name) },
		sound: func(c *structs.Class) bool {
			return c.Name != "" && !slices.Contains(c.Capabilities, structs.Capability{})
		},
	})

	labels = declare(table[Labeled]{
		name: "labels", section: 14,
		key:   func(k key, l *Labeled) key { return k.labels(l.Key) },
		sound: func(l *Labeled) bool { return len(l.Labels) > 0 },
		share: func(l *Labeled) { l.Labels = ShareMap(l.Labels) },
		count: func(n *Counts, _ *Labeled, delta int) { n.Labeled += delta },
	})
)

func declare[R any](tb table[R]) *table[R] {
	tb.Table = db.NewTable(&schema, tb.name, keyFunc(tb.key))
	if tb.section != 0 {
		sections[tb.section] = &tb
	}
	return &tb
}

// index adds an index to the table. A row whose key is nil is left out of it.
func (tb *table[R]) index(name string, key func(empty key, row *R) key) *db.Index[R] {
	return tb.AddIndex(name, keyFunc(key))
}

// machineLink files a node under one of its external IDs. It is a table and not
// an index of the nodes, so that counting a node's volumes does not write it.
type machineLink struct {
	machine Machine
	node    string
}
