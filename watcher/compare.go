package watcher

import (
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// auditSubject is a disk, a snapshot, or with an external node ID an attachment.
type auditSubject struct {
	externalID, externalNodeID string
	snapshot                   bool
}

// difference is something that a listing shows and the records do not.
type difference struct {
	auditSubject
	change change
	kind   structs.FindingKind // empty for an attachment that is missing
}

// change is what the records would need.
type change uint8

const (
	found      change = iota // a new finding
	unattached               // a confirmed attachment is missing, and needs repair
	unlisted                 // a finding's subject is not listed, which one listing does not prove
	disproved                // the listing or the records show that a finding is over
)

func (d difference) addTo(report *work.ReportFindings, plugin string) {
	finding := d.finding(plugin)
	switch d.change {
	case found:
		report.Found = append(report.Found, finding)
	case unlisted, disproved:
		report.Gone = append(report.Gone, finding)
	case unattached:
		report.Missing = append(report.Missing, tables.SiteKey{Plugin: plugin, ExternalID: d.externalID, ExternalNodeID: d.externalNodeID})
	}
}

func (d difference) finding(plugin string) tables.Finding {
	return tables.Finding{Plugin: plugin, ExternalID: d.externalID, Kind: d.kind, ExternalNodeID: d.externalNodeID}
}

// comparison sets one plugin's listing beside the records. Only the disks that are
// volumes, and whatever bears a name that this cluster gave, are looked at.
type comparison struct {
	t         *tables.Tables
	plugin    string
	inventory listing
	prefixes  []string // of the names that this cluster gives

	// listed has every disk, snapshot and attachment of the listing.
	listed map[auditSubject]bool

	// standing has the findings that are true now, whether on record or not.
	standing    map[tables.Finding]bool
	differences []difference
}

// compare returns the differences in an order that depends only on its arguments.
func compare(t *tables.Tables, plugin string, inventory listing) []difference {
	c := comparison{
		t: t, plugin: plugin, inventory: inventory, prefixes: t.NamePrefixes(),
		listed: map[auditSubject]bool{}, standing: map[tables.Finding]bool{},
	}
	for _, disk := range inventory.Disks {
		c.listed[auditSubject{externalID: disk.ExternalID}] = true
		for _, machine := range disk.AttachedTo {
			c.listed[auditSubject{externalID: disk.ExternalID, externalNodeID: machine}] = true
		}
	}
	for _, snapshot := range inventory.Snapshots {
		c.listed[auditSubject{externalID: snapshot.ExternalID, snapshot: true}] = true
	}

	c.findMissingDisks()
	if inventory.ListsAttachments {
		c.findStrayAttachments()
		c.findMissingAttachments()
	}
	c.findUnrecorded()
	c.findOutdated()
	return c.differences
}

// find notes a finding that is true. It is a difference unless it is on record.
func (c *comparison) find(kind structs.FindingKind, subject auditSubject) {
	d := difference{subject, found, kind}
	finding := d.finding(c.plugin)
	c.standing[finding] = true
	if c.t.Finding(&finding) == nil {
		c.differences = append(c.differences, d)
	}
}

func (c *comparison) isVolume(externalID string) bool {
	return externalID != "" && c.t.VolumeOfDisk(tables.Disk{Plugin: c.plugin, ExternalID: externalID}) != nil
}

func (c *comparison) findMissingDisks() {
	for v := range c.t.VolumesOfPlugin(c.plugin).All {
		disk := auditSubject{externalID: v.Spec.ExternalID}
		if disk.externalID != "" && !c.listed[disk] && c.wouldBeListed(v) {
			c.find(structs.FindingMissingDisk, disk)
		}
	}
}

// wouldBeListed reports whether the listing has a volume's disk, if that exists.
func (c *comparison) wouldBeListed(v *tables.Volume) bool {
	if c.t.Finding(&tables.Finding{Plugin: c.plugin, ExternalID: v.Spec.ExternalID, Kind: structs.FindingLostDisk}) != nil {
		return false
	}
	silent := func(n *tables.Node) bool { return c.inventory.silent[n.Ref.ID] }
	return len(c.inventory.silent) == 0 || !slices.ContainsFunc(work.HomeOfVolume(c.t, v.Spec).Nodes(), silent)
}

func (c *comparison) findStrayAttachments() {
	for _, disk := range c.inventory.Disks {
		if len(disk.AttachedTo) == 0 || !c.isVolume(disk.ExternalID) {
			continue
		}
		for _, machine := range disk.AttachedTo {
			key := tables.SiteKey{Plugin: c.plugin, ExternalID: disk.ExternalID, ExternalNodeID: machine}
			site := c.t.Site(key)
			switch {
			case machine == "":
			case !site.Attached():
				c.find(structs.FindingStrayAttachment, auditSubject{externalID: disk.ExternalID, externalNodeID: machine})
			case site.Stray || !site.Attaches:
				c.standing[*tables.StrayAt(key)] = true // it is not news, and not over either
			}
		}
	}
}

func (c *comparison) findMissingAttachments() {
	for site := range c.t.SitesOfPlugin(c.plugin).All {
		disk := auditSubject{externalID: site.Volume.ExternalID}
		attachment := auditSubject{externalID: disk.externalID, externalNodeID: site.ExternalNodeID}
		confirmed := site.Attaches && site.Phase == tables.InUse && site.Attach.Progress == tables.Done
		if confirmed && c.listed[disk] && !c.listed[attachment] {
			c.differences = append(c.differences, difference{auditSubject: attachment, change: unattached})
		}
	}
}

func (c *comparison) findUnrecorded() {
	// What is still being made is on record by its name alone.
	var pending []string
	for r := range c.t.UnfinishedResourcesOfPlugin(c.plugin).All {
		if r.ExternalID == "" && r.Name != "" {
			pending = append(pending, r.Name)
		}
	}
	slices.Sort(pending)
	leaked := func(item structs.InventoryItem) bool {
		named := c.namesIn(item)
		return len(named) > 0 && !slices.ContainsFunc(named, func(text string) bool { return beginsWithAny(text, pending) })
	}

	for _, disk := range c.inventory.Disks {
		if !c.isVolume(disk.ExternalID) && leaked(disk) {
			c.find(structs.FindingUnrecordedDisk, auditSubject{externalID: disk.ExternalID})
		}
	}
	recorded := map[string]bool{}
	for r := range c.t.Snapshots("").All {
		if r.Plugin == c.plugin {
			recorded[r.ExternalID] = true
		}
	}
	for _, snapshot := range c.inventory.Snapshots {
		if !recorded[snapshot.ExternalID] && leaked(snapshot) {
			c.find(structs.FindingUnrecordedSnapshot, auditSubject{externalID: snapshot.ExternalID, snapshot: true})
		}
	}
}

// namesIn returns an item's ID and labels from each place on where one of this cluster's names begins.
func (c *comparison) namesIn(item structs.InventoryItem) (found []string) {
	for _, text := range append([]string{item.ExternalID}, item.Labels...) {
		for _, prefix := range c.prefixes {
			for i := range len(text) {
				if strings.HasPrefix(text[i:], prefix) {
					found = append(found, text[i:])
				}
			}
		}
	}
	return found
}

// beginsWithAny reports whether text begins with one of some sorted names, none of which begins another.
func beginsWithAny(text string, names []string) bool {
	i, found := slices.BinarySearch(names, text)
	return found || i > 0 && strings.HasPrefix(text, names[i-1])
}

// findOutdated looks for findings on record that are true no longer.
func (c *comparison) findOutdated() {
	for f := range c.t.FindingsOfPlugin(c.plugin).All {
		snapshot := f.Kind == structs.FindingUnrecordedSnapshot || f.Kind == structs.FindingLostSnapshot
		d := difference{auditSubject{f.ExternalID, f.ExternalNodeID, snapshot}, disproved, f.Kind}
		listed := c.listed[auditSubject{externalID: d.externalID, snapshot: snapshot}]
		if c.standing[d.finding(c.plugin)] || !listed && len(c.inventory.silent) > 0 {
			continue
		}
		switch f.Kind {
		case structs.FindingUnadoptedMount, structs.FindingUnknownMount,
			structs.FindingRefusedAgent, structs.FindingRefusedPlugin, structs.FindingExpiringCertificate:
			continue // an agent's, of which a listing says nothing
		case structs.FindingLostDisk, structs.FindingLostSnapshot:
			if !listed {
				continue
			}
		case structs.FindingStrayAttachment:
			if !c.inventory.ListsAttachments && c.isVolume(f.ExternalID) {
				continue
			}
		case structs.FindingMissingDisk, structs.FindingUnrecordedDisk, structs.FindingUnrecordedSnapshot:
		}
		if f.Kind != structs.FindingMissingDisk && !listed {
			d.change = unlisted
		}
		c.differences = append(c.differences, d)
	}
}
