package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func (h *handler) drift(ctx context.Context, snap *state.Snapshot, q params) (api.Drift, error) {
	findings, err := snap.Findings(state.FindingQuery{Plugin: q.plugin, Paging: q.paging})
	if err != nil {
		return api.Drift{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, cutOffAfter)
	defer cancel()
	audits, err := h.engine.Audits(ctx)
	return api.Drift{
		List:   api.List[structs.Finding]{AsOf: report.AsOf(snap), Items: append([]structs.Finding{}, findings.Items...), Next: findings.Next},
		Audits: slices.DeleteFunc(audits, func(a structs.Audit) bool { return q.plugin != "" && a.Plugin != q.plugin }),
	}, err
}

func (h *handler) serveDrift(w http.ResponseWriter, r *http.Request) error {
	snap, q, err := h.readFor(r, "plugin limit page")
	if err != nil {
		return err
	}
	drift, err := h.drift(r.Context(), snap, q)
	if err == nil {
		api.Write(w, http.StatusOK, drift)
	}
	return err
}

func (h *handler) driftPage(p *page) error {
	drift, err := h.drift(p.request.Context(), p.snap, p.params)
	p.show("drift", "Findings", drift)
	return err
}
