package tables

import "github.com/hashicorp/go-memdb"

// Every key is unique by construction, which memdb needs but does not check.
var (
	plugins = newIndex("plugins", "id", func(p *Plugin) key { return newKey().str(p.Spec.ID) })

	controllers       = newIndex("controllers", "id", func(c *Controller) key { return newKey().str(c.Plugin).str(c.ID) })
	controllersByNode = newIndex("controllers", "node", func(c *Controller) key {
		if c.Node == "" {
			return nil
		}
		return newKey().str(c.Node).str(c.Plugin).str(c.ID)
	})
	healthyControllers = newIndex("controllers", "healthy", func(c *Controller) key {
		if !c.Healthy {
			return nil
		}
		return newKey().str(c.Plugin).str(c.ID)
	})

	allocations       = newIndex("allocations", "id", func(a *Allocation) key { return newKey().str(a.Spec.ID) })
	allocationsByNode = newIndex("allocations", "node", func(a *Allocation) key { return newKey().str(a.Spec.Node).str(a.Spec.ID) })

	nodes    = newIndex("nodes", "id", func(n *Node) key { return newKey().str(n.Ref.ID) })
	machines = newIndex("machines", "id", func(l *machineLink) key { return longKey().machine(l.machine).str(l.node) })

	volumes       = newIndex("volumes", "id", func(v *Volume) key { return newKey().volume(v.Spec.Key()) })
	volumesByDisk = newIndex("volumes", "disk", func(v *Volume) key {
		if v.Spec.ExternalID == "" { // any number of volumes may be waiting for their disks
			return newKey().disk(v.Disk()).volume(v.Spec.Key())
		}
		return newKey().disk(v.Disk())
	}).passingOn()

	claims         = newIndex("claims", "id", func(c *Claim) key { return longKey().claim(c.Key) })
	claimsByVolume = newIndex("claims", "volume", func(c *Claim) key {
		return newKey().volume(c.Key.Volume).class(uint8(c.use())).num(c.Key.Generation)
	})
	claimsByNode = newIndex("claims", "node", func(c *Claim) key {
		return longKey().node(c.Node).volume(c.Key.Volume).class(uint8(c.Class())).num(c.Key.Generation)
	})
	waitingClaims = newIndex("claims", "waiting", func(c *Claim) key {
		if c.Class() != Waiting {
			return nil
		}
		return longKey().node(c.Node).str(c.Site.Plugin).num(c.Key.Generation)
	})

	sites           = newIndex("sites", "id", func(s *Site) key { return longKey().site(s.Key()) })
	sitesByNode     = newIndex("sites", "node", func(s *Site) key { return longKey().node(s.Node).disk(s.Key().Disk()) }).passingOn()
	unfinishedSites = newIndex("sites", "unfinished", func(s *Site) key {
		if !s.Unfinished {
			return nil
		}
		return longKey().disk(s.Key().Disk()).str(s.ExternalNodeID)
	})
	leftoversByName = newIndex("sites", "leftover", func(s *Site) key {
		if !s.Skipped {
			return nil
		}
		return longKey().volume(s.Volume.Key()).site(s.Key())
	})

	resources         = newIndex("resources", "id", func(r *Resource) key { return newKey().resource(r.Key) })
	resourcesBySource = newIndex("resources", "source", func(r *Resource) key {
		if r.Source.ID == "" {
			return nil
		}
		return longKey().resource(r.Source).resource(r.Key)
	})
	unfinishedResources = newIndex("resources", "unfinished", func(r *Resource) key {
		if !r.Unfinished() {
			return nil
		}
		return newKey().str(r.Plugin).resource(r.Key)
	})

	findings  = newIndex("findings", "id", func(f *Finding) key { return longKey().disk(f.Disk()).str(string(f.Kind)).str(f.ExternalNodeID) })
	deletions = newIndex("deletions", "id", func(d *Deletion) key { return make(key, 0, 8).num(d.Slot) })
)

var (
	pluginTable     = table[Plugin]{plugins}
	allocationTable = table[Allocation]{allocations, allocationsByNode}
	controllerTable = table[Controller]{controllers, controllersByNode, healthyControllers}
	nodeTable       = table[Node]{nodes}
	machineTable    = table[machineLink]{machines}
	volumeTable     = table[Volume]{volumes, volumesByDisk}
	claimTable      = table[Claim]{claims, claimsByVolume, claimsByNode, waitingClaims}
	siteTable       = table[Site]{sites, sitesByNode, unfinishedSites, leftoversByName}
	resourceTable   = table[Resource]{resources, resourcesBySource, unfinishedResources}
	findingTable    = table[Finding]{findings}
	deletionTable   = table[Deletion]{deletions}
)

// machineLink files a node under one of its external IDs. It is a table and not
// an index of the nodes, so that counting a node's volumes does not write it.
type machineLink struct {
	machine Machine
	node    string
}

const indexCount = 23

// schema is shared by all stores, and primaries lists its tables.
var schema, primaries = newSchema([indexCount]indexer{
	plugins, controllers, controllersByNode, healthyControllers, allocations, allocationsByNode, nodes, machines, volumes, volumesByDisk,
	claims, claimsByVolume, claimsByNode, waitingClaims, sites, sitesByNode, unfinishedSites, leftoversByName,
	resources, resourcesBySource, unfinishedResources, findings, deletions,
})

type indexer interface {
	memdb.Indexer
	place() *lookup
}

func newSchema(indexes [indexCount]indexer) (*memdb.DBSchema, []*lookup) {
	schema := &memdb.DBSchema{Tables: map[string]*memdb.TableSchema{}}
	var primaries []*lookup
	for slot, ix := range indexes {
		l := ix.place()
		l.slot = slot
		if l.name == "id" {
			primaries = append(primaries, l)
			schema.Tables[l.table] = &memdb.TableSchema{Name: l.table, Indexes: map[string]*memdb.IndexSchema{}}
		}
		schema.Tables[l.table].Indexes[l.name] = &memdb.IndexSchema{Name: l.name, Unique: true, AllowMissing: l.name != "id", Indexer: ix}
	}
	return schema, primaries
}
