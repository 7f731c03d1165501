package admin

import (
	"fmt"
	"net/http"

	"github.com/volclaim/volclaim"
)

// routeHealth serves the checks of a supervisor or a load balancer. Anyone may
// make them, so they answer with a status and one word.
func (h *handler) routeHealth() {
	check := func(pattern string, options volclaim.ReadOptions) {
		h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if _, err := h.read(r.Context(), cutOffAfter, options); err != nil {
				http.Error(w, "unavailable", http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	check("GET /healthz", volclaim.ReadOptions{Local: true})
	check("GET /readyz", volclaim.ReadOptions{})
}
