package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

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

func page[R, T any](rows tables.Range[R], p Paging, keep func(*R) bool, view func(*R) T) (Page[T], error) {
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

	// Node selects the volumes that have a claim there.
	Node string
	Paging
}

// Volumes lists volumes by namespace and ID, or by external ID if only a plugin
// is given.
func (s *Snapshot) Volumes(q VolumeQuery) (Page[structs.VolumeView], error) {
	t := s.tables()
	rows := t.Volumes()
	switch {
	case q.Namespace != "":
		rows = t.VolumesOfNamespace(q.Namespace)
	case q.Plugin != "":
		rows = t.VolumesOfPlugin(q.Plugin)
	}
	claimed := map[structs.VolumeKey]bool{}
	for c := range t.ClaimsOnNodeID(q.Node).All {
		claimed[c.Key.Volume] = true
	}
	return page(rows, q.Paging, func(v *tables.Volume) bool {
		return (q.Plugin == "" || q.Plugin == v.Spec.Plugin) && (q.Node == "" || claimed[v.Spec.Key()])
	}, s.viewer().Volume)
}

// ClaimQuery selects the claims that match every field that is set.
type ClaimQuery struct {
	Allocation string
	Node       string

	// StuckFor selects the claims that have been on their way up or down for
	// at least this long: those that are waiting, starting or past, and leaving
	// ones whose node is down.
	StuckFor time.Duration
	Paging
}

// Claims lists claims by allocation, volume and generation, or by volume if
// only a node is given.
func (s *Snapshot) Claims(q ClaimQuery) (Page[structs.ClaimView], error) {
	t, viewer := s.tables(), s.viewer()
	rows := t.Claims()
	switch {
	case q.Allocation != "":
		rows = t.ClaimsOfAllocation(q.Allocation)
	case q.Node != "":
		rows = t.ClaimsOnNodeID(q.Node)
	}
	stuck := func(c *tables.Claim) bool {
		underway := c.State() != structs.ClaimMounted || c.Standing == tables.Leaving && !t.Record(c.Node).Ready()
		return underway && time.Duration(viewer.Now-c.Since) >= q.StuckFor
	}
	return page(rows, q.Paging, func(c *tables.Claim) bool {
		return (q.Node == "" || q.Node == c.Node.ID) && (q.StuckFor == 0 || stuck(c))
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
