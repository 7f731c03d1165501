package admin

import (
	"slices"
	"strconv"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// The readers in this file serve both the API and the page.

// judged returns a page with each item as judge makes it.
func judged[V, T any](snap *state.Snapshot, views state.Page[V], judge func(*state.Snapshot, V) T) state.Page[T] {
	page := state.Page[T]{Next: views.Next}
	for _, view := range views.Items {
		page.Items = append(page.Items, judge(snap, view))
	}
	return page
}

func volumes(snap *state.Snapshot, q params) (state.Page[api.Volume], error) {
	views, err := snap.Volumes(state.VolumeQuery{Namespace: q.namespace, Plugin: q.plugin, Node: q.node, Name: q.name, Labels: q.labels, Paging: q.paging})
	return judged(snap, views, report.Volume), err
}

func volume(snap *state.Snapshot, q params) (api.Volume, error) {
	view, found := snap.Volume(q.volume())
	if !found && q.id != "" {
		// People leave out the namespace, or paste the disk's external ID.
		matches := query.Search(snap, q.id, query.KindVolume, 1)
		if len(matches) > 0 && strings.EqualFold(matches[0].Value, q.id) {
			meant := structs.VolumeKey{Namespace: matches[0].Namespace, ID: matches[0].ID}
			return api.Volume{}, failure(api.ReasonNotFound, "there is no volume %.200q; did you mean %q?", q.volume(), meant)
		}
	}
	return report.Volume(snap, view), mustExist(found, q, "volume", q.volume().String())
}

func claims(snap *state.Snapshot, q params) (state.Page[api.Claim], error) {
	views, err := snap.Claims(state.ClaimQuery{
		Allocation: q.allocation, Node: q.node, Namespace: q.namespace, State: q.state, Name: q.name, StuckFor: q.stuckFor, Paging: q.paging,
	})
	return judged(snap, views, report.Claim), err
}

func allocations(snap *state.Snapshot, q params) (state.Page[structs.AllocationView], error) {
	return snap.Allocations(state.AllocationQuery{Node: q.node, Namespace: q.namespace, Job: q.job, Name: q.name, Labels: q.labels, Paging: q.paging})
}

func nodes(snap *state.Snapshot, q params) (page state.Page[structs.NodeView], _ error) {
	// The store has no filter for nodes, so this reads on until the page is full.
	for paging := q.paging; paging.Limit > 0; paging = (state.Paging{Limit: q.paging.Limit - len(page.Items), Token: page.Next}) {
		read, err := snap.Nodes(paging)
		page.Items = append(page.Items, slices.DeleteFunc(read.Items, func(n structs.NodeView) bool { return !strings.Contains(n.ID, q.name) })...)
		if page.Next = read.Next; page.Next == "" {
			return page, err
		}
	}
	return page, nil
}

func node(snap *state.Snapshot, q params) (structs.NodeView, error) {
	view, found := snap.Node(q.id)
	return view, mustExist(found, q, "node", q.id)
}

func plugins(snap *state.Snapshot, q params) (state.Page[structs.PluginView], error) {
	views, err := snap.Plugins(q.paging)
	return judged(snap, views, report.Plugin), err
}

func plugin(snap *state.Snapshot, q params) (structs.PluginView, error) {
	view, found := snap.Plugin(q.id)
	return report.Plugin(snap, view), mustExist(found, q, "plugin", q.id)
}

func leftovers(snap *state.Snapshot, q params) (state.Page[structs.LeftoverView], error) {
	return snap.Leftovers(q.paging)
}

func snapshots(snap *state.Snapshot, q params) (state.Page[structs.SnapshotView], error) {
	return snap.VolumeSnapshots(state.VolumeSnapshotQuery{
		Namespace: q.namespace, Plugin: q.plugin, Volume: q.source, Name: q.name, Labels: q.labels, Paging: q.paging,
	})
}

func snapshot(snap *state.Snapshot, q params) (structs.SnapshotView, error) {
	view, found := snap.VolumeSnapshot(structs.SnapshotKey(q.volume()))
	return view, mustExist(found, q, "snapshot", q.volume().String())
}

func classes(snap *state.Snapshot, q params) (state.Page[api.Class], error) {
	all, err := snap.Classes(q.paging)
	return judged(snap, all, func(_ *state.Snapshot, c structs.Class) api.Class {
		return api.Class{Name: c.Name, Plugin: c.Plugin, Bytes: c.Bytes, Capabilities: c.Capabilities, Topologies: c.Topologies, FSType: c.FSType}
	}), err
}

// forcedActions lists the newest first. Its token is an index, and a page holds
// all actions of an index or none, so new ones do not shift the later pages.
func forcedActions(snap *state.Snapshot, q params) (page state.Page[structs.ForcedAction], err error) {
	newest := snap.Index()
	if q.paging.Token != "" {
		newest, err = strconv.ParseUint(q.paging.Token, 10, 64)
		if err != nil {
			return page, failure(structs.ReasonInvalid, "the page token does not come from this query")
		}
	}
	for _, a := range slices.Backward(snap.ForcedActions()) {
		if a.Index > newest || q.node != "" && q.node != a.Node || q.id != "" && q.volume() != a.Volume && q.volume() != a.Other ||
			q.namespace != "" && q.namespace != a.Volume.Namespace && q.namespace != a.Other.Namespace {
			continue
		}
		if n := len(page.Items); n >= q.paging.Limit && page.Items[n-1].Index != a.Index {
			page.Next = strconv.FormatUint(a.Index, 10)
			break
		}
		page.Items = append(page.Items, a)
	}
	return page, nil
}

// search has one page. For more, ask with a greater limit or a longer text.
func search(snap *state.Snapshot, q params) (state.Page[query.Match], error) {
	if q.paging.Token != "" {
		return state.Page[query.Match]{}, failure(structs.ReasonInvalid, "a search has only one page")
	}
	if q.kind != "" && !slices.Contains(query.Kinds(), query.Kind(q.kind)) {
		return state.Page[query.Match]{}, failure(structs.ReasonInvalid, "%.64q is not one of the kinds %q", q.kind, query.Kinds())
	}
	return state.Page[query.Match]{Items: query.Search(snap, q.text, query.Kind(q.kind), q.paging.Limit)}, nil
}

func mustExist(found bool, q params, kind, name string) error {
	switch {
	case q.id == "":
		return failure(structs.ReasonInvalid, `the parameter "id" must name a %s`, kind)
	case !found:
		return failure(api.ReasonNotFound, "there is no %s %.200q", kind, name)
	}
	return nil
}
