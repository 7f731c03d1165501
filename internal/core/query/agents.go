package query

import (
	"iter"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Epoch returns the epoch that the present leader's requests carry.
func Epoch(snap tables.Carrier) uint64 { return tables.Of(snap).EpochIndex }

// Serial returns the last number that the store has handed out.
func Serial(snap tables.Carrier) uint64 { return tables.Of(snap).Serial }

// RestoredIndex returns where the state last went back in time, or zero.
func RestoredIndex(snap tables.Carrier) uint64 { return tables.Of(snap).RestoredIndex }

// LostIndex returns how far the log had come before it went back with no restore, or zero.
func LostIndex(snap tables.Carrier) uint64 { return tables.Of(snap).LostIndex }

// TooFarBehind reports whether it takes a restore to get the log to [LostIndex].
func TooFarBehind(snap tables.Carrier) bool { return tables.Of(snap).TooFarBehind() }

// SettleTime returns a plugin's own settle time, or else the policy's.
func SettleTime(snap tables.Carrier, plugin string) time.Duration {
	return tables.Of(snap).SettleTimeOf(plugin)
}

// SettleTimeAfter returns the shortest settle time for a call with some timeout.
func SettleTimeAfter(timeout time.Duration) time.Duration { return tables.SettleTimeAfter(timeout) }

// Liveness is the part of a node's record that follows its agent's coming and going.
// It is zero for a node that is not on record.
type Liveness struct {
	ID            string
	Status        structs.NodeStatus
	Silent        bool
	BootID        string
	Identity      structs.Identity
	SelfFenceTime time.Duration

	// RevivedIndex is when it last turned ready, or reported a new boot.
	RevivedIndex uint64

	// AdoptedIndex is when the host last adopted a mount there that the node had not reported.
	AdoptedIndex uint64
}

// Ready reports whether the node can take calls.
func (l Liveness) Ready() bool { return l.Status == structs.NodeReady }

// LivenessOf returns the liveness of one node.
func LivenessOf(snap tables.Carrier, node string) Liveness {
	return liveness(tables.Of(snap).Node(node))
}

// AllLiveness yields the liveness of every node, by ID.
func AllLiveness(snap tables.Carrier) iter.Seq[Liveness] {
	return func(yield func(Liveness) bool) {
		tables.Of(snap).Nodes().All(func(n *tables.Node) bool { return yield(liveness(n)) })
	}
}

func liveness(n *tables.Node) Liveness {
	if n == nil {
		return Liveness{}
	}
	return Liveness{
		ID: n.Ref.ID, Status: n.Status, Silent: n.Silent, BootID: n.BootID, Identity: n.Identity, SelfFenceTime: n.SelfFenceTime,
		RevivedIndex: n.RevivedIndex, AdoptedIndex: n.AdoptedIndex,
	}
}

// MachinesOf lists the names that its plugins have for a node, by plugin.
func MachinesOf(snap tables.Carrier, node string) (all []tables.Machine) {
	if n := tables.Of(snap).Node(node); n != nil {
		for _, instance := range n.Instances {
			if !instance.Removed {
				all = append(all, tables.Machine{Plugin: instance.Spec.Plugin, ExternalNodeID: instance.Spec.ExternalNodeID})
			}
		}
	}
	return all
}

// ControllersOn lists the controllers that run on a node, by plugin and ID.
func ControllersOn(snap tables.Carrier, node string) (all []structs.Controller) {
	for c := range tables.Of(snap).ControllersOnNode(node).All {
		all = append(all, *c)
	}
	return all
}

// PluginSpec returns a plugin as it was last upserted, or zero.
func PluginSpec(snap tables.Carrier, plugin string) structs.Plugin {
	if p := tables.Of(snap).Plugin(plugin); p != nil {
		return p.Spec
	}
	return structs.Plugin{}
}

// NodesOfMachine lists the nodes that a plugin knows by an external ID.
func NodesOfMachine(snap tables.Carrier, plugin, externalNodeID string) (all []Liveness) {
	for n := range tables.Of(snap).NodesOfMachine(tables.Machine{Plugin: plugin, ExternalNodeID: externalNodeID}) {
		all = append(all, liveness(n))
	}
	return all
}

// Callees returns the ID of the attachment that r asks about, and the nodes whose agents
// may have had such a call for it. There are none if that is not known, or if one of
// them cannot be asked.
func Callees(snap tables.Carrier, r structs.TrackRequest, now time.Time) (serial uint64, nodes []string) {
	t := tables.Of(snap)
	site := t.Site(tables.SiteKey{Plugin: r.Plugin, ExternalNodeID: r.ExternalNodeID, ExternalID: r.ExternalID})
	switch {
	case site == nil:
		return 0, nil
	case r.OnController:
		nodes = controllerCallees(t, r.Plugin, now)
	default:
		nodes = machineCallees(t, site)
	}
	if slices.ContainsFunc(nodes, func(id string) bool { return !t.Node(id).Ready() }) {
		return 0, nil
	}
	return site.ID, nodes
}

// AllCallees lists the nodes whose agents may have had any call that can still land, and gives the
// longest settle time. known is false if there may be others, or if one of them cannot be asked.
func AllCallees(snap tables.Carrier, now time.Time) (nodes []string, settleTime time.Duration, known bool) {
	t := tables.Of(snap)
	known = !t.MayBeOtherNodes
	for p := range t.Plugins().All {
		known = known && !work.RemovedControllerMayAct(t, p.Spec.ID, tables.At(now))
		for c := range t.ControllersOf(p.Spec.ID).All {
			known = known && c.ID == c.Node
		}
	}
	// A fence stops a node's own calls, but not those that its controllers have sent to storage.
	for n := range t.Nodes().All {
		nodes = append(nodes, n.Ref.ID)
		known = known && n.Ready() && !n.Awaited
	}
	return nodes, t.LongestSettleTime(), known
}

// machineCallees lists the site's own node and, since any of them may undo a leftover,
// the others that are the same machine.
func machineCallees(t *tables.Tables, site *tables.Site) (nodes []string) {
	if own := t.Record(site.Node); own == nil || own.Replaces(site) {
		return nil
	}
	for _, n := range t.NodesAround(site) {
		nodes = append(nodes, n.Ref.ID)
	}
	return nodes
}

// controllerCallees lists the nodes of all the plugin's controllers, healthy or not: an
// earlier leader may have picked any.
func controllerCallees(t *tables.Tables, plugin string, now time.Time) (nodes []string) {
	if work.RemovedControllerMayAct(t, plugin, tables.At(now)) {
		return nil
	}
	for c := range t.ControllersOf(plugin).All {
		if c.ID != c.Node {
			return nil // it is not an agent's
		}
		nodes = append(nodes, c.Node)
	}
	return nodes
}
