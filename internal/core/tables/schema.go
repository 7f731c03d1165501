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
	key func(*R) db.Key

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
		key:      func(p *Plugin) db.Key { return newKey().str(p.Spec.ID).kept() },
		sound:    soundPlugin,
		export:   withControllers,
		restored: restorePlugins,
	})

	controllers = declare(table[Controller]{
		name: "controllers",
		key:  func(c *Controller) db.Key { return newKey().str(c.Plugin).str(c.ID).kept() },
	})
	controllersByNode = controllers.AddIndex("node", func(c *Controller) db.Key {
		if c.Node == "" {
			return nil
		}
		return newKey().str(c.Node).str(c.Plugin).str(c.ID).kept()
	})
	healthyControllers = controllers.AddIndex("healthy", func(c *Controller) db.Key {
		if !c.Healthy {
			return nil
		}
		return newKey().str(c.Plugin).str(c.ID).kept()
	})

	nodes = declare(table[Node]{
		name: "nodes", section: 3,
		key:      func(n *Node) db.Key { return newKey().str(n.Ref.ID).kept() },
		sound:    soundNode,
		count:    func(n *Counts, _ *Node, delta int) { n.Nodes += delta },
		restored: restoreNodes,
	})
	fencingNodes = nodes.AddIndex("fencing", func(n *Node) db.Key {
		if n.Fence == nil {
			return nil
		}
		return newKey().str(n.Ref.ID).kept()
	})

	machines = declare(table[machineLink]{
		name: "machines",
		key:  func(l *machineLink) db.Key { return newKey().machine(l.machine).str(l.node).kept() },
	})

	volumes = declare(table[Volume]{
		name: "volumes", section: 4,
		key:   func(v *Volume) db.Key { return newKey().volume(v.Spec.Key()).kept() },
		sound: func(v *Volume) bool { return soundSpec(v.Spec) },
		share: func(v *Volume) { ShareVolume(v.Spec) },
	})
	volumesByDisk = volumes.AddIndex("disk", func(v *Volume) db.Key {
		if v.Spec.ExternalID == "" { // any number of volumes may be waiting for their disks
			return newKey().disk(v.Disk()).volume(v.Spec.Key()).kept()
		}
		return newKey().disk(v.Disk()).kept()
	})

	allocations = declare(table[Allocation]{
		name: "allocations", section: 5,
		key:   func(a *Allocation) db.Key { return newKey().str(a.Spec.ID).kept() },
		sound: soundAllocation,
		share: func(a *Allocation) { ShareAllocation(&a.Spec) },
	})
	allocationsByNode = allocations.AddIndex("node", func(a *Allocation) db.Key { return newKey().str(a.Spec.Node).str(a.Spec.ID).kept() })

	claims = declare(table[Claim]{
		name: "claims", section: 6,
		key:   func(c *Claim) db.Key { return newKey().claim(c.Key).kept() },
		sound: soundClaim,
		count: (*Counts).add,
	})
	claimsByVolume = claims.AddIndex("volume", func(c *Claim) db.Key {
		return newKey().volume(c.Key.Volume).class(uint8(c.use())).num(c.Key.Generation).kept()
	})
	claimsByNode = claims.AddIndex("node", func(c *Claim) db.Key {
		return newKey().node(c.Node).volume(c.Key.Volume).class(uint8(c.Class())).num(c.Key.Generation).kept()
	})
	waitingClaims = claims.AddIndex("waiting", func(c *Claim) db.Key {
		if c.Class() != Waiting {
			return nil
		}
		return newKey().node(c.Node).str(c.Site.Plugin).num(c.Key.Generation).kept()
	})

	sites = declare(table[Site]{
		name: "sites", section: 7,
		key:      func(s *Site) db.Key { return newKey().site(s.Key()).kept() },
		sound:    soundSite,
		share:    shareSite,
		restored: restoreSites,
	})
	unfinishedSites = sites.AddIndex("unfinished", func(s *Site) db.Key {
		if !s.Unfinished {
			return nil
		}
		return newKey().disk(s.Key().Disk()).str(s.ExternalNodeID).kept()
	})
	failingSites = sites.AddIndex("failing", func(s *Site) db.Key {
		if s.Attach.Failure == nil {
			return nil
		}
		return newKey().disk(s.Key().Disk()).str(s.ExternalNodeID).kept()
	})
	leftoversByName = sites.AddIndex("leftover", func(s *Site) db.Key {
		if !s.Skipped && !s.Stray {
			return nil
		}
		return newKey().volume(s.Volume.Key()).site(s.Key()).kept()
	})

	siteGroups = declare(table[siteGroup]{
		name: "site-groups",
		key:  func(g *siteGroup) db.Key { return newKey().node(g.node).machine(g.machine).kept() },
	})

	resources = declare(table[Resource]{
		name: "resources", section: 9,
		key:   func(r *Resource) db.Key { return newKey().resource(r.Key).kept() },
		sound: soundResource,
		count: func(n *Counts, _ *Resource, delta int) { n.Resources += delta },
	})
	resourcesBySource = resources.AddIndex("source", func(r *Resource) db.Key {
		if r.Source.ID == "" {
			return nil
		}
		return newKey().resource(r.Source).resource(r.Key).kept()
	})
	unsettledCopies = resources.AddIndex("unsettled", func(r *Resource) db.Key {
		if r.Source.ID == "" || !r.Copying() && r.Step.UpUntil == 0 {
			return nil
		}
		return newKey().resource(r.Source).resource(r.Key).kept()
	})
	unfinishedResources = resources.AddIndex("unfinished", func(r *Resource) db.Key {
		if !r.Unfinished() {
			return nil
		}
		return newKey().str(r.Plugin).resource(r.Key).kept()
	})

	findings = declare(table[Finding]{
		name: "findings", section: 10,
		key:   func(f *Finding) db.Key { return newKey().finding(f).kept() },
		sound: func(f *Finding) bool { return f.Kind != "" },
		count: func(n *Counts, _ *Finding, delta int) { n.Findings += delta },
	})
	findingsByNode = findings.AddIndex("node", func(f *Finding) db.Key {
		if f.Node == "" {
			return nil
		}
		return newKey().str(f.Node).finding(f).kept()
	})

	deletions = declare(table[Deletion]{
		name: "deletions", section: 11,
		key:   func(d *Deletion) db.Key { return newKey().num(d.Slot).kept() },
		sound: func(d *Deletion) bool { return d.Index != 0 },
	})

	capacities = declare(table[Capacity]{
		name: "capacities", section: 12,
		key:   func(c *Capacity) db.Key { return newKey().str(c.Plugin).str(TopologyName(c.Topology)).kept() },
		sound: func(c *Capacity) bool { return c.Plugin != "" },
	})

	volumeClasses = declare(table[structs.Class]{
		name: "classes", section: 13,
		key: func(c *structs.Class) db.Key { return newKey().str(c.Name).kept() },
		sound: func(c *structs.Class) bool {
			return c.Name != "" && !slices.Contains(c.Capabilities, structs.Capability{})
		},
	})

	labels = declare(table[Labeled]{
		name: "labels", section: 14,
		key:   func(l *Labeled) db.Key { return newKey().labels(l.Key).kept() },
		sound: func(l *Labeled) bool { return len(l.Labels) > 0 },
		share: func(l *Labeled) { l.Labels = ShareMap(l.Labels) },
		count: func(n *Counts, _ *Labeled, delta int) { n.Labeled += delta },
	})
)

func declare[R any](tb table[R]) *table[R] {
	tb.Table = db.NewTable(&schema, tb.name, tb.key)
	if tb.section != 0 {
		sections[tb.section] = &tb
	}
	return &tb
}

// machineLink files a node under one of its external IDs. It is a table and not
// an index of the nodes, so that counting a node's volumes does not write it.
type machineLink struct {
	machine Machine
	node    string
}
