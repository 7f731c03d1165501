package admin

import (
	"net/http"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
)

func (h *handler) routeAPI() {
	h.mux.HandleFunc("GET /v1/status", func(w http.ResponseWriter, r *http.Request) {
		snap, err := h.engine.Read(r.Context(), volclaim.ReadOptions{})
		if err != nil {
			(&api.Error{Reason: api.ReasonUnavailable, Message: err.Error()}).Write(w)
			return
		}
		api.Write(w, http.StatusOK, api.AsOf{Index: snap.Index(), Time: snap.Time()})
	})
}
