package tables

import (
	"cmp"
	"slices"
)

// siteGroup counts the sites that were made under one node record on one machine.
//
// The groups lead from a node to its machines, and the sites' primary key from there
// to its sites. An index of the sites by node would do the same, but it would have a
// row for each site, to be written at every step of a claim's life.
type siteGroup struct {
	node    NodeRef
	machine Machine
	sites   int
}

func groupOf(s *Site) siteGroup { return siteGroup{node: s.Node, machine: s.Key().Machine()} }

// countSite follows a site's arrival in its group, or its departure. s may be nil.
func (tx *Txn) countSite(s *Site, delta int) {
	if s == nil {
		return
	}
	group := new(groupOf(s))
	old := siteGroups.Find(&tx.view, group)
	if old != nil {
		group.sites = old.sites
	}
	group.sites += delta
	if group.sites == 0 {
		group = nil
	}
	siteGroups.write(tx, old, group)
}

// groupSites returns the groups that sites form.
func groupSites(sites []*Site) []*siteGroup {
	counts := map[siteGroup]int{}
	for _, s := range sites {
		counts[groupOf(s)]++
	}
	groups := make([]*siteGroup, 0, len(counts))
	for group, count := range counts {
		groups = append(groups, &siteGroup{group.node, group.machine, count})
	}
	return groups
}

// SitesOnNode returns the sites made under one node record, by disk.
func (t *Tables) SitesOnNode(n NodeRef) []*Site { return t.sitesOfGroups(newKey().node(n)) }

// SitesOnNodeID returns the sites made under any record of a node, by incarnation and disk.
func (t *Tables) SitesOnNodeID(id string) []*Site { return t.sitesOfGroups(newKey().str(id)) }

func (t *Tables) sitesOfGroups(prefix key) []*Site {
	var all []*Site
	for group := range siteGroups.Under(&t.view, prefix).All {
		for s := range t.SitesOnMachine(group.machine).All {
			if s.Node == group.node {
				all = append(all, s)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *Site) int {
		return cmp.Or(
			cmp.Compare(a.Node.Incarnation, b.Node.Incarnation),
			cmp.Compare(a.Volume.Plugin, b.Volume.Plugin),
			cmp.Compare(a.Volume.ExternalID, b.Volume.ExternalID),
		)
	})
	return all
}

// SiteOnNode returns the site of a disk that was made under a node record, or nil.
func (t *Tables) SiteOnNode(n NodeRef, d Disk) *Site {
	for group := range siteGroups.Under(&t.view, newKey().node(n).str(d.Plugin)).All {
		s := t.Site(SiteKey{Plugin: d.Plugin, ExternalNodeID: group.machine.ExternalNodeID, ExternalID: d.ExternalID})
		if s != nil && s.Node == n {
			return s
		}
	}
	return nil
}
