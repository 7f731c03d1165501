package admin

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// How much one page shows. Each list says what it leaves out, and where to find it.
const (
	shownCauses      = 50
	shownCauseClaims = 200
	shownClaims      = 20
	shownEvents      = 50
)

func (h *handler) routePages() {
	h.mux.HandleFunc("GET /static/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "static/"+r.PathValue("file"))
	})
	h.routePage("{$}", "overview", "all", h.overviewPage)
	h.routePage("cause", "overview", "id volumes", causePage)
	h.routePage("drift", "overview", "plugin page", h.driftPage)
	h.routePage("volumes", "volumes", "namespace plugin node name label page", listPage("volumes", "Volumes", volumes))
	h.routePage("volume", "volumes", "namespace id", h.volumePage)
	h.routePage("claims", "volumes", "allocation node namespace stuck_for state name page", listPage("claims", "Claims", claims))
	h.routePage("allocations", "volumes", "namespace node job name label page", listPage("allocations", "Allocations", allocations))
	h.routePage("snapshots", "volumes", "namespace id volume name label page", listPage("snapshots", "Snapshots", snapshotOrAll))
	h.routePage("classes", "volumes", "namespace label page", listPage("classes", "Classes", classes))
	h.routePage("leftovers", "volumes", "namespace label page", listPage("leftovers", "Leftovers", leftovers))
	h.routePage("nodes", "nodes", "name page all", nodesPage)
	h.routePage("node", "nodes", "id page", nodePage)
	h.routePage("plugins", "plugins", "page", listPage("plugins", "Plugins", plugins))
	h.routePage("plugin", "plugins", "id", pluginPage)
	h.routePage("servers", "servers", "", h.serversPage)
	h.mux.HandleFunc("POST /backup", h.downloadBackup)
	h.routePage("history", "history", "page", listPage("history", "History", forcedActions))
	h.routePage("search", "", "q", listPage("search", "Search", search))
	h.routePage("decide", "", "command as_of", decidePage)
	h.routeForm("decide", "command as_of", h.decide, showForm)
	h.routePage("remove-server", "servers", "id", h.removeServerPage)
	h.routeForm("remove-server", "id", h.removeByForm, h.showRemoval)
	h.routePage("{other}", "", "", func(*page) error { return failure(api.ReasonNotFound, "there is no such page") })
}

func listPage[T any](template, title string, read reader[state.Page[T]]) func(*page) error {
	return func(p *page) error {
		list, err := read(p.snap, p.params)
		p.show(template, title, list)
		return err
	}
}

// firstOf returns up to limit of the items, beginning with those that need a look.
func firstOf[T any](items []T, limit int, needsLook func(T) bool) []T {
	var urgent, others []T
	for _, item := range items {
		if needsLook(item) {
			urgent = append(urgent, item)
		} else {
			others = append(others, item)
		}
	}
	return append(urgent, others...)[:min(limit, len(items))]
}

func snapshotOrAll(snap *state.Snapshot, q params) (state.Page[structs.SnapshotView], error) {
	if q.id == "" {
		return snapshots(snap, q)
	}
	view, err := snapshot(snap, q)
	return state.Page[structs.SnapshotView]{Items: []structs.SnapshotView{view}}, err
}

type volumeDetail struct {
	api.Volume
	Shown      []claimDetail
	MoreClaims int
	Timeline   []moment
	MoreEvents int
	Snapshots  state.Page[structs.SnapshotView]

	// HasSource says that the volume which this is a clone of still exists.
	HasSource bool
}

type claimDetail struct {
	api.Claim
	Steps []step
}

func (h *handler) volumePage(p *page) error {
	v, err := volume(p.snap, p.params)
	if err != nil {
		return err
	}
	events, err := h.engine.History(p.request.Context(), v.VolumeKey)
	if err != nil {
		return err
	}
	detail := volumeDetail{Volume: v, MoreClaims: max(0, len(v.Claims)-shownClaims), Timeline: timeline(v.VolumeKey, events, p.snap.ForcedActions())}
	pluginView, _ := p.snap.Plugin(v.Plugin)
	for _, claim := range firstOf(v.Claims, shownClaims, func(c api.Claim) bool { return c.Verdict != api.Fine }) {
		detail.Shown = append(detail.Shown, claimDetail{claim, stepsOf(claim, pluginView.Plugin, skippedSteps(p.snap, claim, v.Leftovers, events))})
	}
	detail.MoreEvents, detail.HasSource = max(0, len(events)-shownEvents), query.HasSource(p.snap, v.VolumeKey)
	detail.Snapshots, err = p.snap.VolumeSnapshots(state.VolumeSnapshotQuery{Volume: v.VolumeKey, Paging: state.Paging{Limit: shownClaims}})
	detail.Snapshots.Items = slices.DeleteFunc(detail.Snapshots.Items, func(s structs.SnapshotView) bool { return s.SourceGone })
	p.show("volume", v.String(), detail)
	return err
}

type nodeList struct {
	state.Page[structs.NodeView]

	// NotReady is set on the first of several pages, so that nobody has to page for them.
	NotReady     []structs.NodeView
	MoreNotReady int
}

func nodesPage(p *page) error {
	list, err := nodes(p.snap, p.params)
	shown := nodeList{Page: list}
	if list.Next != "" && p.params.paging.Token == "" && p.params.name == "" {
		all, _ := p.snap.Nodes(state.Paging{}) // Only paging can fail.
		shown.NotReady = slices.DeleteFunc(all.Items, func(n structs.NodeView) bool { return n.Status == structs.NodeReady })
		if !p.params.all {
			shown.MoreNotReady = max(0, len(shown.NotReady)-defaultPageSize)
		}
		shown.NotReady = shown.NotReady[:len(shown.NotReady)-shown.MoreNotReady]
	}
	p.show("nodes", "Nodes", shown)
	return err
}

type nodeDetail struct {
	structs.NodeView
	Claims state.Page[api.Claim]

	// These are cut after one more than a page of a list.
	Findings  []structs.Finding
	Leftovers []structs.LeftoverView
}

func nodePage(p *page) error {
	view, err := node(p.snap, p.params)
	list, listErr := claims(p.snap, params{node: p.params.id, paging: p.params.paging})
	findings, leftovers := query.TracesOn(p.snap, p.params.id, defaultPageSize+1)
	if err != nil && p.params.id != "" && len(list.Items)+len(leftovers) > 0 { // A deleted node may still have these.
		view, err = structs.NodeView{ID: p.params.id}, nil
	}
	p.show("node", "Node "+view.ID, nodeDetail{view, list, findings, leftovers})
	return cmp.Or(err, listErr)
}

type pluginDetail struct {
	structs.PluginView

	// Unhealthy has the first of the instances that cannot take calls.
	Unhealthy []structs.NodePlugin

	// Shown has the first of the controllers, beginning with the unhealthy ones.
	Shown []structs.Controller
}

func pluginPage(p *page) error {
	view, err := plugin(p.snap, p.params)
	if err != nil {
		return err
	}
	detail := pluginDetail{PluginView: view, Shown: firstOf(view.Controllers, defaultPageSize, func(c structs.Controller) bool { return !c.Healthy })}
	all, err := p.snap.Nodes(state.Paging{})
	for _, n := range all.Items {
		for _, instance := range n.Plugins {
			if instance.Plugin != view.Plugin.ID || instance.Healthy && n.Status == structs.NodeReady || len(detail.Unhealthy) == defaultPageSize {
				continue
			}
			if n.Status != structs.NodeReady {
				instance.Problem = "The node is " + string(n.Status) + "."
			}
			detail.Unhealthy = append(detail.Unhealthy, instance)
		}
	}
	p.show("plugin", "Plugin "+view.Plugin.ID, detail)
	return err
}

type cluster struct {
	Members []api.Member

	// Problem says why there is no list of members.
	Problem     string
	FormatLevel int
	Policy      structs.Policy
}

func (h *handler) serversPage(p *page) error {
	c := cluster{FormatLevel: p.snap.FormatLevel(), Policy: p.snap.Policy()}
	if p.CutOff {
		c.Problem = "the leader has the list of servers, and does not answer"
	} else {
		members, err := h.members(p.request.Context(), membersTimeout)
		c.Members = members
		if err != nil {
			c.Problem = asFailure(err).Message
		}
	}
	p.show("servers", "Servers", c)
	return nil
}
