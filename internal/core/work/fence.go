package work

import "github.com/volclaim/volclaim/internal/core/tables"

// FenceAt returns when the fencer is to be called for a node, or zero if it is
// not. n may be nil.
func FenceAt(t *tables.Tables, n *tables.Node) tables.Time {
	if t.Policy.FenceAfter == 0 || !n.Down() || Rejoined(t, n) != nil {
		return 0
	}
	var ended tables.Time
	for site := range t.SitesOnNode(n.Ref).All {
		if !site.Unfinished {
			continue
		}
		s := NewSurvey(t, site)
		if s.Detachable() {
			continue // its claims wait for the controller, not for this node
		}
		for _, c := range s.List(tables.Interrupted, tables.Stopping) {
			ended = Earliest(ended, c.Ended)
		}
	}
	if ended == 0 {
		return 0
	}
	return max(max(ended, n.Since).Add(t.Policy.FenceAfter), RetryAt(n.FenceFailure, t.EpochIndex))
}

// Rejoined returns a ready node that has the machine of n, or nil. Fencing n
// would then cut off that node.
func Rejoined(t *tables.Tables, n *tables.Node) *tables.Node {
	machines := t.NodeAliases(n)
	for site := range t.SitesOnNode(n.Ref).All {
		if site.ExternalNodeID != n.Instance(site.Volume.Plugin).Spec.ExternalNodeID {
			machines = append(machines, t.Aliases(site.ExternalNodeID)...)
		}
	}
	for _, m := range machines {
		for other := range t.NodesOfMachine(m) {
			if other.Ready() {
				return other
			}
		}
	}
	return nil
}
