package tables

import "github.com/hashicorp/go-memdb"

// Every key is unique by construction, which memdb needs but does not check.
var (
	plugins = newIndex("plugins", "id", func(p *Plugin) key { return newKey().str(p.Spec.ID) })

	allocations = newIndex("allocations", "id", func(a *Allocation) key { return newKey().str(a.Spec.ID) })

	nodes    = newIndex("nodes", "id", func(n *Node) key { return newKey().str(n.Ref.ID) })
	machines = newIndex("machines", "id", func(l *machineLink) key { return longKey().machine(l.machine).str(l.node) })

	volumes       = newIndex("volumes", "id", func(v *Volume) key { return newKey().volume(v.Spec.Key()) })
	volumesByDisk = newIndex("volumes", "disk", func(v *Volume) key { return newKey().disk(v.Disk()) })

	claims         = newIndex("claims", "id", func(c *Claim) key { return longKey().claim(c.Key) })
	claimsByVolume = newIndex("claims", "volume", func(c *Claim) key {
		return newKey().volume(c.Key.Volume).class(uint8(c.use())).num(c.Key.Generation)
	})
	claimsByNode = newIndex("claims", "node", func(c *Claim) key {
		return longKey().node(c.Node).volume(c.Key.Volume).class(uint8(c.Class())).num(c.Key.Generation)
	})

	sites           = newIndex("sites", "id", func(s *Site) key { return longKey().site(s.Key()) })
	sitesByNode     = newIndex("sites", "node", func(s *Site) key { return longKey().node(s.Node).disk(s.Key().Disk()) })
	unfinishedSites = newIndex("sites", "unfinished", func(s *Site) key {
		if !s.Unfinished {
			return nil
		}
		return longKey().disk(s.Key().Disk()).str(s.ExternalNodeID)
	})
)

var (
	pluginTable     = table[Plugin]{plugins}
	allocationTable = table[Allocation]{allocations}
	nodeTable       = table[Node]{nodes}
	machineTable    = table[machineLink]{machines}
	volumeTable     = table[Volume]{volumes, volumesByDisk}
	claimTable      = table[Claim]{claims, claimsByVolume, claimsByNode}
	siteTable       = table[Site]{sites, sitesByNode, unfinishedSites}
)

// machineLink files a node under one of its external IDs. It is a table and not
// an index of the nodes, so that counting a node's volumes does not write it.
type machineLink struct {
	machine Machine
	node    string
}

const indexCount = 12

// schema is shared by all stores, and primaries lists its tables.
var schema, primaries = newSchema([indexCount]indexer{
	plugins, allocations, nodes, machines, volumes, volumesByDisk,
	claims, claimsByVolume, claimsByNode, sites, sitesByNode, unfinishedSites,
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
		if l.slot = slot; l.name == "id" {
			primaries = append(primaries, l)
			schema.Tables[l.table] = &memdb.TableSchema{Name: l.table, Indexes: map[string]*memdb.IndexSchema{}}
		}
		schema.Tables[l.table].Indexes[l.name] = &memdb.IndexSchema{Name: l.name, Unique: true, AllowMissing: l.name != "id", Indexer: ix}
	}
	return schema, primaries
}
