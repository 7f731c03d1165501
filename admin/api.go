package admin

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/state"
)

const (
	// leaderTimeout is how long a request waits for a leader. It covers an election.
	leaderTimeout = 10 * time.Second

	// cutOffAfter is how long a page or a scrape does, before it goes by this server's own state.
	cutOffAfter = 2 * time.Second

	// membersTimeout is how long a page waits for the list of servers, which waits 2 seconds for a silent one.
	membersTimeout = 4 * time.Second
)

func (h *handler) routeAPI() {
	h.route("GET /v1/status", h.serveStatus)
	routeList(h, "volumes", "namespace plugin node name label", volumes)
	routeItem(h, "volume", "namespace id", volume)
	routeList(h, "claims", "allocation node namespace stuck_for state name", claims)
	routeList(h, "allocations", "node namespace job name label", allocations)
	routeList(h, "nodes", "name", nodes)
	routeItem(h, "node", "id", node)
	routeList(h, "plugins", "", plugins)
	routeItem(h, "plugin", "id", plugin)
	routeList(h, "leftovers", "", leftovers)
	routeList(h, "snapshots", "namespace plugin volume name label", snapshots)
	routeList(h, "classes", "", classes)
	routeItem(h, "snapshot", "namespace id", snapshot)
	h.route("GET /v1/drift", h.serveDrift)
	routeList(h, "forced-actions", "namespace id node", forcedActions)
	routeList(h, "search", "q kind", search)

	h.route("GET /v1/members", h.serveMembers)
	h.routeChange("POST /v1/members/remove", h.serveMemberChange(h.removeServer))
	h.routeChange("POST /v1/members/transfer", h.serveMemberChange(h.transferLeadership))
	h.route("GET /v1/events", h.serveEvents)
	h.routeChange("GET /v1/backup", h.serveBackup)
	h.routeChange("POST /v1/restore", h.serveRestore)
	h.routeChange("POST /v1/preview", h.servePreview)
	h.routeChange("POST /v1/commands", h.serveCommands)
	h.route("GET /metrics", h.serveMetrics)
	for _, pattern := range []string{"GET /v1/", "POST /v1/"} {
		h.route(pattern, func(_ http.ResponseWriter, r *http.Request) error {
			return failure(api.ReasonNotFound, "the API has no %s %.64q", r.Method, r.URL.Path)
		})
	}
}

// route serves a pattern to whoever may read, with a function that writes nothing if it returns an error.
func (h *handler) route(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
	h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		err := h.accessOf(r).noRead
		if err == nil {
			err = serve(w, r)
		}
		fail(w, err)
	})
}

// routeChange is like route, for operators only.
func (h *handler) routeChange(pattern string, serve func(w http.ResponseWriter, r *http.Request, operator string) error) {
	h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		who := h.accessToChange(r)
		err := who.noChange
		if err == nil {
			err = serve(w, r, who.operator)
		}
		fail(w, err)
	})
}

var errNoState = failure(api.ReasonUnavailable, "this server cannot tell: it has reached no leader since it started, and has no state to show")

// reader answers a query from a snapshot.
type reader[T any] func(*state.Snapshot, params) (T, error)

// readFor returns the state that a read asks for. That may block, and may be local.
func (h *handler) readFor(r *http.Request, parameters string) (*state.Snapshot, params, error) {
	q, err := parseParams(r, strings.Fields(parameters+" after wait local")...)
	if err != nil {
		return nil, q, err
	}
	if q.after != nil {
		// When the wait is over, the answer is the state as it is. Any other
		// failure will be that of the read below too.
		ctx, cancel := context.WithTimeout(r.Context(), q.wait)
		_, _ = h.engine.Read(ctx, volclaim.ReadOptions{Local: true, MinIndex: *q.after + 1})
		cancel()
	}
	snap, err := h.read(r.Context(), leaderTimeout, volclaim.ReadOptions{Local: q.local})
	if err == nil && q.local && snap.Index() == 0 { // Its lists would pass for those of an empty cluster.
		if snap, err = h.read(r.Context(), cutOffAfter, volclaim.ReadOptions{}); err != nil {
			err = errNoState
		}
	}
	return snap, q, err
}

func routeRead[T any](h *handler, name, parameters string, read reader[T]) {
	h.route("GET /v1/"+name, func(w http.ResponseWriter, r *http.Request) error {
		snap, q, err := h.readFor(r, parameters)
		if err != nil {
			return err
		}
		answer, err := read(snap, q)
		if err == nil {
			api.Write(w, http.StatusOK, answer)
		}
		return err
	})
}

func routeItem[T any](h *handler, name, parameters string, read reader[T]) {
	routeRead(h, name, parameters, func(snap *state.Snapshot, q params) (api.Item[T], error) {
		item, err := read(snap, q)
		return api.Item[T]{AsOf: report.AsOf(snap), Item: item}, err
	})
}

func routeList[T any](h *handler, name, parameters string, read reader[state.Page[T]]) {
	routeRead(h, name, parameters+" limit page", func(snap *state.Snapshot, q params) (api.List[T], error) {
		page, err := read(snap, q)
		return api.List[T]{AsOf: report.AsOf(snap), Items: append([]T{}, page.Items...), Next: page.Next}, err
	})
}

func (h *handler) read(ctx context.Context, timeout time.Duration, options volclaim.ReadOptions) (*state.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return h.engine.Read(ctx, options)
}

// readLatest returns the cluster's state or, if this server is cut off, what it last knew.
func (h *handler) readLatest(ctx context.Context) (snap *state.Snapshot, cutOff bool, err error) {
	snap, err = h.read(ctx, cutOffAfter, volclaim.ReadOptions{})
	if err == nil {
		return snap, false, nil
	}
	snap, err = h.engine.Read(ctx, volclaim.ReadOptions{Local: true})
	return snap, true, err
}
