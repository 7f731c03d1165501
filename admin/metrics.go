package admin

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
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
	writeUsage(w, snap)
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

// maxUsageSeries is how many volumes have series of their own, however many there are.
const maxUsageSeries = 100

// labelEscapes are all that the text format has.
var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func writeUsage(w io.Writer, snap *state.Snapshot) {
	fullest, nearlyFull := query.Fullest(snap, snap.Time(), maxUsageSeries)
	gauge(w, "nearly_full_volumes", "Volumes that have 90% or more of their bytes or inodes in use.", float64(nearlyFull))
	for _, series := range []struct {
		name, help string
		value      func(structs.Usage) float64
	}{
		{"volume_used_ratio", "Share in use of the bytes or the inodes, whichever is larger", structs.Usage.Fullness},
		{"volume_used_bytes", "Bytes in use", func(u structs.Usage) float64 { return float64(u.UsedBytes) }},
		{"volume_capacity_bytes", "Bytes in all", func(u structs.Usage) float64 { return float64(u.TotalBytes) }},
		{"volume_used_inodes", "Inodes in use", func(u structs.Usage) float64 { return float64(u.UsedInodes) }},
		{"volume_capacity_inodes", "Inodes in all", func(u structs.Usage) float64 { return float64(u.TotalInodes) }},
	} {
		describe(w, series.name, fmt.Sprintf("%s, for the %d fullest volumes.", series.help, maxUsageSeries))
		for _, v := range fullest {
			fmt.Fprintf(w, "volclaim_%s{namespace=\"%s\",volume=\"%s\"} %s\n", series.name,
				labelEscapes.Replace(v.Volume.Namespace), labelEscapes.Replace(v.Volume.ID), strconv.FormatFloat(series.value(v.Usage), 'f', -1, 64))
		}
	}
}
