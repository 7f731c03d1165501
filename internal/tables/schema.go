package tables

import "github.com/hashicorp/go-memdb"

// Every key is unique by construction, which memdb needs but does not check.
var (
	plugins = newIndex("plugins", "id", func(p *Plugin) key { return newKey().str(p.Spec.ID) })

	allocations = newIndex("allocations", "id", func(a *Allocation) key { return newKey().str(a.Spec.ID) })

	nodes          = newIndex("nodes", "id", func(n *Node) key { return newKey().str(n.Ref.ID) })
	nodesByMachine = newIndex[Node]("nodes", "machine", nil) // see machineIndexer

	volumes       = newIndex("volumes", "id", func(v *Volume) key { return newKey().volume(v.Spec.Key()) })
	volumesByDisk = newIndex("volumes", "disk", func(v *Volume) key { return newKey().disk(v.Disk()) })

	claims         = newIndex("claims", "id", func(c *Claim) key { return newKey().claim(c.Key) })
	claimsByVolume = newIndex("claims", "volume", func(c *Claim) key {
		return newKey().volume(c.Key.Volume).class(uint8(c.use())).num(c.Key.Generation)
	})
	claimsByNode = newIndex("claims", "node", func(c *Claim) key {
		return newKey().node(c.Node).volume(c.Key.Volume).class(uint8(c.Stage())).num(c.Key.Generation)
	})

	sites           = newIndex("sites", "id", func(s *Site) key { return newKey().site(s.Key()) })
	sitesByNode     = newIndex("sites", "node", func(s *Site) key { return newKey().node(s.Node).disk(s.Key().Disk()) })
	unfinishedSites = newIndex("sites", "unfinished", func(s *Site) key {
		if !s.Unfinished {
			return nil
		}
		return newKey().disk(s.Key().Disk()).str(s.ExternalNodeID)
	})
)

func newSchema() *memdb.DBSchema {
	schema := &memdb.DBSchema{Tables: map[string]*memdb.TableSchema{}}
	for _, ix := range []interface {
		memdb.Indexer
		names() (table, index string)
	}{
		plugins, allocations, nodes, machineIndexer{nodesByMachine.lookup}, volumes, volumesByDisk,
		claims, claimsByVolume, claimsByNode, sites, sitesByNode, unfinishedSites,
	} {
		table, name := ix.names()
		if schema.Tables[table] == nil {
			schema.Tables[table] = &memdb.TableSchema{Name: table, Indexes: map[string]*memdb.IndexSchema{}}
		}
		schema.Tables[table].Indexes[name] = &memdb.IndexSchema{Name: name, Unique: true, AllowMissing: name != "id", Indexer: ix}
	}
	return schema
}

// machineIndexer files a node under each of its external IDs.
type machineIndexer struct{ lookup }

func (machineIndexer) FromObject(row any) (bool, [][]byte, error) {
	n := row.(*Node)
	keys := make([][]byte, len(n.Instances))
	for i := range n.Instances {
		keys[i] = newKey().machine(n.Instances[i].Machine()).str(n.Ref.ID)
	}
	return len(keys) > 0, keys, nil
}
