package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/structs"
)

// offer is a command that the page offers. Its link leads to the form that sends it.
type offer struct {
	action.Action
	URL, Shell string
}

// offers returns the commands with their links, which carry the index that the page shows.
func (p *page) offers(commands ...structs.Command) (all []offer) {
	for _, command := range commands {
		a, known := action.Of(command)
		encoded, err := json.Marshal(structs.CommandJSON{Command: command})
		if known && err == nil {
			all = append(all, offer{Action: a, URL: decideURL(string(encoded), p.Index), Shell: a.Shell(p.Index, "--address="+p.Address())})
		}
	}
	return all
}

func decideURL(command string, asOf uint64) string {
	return "decide?" + url.Values{"command": {command}, "as_of": {fmt.Sprint(asOf)}}.Encode()
}

// Remedies returns the offers of a blocker's or a finding's remedies.
func (p *page) Remedies(remedies []structs.Remedy) (all []offer) {
	for _, remedy := range remedies {
		if command, err := remedy.Command(structs.Decision{}); err == nil {
			all = append(all, p.offers(command)...)
		}
	}
	// Buttons that would look alike have to name what they are about.
	labels := map[string]int{}
	for _, o := range all {
		labels[o.Label]++
	}
	for i, o := range all {
		if labels[o.Label] > 1 {
			all[i].Label = o.Title
		}
	}
	return all
}

// VolumeOffers returns what an operator can do to a volume as a whole.
func (p *page) VolumeOffers(v api.Volume) []offer {
	var commands []structs.Command
	if v.Status == structs.VolumeActive {
		commands = append(commands, structs.Pause(v.VolumeKey))
	}
	if v.Status == structs.VolumePaused {
		commands = append(commands, structs.Resume(v.VolumeKey))
	}
	if len(v.Claims) == 0 && v.Status != structs.VolumeDeleting {
		if v.Provisioning != nil && v.Provisioning.Name != "" {
			commands = append(commands, structs.DeleteVolume{Volume: v.VolumeKey})
		} else {
			commands = append(commands, structs.Deregister{Volume: v.VolumeKey})
		}
	}
	return p.offers(commands...)
}

// ClaimOffers returns what an operator can do to a claim that is mounted.
func (p *page) ClaimOffers(c api.Claim) []offer {
	if c.State != structs.ClaimMounted || c.Leaving || c.Concern != nil {
		return nil
	}
	return p.offers(structs.Repair{Volume: c.Volume, Node: c.Node})
}

// NodeOffers returns what an operator can do to a node.
func (p *page) NodeOffers(n structs.NodeView) []offer {
	var commands []structs.Command
	for _, machine := range n.ReplacedMachines {
		commands = append(commands, structs.FenceMachine{Node: n.ID, ExternalNodeID: machine})
	}
	if n.Status == structs.NodeDown {
		commands = append(commands, structs.FenceNode{ID: n.ID})
	}
	if n.Status == structs.NodeReady {
		commands = append(commands, structs.DrainNode{ID: n.ID, Draining: !n.Draining})
	} else {
		commands = append(commands, structs.DeleteNode{ID: n.ID, Incarnation: n.Incarnation, Terminated: true})
	}
	return p.offers(commands...)
}

// SnapshotOffers returns what an operator can do to a snapshot.
func (p *page) SnapshotOffers(s structs.SnapshotView) []offer {
	if s.Status == structs.SnapshotDeleting {
		return nil
	}
	commands := []structs.Command{structs.DeleteSnapshot{Snapshot: s.Snapshot}}
	if s.Status == structs.SnapshotReady && s.FromVolume.ID != "" && !s.SourceGone && p.snap.FormatLevel() >= int(format.Level3) {
		commands = append(commands, structs.RollBackVolume{Volume: s.FromVolume, Snapshot: s.Snapshot})
	}
	return p.offers(commands...)
}

// MaintenanceOffers returns the start of maintenance, or its end if nothing keeps it open.
func (p *page) MaintenanceOffers() []offer {
	switch m := p.Maintenance; {
	case m == nil:
		return p.offers(structs.StartMaintenance{})
	case len(m.AwaitedNodes)+len(m.OpenMounts) > 0:
		return nil
	default:
		return p.offers(structs.EndMaintenance{NoOtherNodes: m.MayBeOtherNodes})
	}
}

// form asks for a decision.
type form struct {
	action.Action
	Operator, Shell string

	// InHistory says that the command carries a decision, which the cluster keeps.
	// Any other is only in the log of the server that took it.
	InHistory bool

	// LookedAt is the index that the decision rests on. It never moves by itself:
	// LookAgain is the same form at the present index.
	LookedAt        uint64
	LookAgain, Back string

	// Node is how the node that it is about is now, or nil.
	Node *structs.NodeView

	// Either the command would be refused, or it has a preview.
	Preview api.Preview
	Refusal *api.Error

	// Why is what was typed into a form that was sent, and Failure why that failed.
	Why     string
	Failure *api.Error
}

// orderOf returns what a link to the form asks for.
func orderOf(who access, q params) (order, action.Action, error) {
	if who.noChange != nil {
		return order{}, action.Action{}, who.noChange
	}
	var linked structs.CommandJSON
	if err := json.Unmarshal([]byte(q.command), &linked); err != nil {
		return order{}, action.Action{}, failure(structs.ReasonInvalid, "the link does not hold a command: %.300s", err)
	}
	a, offered := action.Of(linked.Command)
	if !offered {
		return order{}, a, failure(structs.ReasonInvalid, "the page does not offer that command")
	}
	// Whoever made the link must not supply the reason, or a later index.
	commands := command.MapDecisions([]structs.Command{linked.Command}, func(structs.Decision) structs.Decision { return structs.Decision{} })
	return order{commands, structs.Decision{By: who.operator, AsOf: q.asOf}}, a, nil
}

func decidePage(p *page) error { return showForm(p, "", nil) }

func showForm(p *page, why string, failed *api.Error) error {
	o, a, err := orderOf(p.who, p.params)
	if err != nil {
		return err
	}
	o.AsOf = cmp.Or(o.AsOf, p.Index)
	f := form{
		Action: a, Operator: o.By, Shell: a.Shell(o.AsOf, "--address="+p.Address()), Why: why, Failure: failed,
		LookedAt: o.AsOf, LookAgain: decideURL(p.params.command, p.Index), Back: "./",
	}
	_, f.InHistory = command.DecisionOf(o.onRecord(p.snap, o.commands[0])[0])
	if a.Volume.ID != "" {
		f.Back = volumeURL(a.Volume)
	}
	if n, ok := p.snap.Node(a.Node); ok {
		f.Node = &n
	}
	f.Preview, err = o.preview(p.snap)
	if err != nil {
		f.Refusal = asFailure(err)
	}
	p.Source = decideURL(p.params.command, o.AsOf)
	p.show("decide", a.Title, f)
	return nil
}

// routeForm takes a form that was sent. apply returns the address to go on to. If it fails,
// or the operator only wants to look again, show presents the form with the reason as it was typed.
func (h *handler) routeForm(name, parameters string,
	apply func(*http.Request, access, params) (next string, _ error), show func(p *page, why string, failed *api.Error) error,
) {
	h.mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		unread := readForm(w, r)
		again, accessOf := r.PostForm.Has("again"), h.accessToChange
		if again {
			accessOf = h.accessOf
		}
		who := accessOf(r)
		q, err := parseParams(r, strings.Fields(parameters)...)
		err = cmp.Or(unread, who.noChange, err)
		if err == nil && !again {
			var next string
			if next, err = apply(r, who, q); err == nil {
				redirect(w, http.StatusSeeOther, next)
				return
			}
		}
		h.servePage(w, r, who, q, func(p *page) error {
			var failed *api.Error
			if err != nil {
				failed = asFailure(err)
				p.status = failed.Status()
			}
			return show(p, r.PostForm.Get("why"), failed)
		})
	})
}

// reasonOf returns the reason in a form, and checks that a dangerous one is complete.
func reasonOf(r *http.Request, dangerous bool) (string, error) {
	why := strings.TrimSpace(r.PostForm.Get("why"))
	switch {
	case dangerous && r.PostForm.Get("vouch") == "":
		return "", failure(structs.ReasonInvalid, "tick the box, to say that you have made sure")
	case dangerous && why == "":
		return "", failure(structs.ReasonInvalid, "say why, for the record")
	}
	return why, nil
}

func (h *handler) decide(r *http.Request, who access, q params) (next string, _ error) {
	o, a, err := orderOf(who, q)
	if err != nil {
		return "", err
	}
	if o.AsOf == 0 {
		return "", failure(structs.ReasonInvalid, "the form does not say which state you looked at")
	}
	if o.Why, err = reasonOf(r, a.Vouch != ""); err != nil {
		return "", err
	}
	result, err := h.apply(r.Context(), o)
	if err != nil {
		return "", err
	}

	// The volume's page shows it move, unless the command removes the volume.
	next = "?"
	switch o.commands[0].(type) {
	case structs.Deregister, structs.DeleteVolume, structs.RenameVolume:
	default:
		if a.Volume.ID != "" {
			next = volumeURL(a.Volume) + "&"
		}
	}
	if result.Unchanged {
		next += "unchanged=true&"
	}
	return fmt.Sprint(next, "done=", result.Index), nil
}
