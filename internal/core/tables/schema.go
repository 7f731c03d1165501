package tables

// Every key is unique by construction, which memdb needs but does not check.
var (
	plugins = newIndex("plugins", "id", func(p *Plugin) key { return newKey().str(p.Spec.ID).kept() })

	controllers       = newIndex("controllers", "id", func(c *Controller) key { return newKey().str(c.Plugin).str(c.ID).kept() })
	controllersByNode = newIndex("controllers", "node", func(c *Controller) key {
		if c.Node == "" {
			return nil
		}
		return newKey().str(c.Node).str(c.Plugin).str(c.ID).kept()
	})
	healthyControllers = newIndex("controllers", "healthy", func(c *Controller) key {
		if !c.Healthy {
			return nil
		}
		return newKey().str(c.Plugin).str(c.ID).kept()
	})

	allocations       = newIndex("allocations", "id", func(a *Allocation) key { return newKey().str(a.Spec.ID).kept() })
	allocationsByNode = newIndex("allocations", "node", func(a *Allocation) key { return newKey().str(a.Spec.Node).str(a.Spec.ID).kept() })

	nodes        = newIndex("nodes", "id", func(n *Node) key { return newKey().str(n.Ref.ID).kept() })
	fencingNodes = newIndex("nodes", "fencing", func(n *Node) key {
		if n.Fence == nil {
			return nil
		}
		return newKey().str(n.Ref.ID).kept()
	})
	machines = newIndex("machines", "id", func(l *machineLink) key { return newKey().machine(l.machine).str(l.node).kept() })

	volumes       = newIndex("volumes", "id", func(v *Volume) key { return newKey().volume(v.Spec.Key()).kept() })
	volumesByDisk = newIndex("volumes", "disk", func(v *Volume) key {
		if v.Spec.ExternalID == "" { // any number of volumes may be waiting for their disks
			return newKey().disk(v.Disk()).volume(v.Spec.Key()).kept()
		}
		return newKey().disk(v.Disk()).kept()
	})

	claims         = newIndex("claims", "id", func(c *Claim) key { return newKey().claim(c.Key).kept() })
	claimsByVolume = newIndex("claims", "volume", func(c *Claim) key {
		return newKey().volume(c.Key.Volume).class(uint8(c.use())).num(c.Key.Generation).kept()
	})
	claimsByNode = newIndex("claims", "node", func(c *Claim) key {
		return newKey().node(c.Node).volume(c.Key.Volume).class(uint8(c.Class())).num(c.Key.Generation).kept()
	})
	waitingClaims = newIndex("claims", "waiting", func(c *Claim) key {
		if c.Class() != Waiting {
			return nil
		}
		return newKey().node(c.Node).str(c.Site.Plugin).num(c.Key.Generation).kept()
	})

	sites           = newIndex("sites", "id", func(s *Site) key { return newKey().site(s.Key()).kept() })
	unfinishedSites = newIndex("sites", "unfinished", func(s *Site) key {
		if !s.Unfinished {
			return nil
		}
		return newKey().disk(s.Key().Disk()).str(s.ExternalNodeID).kept()
	})
	failingSites = newIndex("sites", "failing", func(s *Site) key {
		if s.Attach.Failure == nil {
			return nil
		}
		return newKey().disk(s.Key().Disk()).str(s.ExternalNodeID).kept()
	})
	leftoversByName = newIndex("sites", "leftover", func(s *Site) key {
		if !s.Skipped {
			return nil
		}
		return newKey().volume(s.Volume.Key()).site(s.Key()).kept()
	})

	siteGroups = newIndex("site-groups", "id", func(g *siteGroup) key { return newKey().node(g.node).machine(g.machine).kept() })

	resources         = newIndex("resources", "id", func(r *Resource) key { return newKey().resource(r.Key).kept() })
	resourcesBySource = newIndex("resources", "source", func(r *Resource) key {
		if r.Source.ID == "" {
			return nil
		}
		return newKey().resource(r.Source).resource(r.Key).kept()
	})
	unsettledCopies = newIndex("resources", "unsettled", func(r *Resource) key {
		if r.Source.ID == "" || !r.Copying() && r.Step.UpUntil == 0 {
			return nil
		}
		return newKey().resource(r.Source).resource(r.Key).kept()
	})
	unfinishedResources = newIndex("resources", "unfinished", func(r *Resource) key {
		if !r.Unfinished() {
			return nil
		}
		return newKey().str(r.Plugin).resource(r.Key).kept()
	})

	findings       = newIndex("findings", "id", func(f *Finding) key { return newKey().finding(f).kept() })
	findingsByNode = newIndex("findings", "node", func(f *Finding) key {
		if f.Node == "" {
			return nil
		}
		return newKey().str(f.Node).finding(f).kept()
	})
	deletions = newIndex("deletions", "id", func(d *Deletion) key { return newKey().num(d.Slot).kept() })
)

var (
	pluginTable     = table[Plugin]{plugins}
	allocationTable = table[Allocation]{allocations, allocationsByNode}
	controllerTable = table[Controller]{controllers, controllersByNode, healthyControllers}
	nodeTable       = table[Node]{nodes, fencingNodes}
	machineTable    = table[machineLink]{machines}
	volumeTable     = table[Volume]{volumes, volumesByDisk}
	claimTable      = table[Claim]{claims, claimsByVolume, claimsByNode, waitingClaims}
	siteTable       = table[Site]{sites, unfinishedSites, failingSites, leftoversByName}
	siteGroupTable  = table[siteGroup]{siteGroups}
	resourceTable   = table[Resource]{resources, resourcesBySource, unsettledCopies, unfinishedResources}
	findingTable    = table[Finding]{findings, findingsByNode}
	deletionTable   = table[Deletion]{deletions}
)

// machineLink files a node under one of its external IDs. It is a table and not
// an index of the nodes, so that counting a node's volumes does not write it.
type machineLink struct {
	machine Machine
	node    string
}

const indexCount = 27

// anyIndex is an index of any kind of row.
type anyIndex interface{ plant(slot int) tree }

// emptyTrees is where every state begins.
var emptyTrees = plant([indexCount]anyIndex{
	plugins, controllers, controllersByNode, healthyControllers, allocations, allocationsByNode, nodes, fencingNodes, machines,
	volumes, volumesByDisk, claims, claimsByVolume, claimsByNode, waitingClaims, sites, unfinishedSites, failingSites, leftoversByName, siteGroups,
	resources, resourcesBySource, unsettledCopies, unfinishedResources, findings, findingsByNode, deletions,
})

func plant(indexes [indexCount]anyIndex) *[indexCount]tree {
	var trees [indexCount]tree
	for slot, ix := range indexes {
		trees[slot] = ix.plant(slot)
	}
	return &trees
}
