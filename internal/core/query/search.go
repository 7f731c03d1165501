package query

import (
	"slices"
	"strings"
	"sync"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Kind is a kind of record.
type Kind string

// The kinds that a search finds.
const (
	KindVolume     Kind = "volume"
	KindNode       Kind = "node"
	KindPlugin     Kind = "plugin"
	KindAllocation Kind = "allocation"
	KindSnapshot   Kind = "snapshot"
)

// Kinds lists every kind.
func Kinds() []Kind { return []Kind{KindVolume, KindNode, KindPlugin, KindAllocation, KindSnapshot} }

// Match is a record that a search found.
type Match struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	ID        string `json:"id"`

	// Field says which of its IDs matched, and Value is that ID.
	Field string `json:"field"`
	Value string `json:"value"`
}

// Search returns up to limit records that have text in one of their IDs, in upper
// or lower case. Those with exactly that ID come first. With a kind, it returns only
// such records, and for no text, the first of them.
func Search(snap State, text string, kind Kind, limit int) []Match {
	text = strings.TrimSpace(text)
	if text == "" && kind == "" {
		return nil
	}

	// A search spends its time waiting for memory, so the tables are read side by side.
	parts := []func(*search, *tables.Tables){
		(*search).considerNodes, (*search).considerPlugins, (*search).considerVolumes,
		(*search).considerSnapshots, (*search).considerAllocations, (*search).considerDeleted,
	}
	searches := make([]search, len(parts))
	var running sync.WaitGroup
	for i, part := range parts {
		searches[i] = search{typed: text, text: strings.ToLower(text), kind: kind, limit: limit}
		running.Go(func() { part(&searches[i], tables.Of(snap)) })
	}
	running.Wait()

	var exact, partial []Match
	for _, s := range searches {
		exact, partial = append(exact, s.exact...), append(partial, s.partial...)
	}
	all := slices.Compact(slices.Concat(exact, partial))
	return all[:min(limit, len(all))]
}

func (s *search) considerNodes(t *tables.Tables) {
	for n := range t.Nodes().All {
		fields := []field{{"ID", n.Ref.ID}, {"boot ID", n.BootID}}
		for _, instance := range n.Instances {
			fields = append(fields, field{"external node ID", instance.Spec.ExternalNodeID})
		}
		s.consider(KindNode, "", n.Ref.ID, fields...)
	}
}

func (s *search) considerPlugins(t *tables.Tables) {
	for p := range t.Plugins().All {
		fields := []field{{"ID", p.Spec.ID}}
		for controller := range t.ControllersOf(p.Spec.ID).All {
			fields = append(fields, field{"controller", controller.ID})
		}
		s.consider(KindPlugin, "", p.Spec.ID, fields...)
	}
}

func (s *search) considerVolumes(t *tables.Tables) {
	for _, v := range t.Volumes().List() {
		key := v.Spec.Key()
		s.consider(KindVolume, key.Namespace, key.ID, s.name(key), field{"external ID", v.Spec.ExternalID})
	}
}

func (s *search) considerSnapshots(t *tables.Tables) {
	for r := range t.Snapshots("").All {
		key := structs.VolumeKey(r.Key.SnapshotKey())
		s.consider(KindSnapshot, key.Namespace, key.ID, s.name(key), field{"external ID", r.ExternalID})
	}
}

func (s *search) considerAllocations(t *tables.Tables) {
	for _, a := range t.Allocations().List() {
		s.consider(KindAllocation, "", a.Spec.ID, field{"ID", a.Spec.ID}, field{"job", a.Spec.Job})
	}
}

// considerDeleted looks for records that are gone, as those in an incident's logs often
// are. Their IDs live on in sites and past claims. To read all of those would double the
// time of a search, so it uses indexes: a node or a machine is found by its whole ID, and
// an allocation by the beginning of its ID.
func (s *search) considerDeleted(t *tables.Tables) {
	id := s.typed
	for _, site := range t.SitesOnNodeID(id) {
		if t.Record(site.Node) == nil {
			key := site.Volume.Key()
			s.consider(KindVolume, key.Namespace, key.ID, field{"former node", id})
		}
	}
	for p := range t.Plugins().All {
		machine := tables.Machine{Plugin: p.Spec.ID, ExternalNodeID: id}
		if isNode(t, machine) {
			continue
		}
		for site := range t.SitesOnMachine(machine).All {
			key := site.Volume.Key()
			s.consider(KindVolume, key.Namespace, key.ID, field{"former machine", id})
		}
	}
	for c := range t.ClaimsByAllocationPrefix(id).All {
		if c.Standing == tables.Past && s.within(c.Key.Allocation) && t.Allocation(c.Key.Allocation) == nil {
			s.consider(KindAllocation, "", c.Key.Allocation, field{"ID", c.Key.Allocation})
		}
	}
}

func isNode(t *tables.Tables, m tables.Machine) bool {
	for range t.NodesOfMachine(m) {
		return true
	}
	return false
}

type search struct {
	typed, text    string // as it was typed, and in lower case
	kind           Kind
	limit          int
	exact, partial []Match
}

type field struct{ name, value string }

// name returns a key's ID, with its namespace if the text may mean that.
func (s *search) name(key structs.VolumeKey) field {
	if !strings.EqualFold(key.ID, s.text) && (strings.Contains(s.text, "/") || s.within(key.Namespace)) {
		return field{"ID", key.String()}
	}
	return field{"ID", key.ID}
}

// within reports whether a value would make a match that there is still room for.
func (s *search) within(value string) bool {
	if len(s.partial) < s.limit {
		return strings.Contains(strings.ToLower(value), s.text)
	}
	return len(s.exact) < s.limit && len(value) == len(s.text) && strings.EqualFold(value, s.text)
}

// consider adds a record once, by its best field, if any matches.
func (s *search) consider(kind Kind, namespace, id string, fields ...field) {
	if s.kind != "" && s.kind != kind {
		return
	}
	var partial Match
	for _, f := range fields {
		if !s.within(f.value) {
			continue
		}
		match := Match{Kind: kind, Namespace: namespace, ID: id, Field: f.name, Value: f.value}
		if strings.EqualFold(f.value, s.text) {
			s.exact = append(s.exact, match)
			return
		}
		if partial.Field == "" {
			partial = match
		}
	}
	if partial.Field != "" {
		s.partial = append(s.partial, partial)
	}
}
