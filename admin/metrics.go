package admin

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
)

// serveMetrics writes gauges in Prometheus's text format. They come from the state and
// not from a sink, so they need no set-up by the host, and outlive the loss of a leader.
func (h *handler) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	snap, cutOff, err := h.readLatest(r.Context())
	if err != nil {
		return err
	}
	sum := query.BacklogOf(snap)
	s, err := h.status(r.Context(), snap, cutOff, false)
	if err != nil {
		return err
	}
	concerns := map[api.ConcernKind]int{}
	for _, c := range s.Attention {
		concerns[c.Kind]++
	}
	oneIf := map[bool]float64{true: 1}

	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	gauge(w, "cut_off", "1 if no leader confirmed this server's state, so that the other gauges may be old.", oneIf[cutOff])
	gauge(w, "maintenance", "1 while the cluster is in maintenance.", oneIf[s.Maintenance != nil])
	gauge(w, "stuck_claims", "Claims that are stuck, among the oldest 2,000 that wait.", float64(s.Stuck))
	gauge(w, "stuck_operations", "Requests to create, expand or delete that are stuck.", float64(s.StuckOperations))
	counts(w, "attention", "Things that are wrong although no claim need wait for them.", "kind", concerns)
	counts(w, "nodes", "Nodes, by status.", "status", s.Nodes)
	gauge(w, "oldest_blocked_claim_seconds", "Age of the oldest claim that has a blocker, in any state.", sum.OldestBlocked.Seconds())
	gauge(w, "oldest_past_claim_seconds", "Age of the oldest claim that is over and not yet released.", sum.OldestPast.Seconds())
	gauge(w, "oldest_operation_seconds", "Age of the oldest unfinished request to create, expand or delete.", sum.OldestOperation.Seconds())
	counts(w, "claims", "Claims, by state.", "state", s.Claims)
	counts(w, "blocked_claims", "Claims that have a blocker, by its root obstacle.", "obstacle", sum.Blocked)
	counts(w, "pending_operations", "Provisioning calls that have yet to succeed.", "step", sum.Operations)
	counts(w, "findings", "Ways in which storage differs from the records.", "kind", sum.Findings)
	return nil
}

func describe(w io.Writer, name, help string) {
	fmt.Fprintf(w, "# HELP volclaim_%[1]s %[2]s\n# TYPE volclaim_%[1]s gauge\n", name, help)
}

func gauge(w io.Writer, name, help string, value float64) {
	describe(w, name, help)
	fmt.Fprintf(w, "volclaim_%s %g\n", name, value)
}

// counts writes a gauge with one label, whose values are volclaim's own words.
func counts[Word ~string](w io.Writer, name, help, label string, values map[Word]int) {
	describe(w, name, help)
	for _, word := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(w, "volclaim_%s{%s=%q} %d\n", name, label, word, values[word])
	}
}
