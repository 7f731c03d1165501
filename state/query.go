package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Paging selects a page of a list. The zero value is the whole list.
type Paging struct {
	// Limit is the most items to return; zero means all.
	Limit int

	// Token is the Next of the page before, from the same query on this
	// snapshot or a later one.
	Token string
}

// Page is part of a list.
type Page[T any] struct {
	Items []T

	// Next is the token of the next page, or empty on the last.
	Next string
}

func page[R, T any](rows db.Pager[R], p Paging, keep func(*R) bool, view func(*R) T) (Page[T], error) {
	if p.Limit < 0 {
		return Page[T]{}, refuse(structs.ReasonInvalid, "the page limit %d is negative", p.Limit)
	}
	found, next, err := rows.Page(p.Token, cmp.Or(p.Limit, -1), keep)
	if err != nil {
		return Page[T]{}, refuse(structs.ReasonInvalid, "%v", err)
	}
	items := make([]T, len(found))
	for i, row := range found {
		items[i] = view(row)
	}
	return Page[T]{Items: items, Next: next}, nil
}

// VolumeQuery selects the volumes that match every field that is set.
type VolumeQuery struct {
	Namespace string
	Plugin    string

	// Name selects the volumes whose IDs contain it.
	Name string

	// Node selects the volumes that have a claim there.
	Node string

	Labels structs.Selector
	Paging
}

// Volumes lists volumes by namespace and ID, or by external ID if only a plugin
// is given.
func (s *Snapshot) Volumes(q VolumeQuery) (Page[structs.VolumeView], error) {
	t := s.tables()
	var rows db.Pager[tables.Volume] = t.Volumes()
	switch {
	case q.Node != "":
		rows = t.VolumesClaimedOn(q.Node, q.Plugin != "" && q.Namespace == "")
	case q.Namespace != "":
		rows = t.VolumesOfNamespace(q.Namespace)
	case q.Plugin != "":
		rows = t.VolumesOfPlugin(q.Plugin)
	}
	if err := q.Labels.Validate(); err != nil {
		return Page[structs.VolumeView]{}, err
	}
	return page(rows, q.Paging, func(v *tables.Volume) bool {
		return (q.Plugin == "" || q.Plugin == v.Spec.Plugin) && (q.Namespace == "" || q.Namespace == v.Spec.Namespace) &&
			strings.Contains(v.Spec.ID, q.Name) && s.labeled(q.Labels, volumeLabels(v.Spec.Key()))
	}, s.viewer().Volume)
}

// ClaimQuery selects the claims that match every field that is set.
type ClaimQuery struct {
	Allocation string
	Node       string
	State      structs.ClaimState

	// Namespace is that of the volume.
	Namespace string

	// Name selects the claims whose allocations or volumes have it in their IDs.
	Name string

	// StuckFor selects the claims that have been on their way up or down for
	// at least this long: those that are waiting, starting or past, leaving
	// ones whose node is down, and those whose mount has a problem.
	StuckFor time.Duration
	Paging
}

// Claims lists claims by allocation, volume and generation, or by volume if
// only a node is given. One that exists throughout is on exactly one page.
func (s *Snapshot) Claims(q ClaimQuery) (Page[structs.ClaimView], error) {
	t, viewer := s.tables(), s.viewer()
	var rows db.Pager[tables.Claim] = t.Claims()
	switch {
	case q.Allocation != "":
		rows = t.ClaimsOfAllocation(q.Allocation)
	case q.Node != "":
		rows = t.SortedClaimsOnNodeID(q.Node)
	}
	stuck := func(c *tables.Claim) bool {
		if c.Problem != nil && c.State() == structs.ClaimMounted {
			return time.Duration(viewer.Now-c.Problem.Since) >= q.StuckFor
		}
		return query.UnderWay(t, c) && time.Duration(viewer.Now-c.Since) >= q.StuckFor
	}
	return page(rows, q.Paging, func(c *tables.Claim) bool {
		named := strings.Contains(c.Key.Allocation, q.Name) || strings.Contains(c.Key.Volume.ID, q.Name)
		return named && (q.Namespace == "" || q.Namespace == c.Key.Volume.Namespace) &&
			(q.Node == "" || q.Node == c.Node.ID) && (q.State == "" || q.State == c.State()) && (q.StuckFor == 0 || stuck(c))
	}, viewer.Claim)
}

// Nodes lists nodes by ID.
func (s *Snapshot) Nodes(p Paging) (Page[structs.NodeView], error) {
	return page(s.tables().Nodes(), p, nil, s.viewer().Node)
}

// Plugins lists plugins and their health, by ID.
func (s *Snapshot) Plugins(p Paging) (Page[structs.PluginView], error) {
	return page(s.tables().Plugins(), p, nil, s.viewer().Plugin)
}

// Attachments lists what is or may be attached through a plugin, by machine.
func (s *Snapshot) Attachments(plugin string, p Paging) (Page[structs.AttachmentView], error) {
	return page(s.tables().SitesOfPlugin(plugin), p, (*tables.Site).Attached, s.viewer().Attachment)
}

// Leftovers lists all leftovers, also those of volumes that are deregistered.
func (s *Snapshot) Leftovers(p Paging) (Page[structs.LeftoverView], error) {
	return page(s.tables().Unfinished(), p, (*tables.Site).HasLeftover, s.viewer().Leftover)
}

// AllocationQuery selects the allocations that match every field that is set. Without
// a node, all allocations are read.
type AllocationQuery struct {
	Node      string
	Namespace string
	Job       string

	// Name selects the allocations whose IDs contain it.
	Name string

	Labels structs.Selector
	Paging
}

// Allocations lists allocations by ID.
func (s *Snapshot) Allocations(q AllocationQuery) (Page[structs.AllocationView], error) {
	rows := s.tables().Allocations()
	if q.Node != "" {
		rows = s.tables().AllocationsOnNode(q.Node)
	}
	if err := q.Labels.Validate(); err != nil {
		return Page[structs.AllocationView]{}, err
	}
	return page(rows, q.Paging, func(a *tables.Allocation) bool {
		return (q.Namespace == "" || q.Namespace == a.Spec.Namespace) && (q.Job == "" || q.Job == a.Spec.Job) &&
			strings.Contains(a.Spec.ID, q.Name) && s.labeled(q.Labels, tables.LabelsKey{Allocation: a.Spec.ID})
	}, s.allocationView)
}

// FindingQuery selects the findings that match every field that is set.
type FindingQuery struct {
	Plugin string
	Kind   structs.FindingKind
	Paging
}

// Findings lists the ways in which storage was found to differ from the records, by
// plugin and external ID.
func (s *Snapshot) Findings(q FindingQuery) (Page[structs.Finding], error) {
	rows := s.tables().Findings()
	if q.Plugin != "" {
		rows = s.tables().FindingsOfPlugin(q.Plugin)
	}
	return page(rows, q.Paging, func(f *tables.Finding) bool { return q.Kind == "" || q.Kind == f.Kind }, s.viewer().Finding)
}

// VolumeSnapshotQuery selects the snapshots that match every field that is set.
type VolumeSnapshotQuery struct {
	Namespace string
	Plugin    string

	// Volume selects those that were taken of a volume with that name.
	Volume structs.VolumeKey

	// Name selects the snapshots whose IDs contain it.
	Name string

	Labels structs.Selector
	Paging
}

// VolumeSnapshots lists the snapshots of volumes, by namespace and ID.
func (s *Snapshot) VolumeSnapshots(q VolumeSnapshotQuery) (Page[structs.SnapshotView], error) {
	rows := s.tables().Snapshots(q.Namespace)
	if q.Volume.ID != "" {
		rows = s.tables().CopiesOf(tables.VolumeResource(q.Volume))
	}
	if err := q.Labels.Validate(); err != nil {
		return Page[structs.SnapshotView]{}, err
	}
	return page(rows, q.Paging, func(r *tables.Resource) bool {
		return r.Key.Snapshot && (q.Namespace == "" || q.Namespace == r.Key.Namespace) && (q.Plugin == "" || q.Plugin == r.Plugin) &&
			strings.Contains(r.Key.ID, q.Name) && s.labeled(q.Labels, tables.LabelsKey{Resource: r.Key})
	}, s.viewer().Snapshot)
}

func (s *Snapshot) labeled(selector structs.Selector, key tables.LabelsKey) bool {
	return selector == "" || selector.Matches(s.tables().Labels(key))
}

// Classes lists the classes by name. They have their mount flags: mind where you send them.
func (s *Snapshot) Classes(p Paging) (Page[structs.Class], error) {
	return page(s.tables().VolumeClasses(), p, nil, copyClass)
}

// MustStop returns, sorted, the allocations that may still be running on a node's machine
// although their volumes are to be unmounted: those that are lost or deleted, and those
// whose volumes were taken from them by a fence, by force or for lack of a record. The host stops them before
// it reports the node ready, and before it serves an unmount there.
func (s *Snapshot) MustStop(node string) []string {
	t := s.tables()
	stop := map[string]bool{}
	consider := func(id string) {
		a := t.Allocation(id)
		if a == nil || a.Spec.Status == structs.AllocationLost || len(a.Revoked) > 0 && !a.Spec.Status.Ended() {
			stop[id] = true
		}
	}
	for a := range t.AllocationsOnNode(node).All {
		consider(a.Spec.ID)
	}
	for c := range t.ClaimsOnNodeID(node).All {
		consider(c.Key.Allocation)
	}
	for f := range t.FindingsOnNode(node).All {
		if f.Mount != nil && (f.Mount.GivenUp || f.Mount.Deferred) && f.Mount.Spec.Allocation != "" && t.Maintenance == nil {
			stop[f.Mount.Spec.Allocation] = true
		}
	}
	sites := t.SitesOnNodeID(node)
	if n := t.Node(node); n != nil {
		sites = append(sites, t.SitesAround(n)...)
	}
	for _, site := range sites {
		for m := range site.LeftoverMounts.All {
			consider(m.Claim.Allocation)
		}
	}
	return slices.Sorted(maps.Keys(stop))
}

// PluginsNeeded returns, sorted, the plugins that a node still needs: for its
// claims, or for leftovers on its machine. A host that drains the node stops
// each of its plugins only once it is no longer in this list.
func (s *Snapshot) PluginsNeeded(node string) []string {
	t := s.tables()
	n := t.Node(node)
	if n == nil {
		return nil
	}
	needed := map[string]bool{}
	for c := range t.ClaimsOnNode(n.Ref).All {
		needed[c.Site.Plugin] = true
	}
	for _, site := range t.SitesAround(n) {
		if !site.NodeClean() {
			needed[site.Volume.Plugin] = true
		}
	}
	return slices.Sorted(maps.Keys(needed))
}
