package rig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/volclaim/volclaim/internal/sim/spelling"
	"github.com/volclaim/volclaim/structs"
)

// Kind is a kind of thing that a test names.
type Kind string

// The kinds.
const (
	KindAllocation Kind = "allocation"
	KindVolume     Kind = "volume"
	KindNode       Kind = "node"
	KindPlugin     Kind = "plugin"
	KindSnapshot   Kind = "snapshot"
)

// UnknownNameError says that a test speaks of something that it never brought
// in. A check that such a thing is absent would hold by mistake.
type UnknownNameError struct {
	Kind Kind
	Name string

	// Nearest is the known name most like Name, or empty if none is known.
	Nearest string
}

func (e *UnknownNameError) Error() string {
	verb := cmp.Or(map[Kind]string{KindAllocation: "placed", KindSnapshot: "taken"}[e.Kind], "registered")
	if e.Nearest == "" {
		return fmt.Sprintf("%s %.200q was never %s, nor was any other", e.Kind, e.Name, verb)
	}
	if norm.NFC.String(e.Name) == norm.NFC.String(e.Nearest) {
		return fmt.Sprintf("%s %+.200q was never %s; it differs from %+q in how its accents are encoded", e.Kind, e.Name, verb, e.Nearest)
	}
	return fmt.Sprintf("%s %.200q was never %s; the nearest known name is %q", e.Kind, e.Name, verb, e.Nearest)
}

// names holds every name that the first state had or a command has brought in,
// even a refused one. Each maps to the ID that the store knows it by.
type names map[Kind]map[string]string

func (n names) add(kind Kind, name, id string) {
	if n[kind] == nil {
		n[kind] = map[string]string{}
	}
	n[kind][name] = id
}

func (n names) addKey(kind Kind, key structs.VolumeKey) { n.add(kind, shortName(key), key.ID) }

// addAllocation makes an allocation known by its ID, and as "namespace/ID".
func (n names) addAllocation(a structs.Allocation) {
	n.add(KindAllocation, a.ID, a.ID)
	if a.Namespace != "" && !strings.HasPrefix(a.ID, a.Namespace+"/") {
		n.add(KindAllocation, shortName(structs.VolumeKey{Namespace: a.Namespace, ID: a.ID}), a.ID)
	}
}

// addFrom takes the names that commands bring in.
func (n names) addFrom(commands []structs.Command) {
	for _, command := range commands {
		switch c := command.(type) {
		case structs.UpsertPlugin:
			n.add(KindPlugin, c.ID, c.ID)
		case structs.UpsertNode:
			n.add(KindNode, c.ID, c.ID)
		case structs.Register:
			n.addKey(KindVolume, structs.Volume(c).Key())
		case structs.CreateVolume:
			n.addKey(KindVolume, c.Volume.Key())
		case structs.CreateSnapshot:
			n.addKey(KindSnapshot, structs.VolumeKey(c.Snapshot))
		case structs.RegisterSnapshot:
			n.addKey(KindSnapshot, structs.VolumeKey(c.Snapshot))
		case structs.UpsertAllocation:
			n.addAllocation(structs.Allocation(c))
		case structs.Plan:
			for _, p := range c.Place {
				n.addAllocation(p.Allocation)
			}
		case structs.Sync:
			for _, node := range c.Nodes {
				n.add(KindNode, node.ID, node.ID)
			}
			for _, a := range c.Allocations {
				n.addAllocation(a)
			}
		}
	}
}

// Key reads the name of a volume or a snapshot: "ID" or "namespace/ID".
func Key(name string) structs.VolumeKey {
	if namespace, id, ok := strings.Cut(name, "/"); ok && namespace != "" {
		return structs.VolumeKey{Namespace: namespace, ID: id}
	}
	return structs.VolumeKey{ID: name}.Canonical()
}

// shortName is the shortest name that [Key] reads as key.
func shortName(key structs.VolumeKey) string {
	if Key(key.ID) == key.Canonical() {
		return key.ID
	}
	return key.String()
}

// NewAllocation returns a running allocation for "ID" or "namespace/ID". The
// namespace stays part of the ID, because IDs are unique across namespaces.
func NewAllocation(name, node string) structs.Allocation {
	return structs.Allocation{
		ID: strings.TrimPrefix(name, structs.DefaultNamespace+"/"), Namespace: Key(name).Namespace,
		Node: node, Status: structs.AllocationRunning,
	}
}

// AllocationID returns the ID of the allocation that "ID" or "namespace/ID" means.
func (r *Rig) AllocationID(name string) string {
	short := strings.TrimPrefix(name, structs.DefaultNamespace+"/")
	return cmp.Or(r.names[KindAllocation][name], r.names[KindAllocation][short], short)
}

// Known returns an [*UnknownNameError] for a name that the test never brought in.
func (r *Rig) Known(kind Kind, name string) error {
	switch kind {
	case KindVolume, KindSnapshot:
		name = shortName(Key(name))
	case KindAllocation:
		name = r.AllocationID(name)
	case KindNode, KindPlugin:
	}
	if _, known := r.names[kind][name]; known {
		return nil
	}
	nearest, _ := spelling.Nearest(name, slices.Sorted(maps.Keys(r.names[kind])))
	return &UnknownNameError{Kind: kind, Name: name, Nearest: nearest}
}
