package hub

import (
	"context"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// CallsFinished implements [structs.CallTracker]. It asks every agent that may have
// had such a call, and says no if one of them cannot be asked.
//
// An agent's answer covers the calls of earlier leaders, because their sessions with
// it ended before this one's began, and its own earlier processes, through its journal.
func (h *Hub) CallsFinished(ctx context.Context, r structs.TrackRequest) (bool, error) {
	if !h.made() || ctx == nil {
		return false, unsent("a call needs a context, and a hub that came from New")
	}
	e, err := h.awaitEpoch(ctx, r.Epoch)
	if err != nil {
		return false, err
	}
	snap, err := e.snapshot()
	if err != nil {
		return false, err
	}
	t := tables.Of(snap)
	site := t.Site(tables.SiteKey{Plugin: r.Plugin, ExternalNodeID: r.ExternalNodeID, ExternalID: r.ExternalID})
	if site == nil {
		return false, nil
	}
	callees := machineCallees
	if r.OnController {
		callees = controllerCallees
	}
	nodes, known := callees(t, site)
	if !known || slices.ContainsFunc(nodes, func(id string) bool { return !t.Node(id).Ready() }) {
		return false, nil
	}
	for _, node := range nodes {
		finished, err := carry(ctx, h, route{node, r.Plugin, r.Epoch}, link.Track, link.TrackRequest{TrackRequest: r, Serial: site.ID})
		if err != nil || !finished {
			return false, err
		}
	}
	return true, nil
}

// machineCallees lists the nodes that may have had a node call for a site: its own
// and, since any of them may undo a leftover, the others that are the same machine.
// They are not known if the site's own is deleted, or is another machine by now.
func machineCallees(t *tables.Tables, site *tables.Site) (nodes []string, known bool) {
	own := t.Record(site.Node)
	if own == nil || own.Replaces(site) {
		return nil, false
	}
	for _, n := range t.NodesAround(site) {
		nodes = append(nodes, n.Ref.ID)
	}
	return nodes, true
}

// controllerCallees lists the nodes of all the plugin's controllers, healthy or not: an
// earlier leader may have picked any. They are not known if one has lately gone off the record.
func controllerCallees(t *tables.Tables, site *tables.Site) (nodes []string, known bool) {
	plugin := t.Plugin(site.Volume.Plugin)
	if plugin == nil || time.Since(plugin.ControllerRemoved.Std()) <= t.SettleTimeOf(plugin.Spec.ID) {
		return nil, false
	}
	for c := range t.ControllersOf(plugin.Spec.ID).All {
		if c.ID != c.Node {
			return nil, false // it is not an agent's
		}
		nodes = append(nodes, c.Node)
	}
	return nodes, len(nodes) > 0
}
