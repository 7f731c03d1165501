package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	previewedClaims = 200
	loggedCommands  = 20
)

// order is what an operator who is authorized has asked for.
type order struct {
	commands []structs.Command

	// The name is always the authorizer's. Why and AsOf are for the commands that lack them.
	structs.Decision
}

// decided returns the commands with their decisions filled in.
func (o order) decided(snap *state.Snapshot) ([]structs.Command, error) {
	if len(o.Why) > structs.MaxTextBytes {
		return nil, failure(structs.ReasonInvalid, "the reason is longer than %d bytes", structs.MaxTextBytes)
	}
	var commands []structs.Command
	for _, c := range o.commands {
		commands = append(commands, o.onRecord(snap, c)...)
	}
	return command.MapDecisions(commands, func(d structs.Decision) structs.Decision {
		return structs.Decision{By: o.By, Why: cmp.Or(d.Why, o.Why), AsOf: cmp.Or(d.AsOf, o.AsOf, snap.Index())}
	}), nil
}

// onRecord gives a decision to a command for which that is optional, since an operator's
// word is always kept, and always refused if it is stale.
func (o order) onRecord(snap *state.Snapshot, c structs.Command) []structs.Command {
	canDecide := snap.FormatLevel() >= int(format.Level3)
	routine := &structs.Decision{Why: cmp.Or(o.Why, "no reason was given")}
	switch c := c.(type) {
	case structs.Deregister:
		if canDecide && c.Force == nil {
			c.Decision = cmp.Or(c.Decision, routine)
		}
		return []structs.Command{c}
	case structs.DeleteNode:
		n, registered := snap.Node(c.ID)
		switch {
		case canDecide && c.Terminated:
			c.Decision = cmp.Or(c.Decision, &structs.Decision{})
		case canDecide:
			c.Decision = cmp.Or(c.Decision, routine)
		case c.Terminated && registered && cmp.Or(c.Incarnation, n.Incarnation) == n.Incarnation:
			// At level 2 it cannot have a decision, but the fence that it implies can.
			return []structs.Command{structs.FenceNode{ID: c.ID}, c}
		}
		return []structs.Command{c}
	}
	return []structs.Command{c}
}

func (o order) preview(snap *state.Snapshot) (api.Preview, error) {
	o.Why = "a preview" // The operator is asked for a reason only after seeing it.
	commands, err := o.decided(snap)
	if err != nil {
		return api.Preview{}, err
	}
	return report.Preview(snap, commands, previewedClaims)
}

func (h *handler) apply(ctx context.Context, o order) (structs.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*leaderTimeout)
	defer cancel()
	snap, err := h.read(ctx, leaderTimeout, volclaim.ReadOptions{})
	if err != nil {
		return structs.Result{}, err
	}
	commands, err := o.decided(snap)
	if err != nil {
		return structs.Result{}, err
	}
	result, err := h.engine.Apply(ctx, commands...)
	h.logOrder(o, commands, err)
	return result, err
}

// logOrder writes one line for a request, of a bounded length.
func (h *handler) logOrder(o order, commands []structs.Command, err error) {
	var first []string
	for _, command := range commands[:min(len(commands), loggedCommands)] {
		first = append(first, fmt.Sprintf("%.300s", command))
	}
	h.cfg.Logger.Info("an operator sent commands", "operator", o.By, "why", o.Why,
		"count", len(commands), "commands", strings.Join(first, "; "), "outcome", outcomeOf(err))
}

func (h *handler) readOrder(w http.ResponseWriter, r *http.Request, operator string) (order, error) {
	if _, err := parseParams(r); err != nil {
		return order{}, err
	}
	request, err := h.readRequest(w, r)
	if err != nil {
		return order{}, err
	}
	if len(request.Commands) == 0 {
		return order{}, failure(structs.ReasonInvalid, `the request has no "commands"`)
	}
	o := order{Decision: structs.Decision{By: operator, Why: request.Why, AsOf: request.AsOf}}
	for _, c := range request.Commands {
		o.commands = append(o.commands, c.Command)
	}
	return o, nil
}

func (h *handler) servePreview(w http.ResponseWriter, r *http.Request, operator string) error {
	o, err := h.readOrder(w, r, operator)
	if err != nil {
		return err
	}
	snap, err := h.read(r.Context(), leaderTimeout, volclaim.ReadOptions{})
	if err != nil {
		return err
	}
	preview, err := o.preview(snap)
	if err != nil {
		return err
	}
	api.Write(w, http.StatusOK, preview)
	return nil
}

func (h *handler) serveCommands(w http.ResponseWriter, r *http.Request, operator string) error {
	o, err := h.readOrder(w, r, operator)
	if err != nil {
		return err
	}
	result, err := h.apply(r.Context(), o)
	if err != nil {
		return err
	}
	api.Write(w, http.StatusOK, result)
	return nil
}
