package work

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Fence is a call to the fencer that the policy asks for.
type Fence struct {
	// Wait is what is left before it. Until is zero if there is no call to make.
	Wait

	// ExternalNodeID is empty for the node's present machine. Otherwise it names one
	// that was replaced.
	ExternalNodeID string
}

// NextFence returns the next call to the fencer for a node, which may be nil. It
// reads all sites of the node.
func NextFence(t *tables.Tables, n *tables.Node) Fence {
	if t.Policy.FenceAfter == 0 || t.Maintenance != nil || n == nil || !n.Down() && n.ChangedAt == 0 {
		return Fence{}
	}
	if t.RestoreSettleTime != 0 || HasTwin(t, n) {
		return Fence{}
	}
	fenceable := map[string]bool{"": n.Down() && !n.Silent && Rejoined(t, n) == nil}
	var next Fence
	for _, site := range t.SitesOnNode(n.Ref) {
		machine := ""
		if n.Replaces(site) {
			machine = site.ExternalNodeID
			fenceable[machine] = ReadyNodeOf(t, t.Aliases(machine)) == nil
		}
		if !site.Unfinished || !fenceable[machine] {
			continue
		}
		s := NewSurvey(t, site)
		if s.Detachable() {
			continue // its claims wait for the controller, not for this node
		}
		waitsSince := func(since tables.Time) {
			if at := since.Add(t.Policy.FenceAfter); next.Until == 0 || at < next.Until {
				next = Fence{Wait{Patience, at}, machine}
			}
		}
		for _, c := range s.List(tables.Ending...) {
			waitsSince(max(c.EndedAt, s.SilentSince()))
		}
		if site.Stray && site.Attached() { // a reported mount, which holds its disk as a past claim does
			waitsSince(s.SilentSince())
		}
	}
	if retry := RetryAt(n.FenceFailure, t.EpochIndex); next.Until != 0 && retry >= next.Until {
		next.Wait = Wait{Backoff, retry}
	}
	return next
}

// FenceAt returns when [NextFence] is due.
func FenceAt(t *tables.Tables, n *tables.Node) tables.Time { return NextFence(t, n).Until }

// HasTwin reports whether a node has a site on a replaced machine with the external ID
// of its present one. A fencer could not tell the two apart.
func HasTwin(t *tables.Tables, n *tables.Node) bool {
	return slices.ContainsFunc(t.SitesOnNode(n.Ref), func(site *tables.Site) bool {
		return n.Replaces(site) && site.ExternalNodeID == n.Instance(site.Volume.Plugin).Spec.ExternalNodeID
	})
}

// Rejoined returns a ready node that has the machine of n, or nil. Fencing n
// would then cut off that node.
func Rejoined(t *tables.Tables, n *tables.Node) *tables.Node {
	machines := t.NodeAliases(n)
	for _, site := range t.SitesOnNode(n.Ref) {
		if site.ExternalNodeID != n.Instance(site.Volume.Plugin).Spec.ExternalNodeID && !n.Replaces(site) {
			machines = append(machines, t.Aliases(site.ExternalNodeID)...)
		}
	}
	return ReadyNodeOf(t, machines)
}

// ReadyNodeOf returns a ready node that is one of the machines, or nil.
func ReadyNodeOf(t *tables.Tables, machines []tables.Machine) *tables.Node {
	for _, m := range machines {
		for n := range t.NodesOfMachine(m) {
			if n.Ready() {
				return n
			}
		}
	}
	return nil
}

// Request returns the request for the call, which names the machine as each plugin knows it.
func (f Fence) Request(t *tables.Tables, n *tables.Node) structs.FenceRequest {
	names := map[string]string{}
	for _, site := range t.SitesOnNode(n.Ref) {
		onPresentMachine := f.ExternalNodeID == "" && !n.Replaces(site)
		if onPresentMachine || site.ExternalNodeID == f.ExternalNodeID {
			names[site.Volume.Plugin] = site.ExternalNodeID
		}
	}
	if f.ExternalNodeID == "" {
		// A name that has been corrected since a site was made is the one that counts.
		for _, instance := range n.Instances {
			names[instance.Spec.Plugin] = instance.Spec.ExternalNodeID
		}
	}
	return structs.FenceRequest{Node: n.Ref.ID, ExternalNodeIDs: names}
}
