package admin

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/state"
)

// statusSample is how many claims of each cause, findings and operations a status shows.
const statusSample = 10

// status sums up a state, and what only this server knows. If no leader has
// confirmed the state, its verdict is that nobody can tell.
func (h *handler) status(ctx context.Context, snap *state.Snapshot, cutOff, all bool) (api.Status, error) {
	limit := statusSample
	if all {
		limit = maxPageSize
	}
	concerns := h.certificateConcerns()
	if !cutOff {
		concerns = append(concerns, h.serverConcerns(ctx)...)
	}
	s, err := report.Status(snap, limit, concerns...)
	if cutOff {
		s.Verdict = api.Unknown
	}
	return s, err
}

func (h *handler) serveStatus(w http.ResponseWriter, r *http.Request) error {
	snap, q, err := h.readFor(r, "all")
	cutOff := false
	if err == nil && q.local { // It still has to say whether the verdict can be trusted.
		snap, cutOff, err = h.readLatest(r.Context())
	}
	if err != nil {
		return err
	}
	s, err := h.status(r.Context(), snap, cutOff, q.all)
	if err == nil {
		api.Write(w, http.StatusOK, s)
	}
	return err
}

func (h *handler) certificateConcerns() (all []api.Concern) {
	var seen []*x509.Certificate // Several configurations may have one certificate.
	for _, config := range h.cfg.WatchTLS {
		for _, cert := range role.DueForRenewal(config, time.Now()) {
			if !slices.ContainsFunc(seen, cert.Equal) {
				seen, all = append(seen, cert), append(all, certificateConcern(cert))
			}
		}
	}
	return all
}

func certificateConcern(cert *x509.Certificate) api.Concern {
	c := api.Concern{
		Kind: api.ConcernExpiringCertificate, Title: "A certificate of this server has to be renewed",
		Message: fmt.Sprintf("It is valid until %s. After that, no new connection succeeds.", cert.NotAfter.UTC().Format(time.RFC3339)),
		Remedy:  `Renew it, as with "volclaim cert renew", and replace its file. The server picks it up by itself.`,
	}
	if cert.IsCA {
		c.Title = "The certificate authority has to be renewed"
		c.Remedy = `Renew it, as with "volclaim cert renew certs/ca.pem", and replace its file on every server and node. They pick it up by themselves.`
	}
	return c
}

// serverConcerns finds none for a guest, whose servers are the host's concern.
func (h *handler) serverConcerns(ctx context.Context) (all []api.Concern) {
	members, _ := h.members(ctx, membersTimeout)
	for _, m := range members {
		if m.Voter && !m.Live {
			all = append(all, api.Concern{
				Kind: api.ConcernServerDown, Title: fmt.Sprintf("Server %q is not healthy", m.ID), Details: []string{m.Problem},
				Message: "The cluster goes on, and can stand the loss of one server fewer.",
				Remedy:  `Bring it back. If it is lost for good, remove it with "volclaim cluster remove", and join a new one.`,
			})
		}
	}
	return all
}
