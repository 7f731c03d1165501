package admin

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/structs"
)

func (h *handler) serveMembers(w http.ResponseWriter, r *http.Request) error {
	if _, err := parseParams(r); err != nil {
		return err
	}
	members, err := h.members(r.Context(), leaderTimeout)
	if err != nil {
		return err
	}
	snap, err := h.engine.Read(r.Context(), volclaim.ReadOptions{Local: true})
	if err != nil {
		return err
	}
	api.Write(w, http.StatusOK, api.List[api.Member]{AsOf: report.AsOf(snap), Items: members})
	return nil
}

func (h *handler) members(ctx context.Context, timeout time.Duration) ([]api.Member, error) {
	if h.cfg.Server == nil {
		return nil, failure(api.ReasonNoServer, "volclaim runs on its host's raft here, so the host has the list of servers")
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found, err := h.cfg.Server.Members(ctx)
	members := make([]api.Member, len(found))
	for i, m := range found {
		members[i] = api.Member{
			ID: m.ID, Address: m.Address, Voter: m.Voter, Leader: m.Leader, Self: m.ID == h.cfg.Server.Self().ID,
			Live: m.Live, Problem: m.Problem, FormatLevel: m.FormatLevel, LastContact: m.LastContact, Lag: m.Lag,
		}
	}
	return members, err
}

// memberChange changes the membership on an operator's word. The decision has no index.
type memberChange func(ctx context.Context, id string, d structs.Decision) error

func (h *handler) serveMemberChange(change memberChange) func(http.ResponseWriter, *http.Request, string) error {
	return func(w http.ResponseWriter, r *http.Request, operator string) error {
		q, err := parseParams(r, "id", "why")
		if err != nil {
			return err
		}
		if err := change(r.Context(), q.id, structs.Decision{By: operator, Why: strings.TrimSpace(q.why)}); err != nil {
			return err
		}
		snap, err := h.engine.Read(r.Context(), volclaim.ReadOptions{Local: true})
		if err != nil {
			return err
		}
		api.Write(w, http.StatusOK, report.AsOf(snap))
		return nil
	}
}

func (h *handler) removeServer(ctx context.Context, id string, d structs.Decision) error {
	if d.Why == "" {
		return failure(structs.ReasonInvalid, "say why, for the record")
	}
	return h.changeMembers(ctx, id, d, action.RemoveServer, (*volclaim.Server).Remove)
}

func (h *handler) transferLeadership(ctx context.Context, id string, d structs.Decision) error {
	return h.changeMembers(ctx, id, d, action.TransferLeadership, (*volclaim.Server).TransferLeadership)
}

// changeMembers refuses what the preview would, and otherwise makes the change and logs it.
func (h *handler) changeMembers(ctx context.Context, id string, d structs.Decision,
	preview func([]api.Member, string) (action.Action, error), change func(*volclaim.Server, context.Context, string) error,
) error {
	if len(d.Why) > structs.MaxTextBytes {
		return failure(structs.ReasonInvalid, "the reason is longer than %d bytes", structs.MaxTextBytes)
	}
	members, err := h.members(ctx, leaderTimeout)
	if err != nil {
		return err
	}
	a, err := preview(members, id)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*leaderTimeout)
	defer cancel()
	err = change(h.cfg.Server, ctx, id)
	h.cfg.Logger.Info("an operator changed the servers", "operator", d.By, "why", d.Why, "change", a.Title, "outcome", outcomeOf(err))
	return err
}

func (h *handler) removeServerPage(p *page) error { return h.showRemoval(p, "", nil) }

func (h *handler) showRemoval(p *page, why string, failed *api.Error) error {
	if p.who.noChange != nil {
		return p.who.noChange
	}
	members, err := h.members(p.request.Context(), membersTimeout)
	if err != nil {
		return err
	}
	a, err := action.RemoveServer(members, p.params.id)
	f := form{Action: a, Operator: p.who.operator, Shell: a.Shell(0, "--address="+p.Address()), Back: "servers", Why: why, Failure: failed}
	if err != nil {
		f.Refusal = asFailure(err)
	}
	p.show("decide", a.Title, f)
	return nil
}

func (h *handler) removeByForm(r *http.Request, who access, q params) (next string, _ error) {
	why, err := reasonOf(r, true)
	if err != nil {
		return "", err
	}
	return "servers", h.removeServer(r.Context(), q.id, structs.Decision{By: who.operator, Why: why})
}

// RemovalOffers returns the removal of a server.
func (p *page) RemovalOffers(members []api.Member, id string) []offer {
	a, err := action.RemoveServer(members, id)
	if err != nil {
		return nil
	}
	return []offer{{Action: a, URL: "remove-server?id=" + url.QueryEscape(id), Shell: a.Shell(0, "--address="+p.Address())}}
}
