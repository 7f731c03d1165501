package storagesim

import (
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// Behavior is what a backend does that its [structs.Plugin] does not say.
type Behavior struct {
	// TracksCalls makes it say whether calls are still on their way.
	TracksCalls bool

	// Lax makes it attach and delete a disk whatever other machine has it, as much
	// storage does.
	Lax bool

	// SnapshotTime is how long a snapshot takes to become ready.
	SnapshotTime time.Duration

	// Local gives each node a controller, under the node's ID, that knows only its own disks.
	Local bool

	// Capacity is the room in each topology, and Largest the most that a new disk gets,
	// whatever is asked for. Zero is no limit. Each value of the parameter "pool" has room of its own.
	Capacity, Largest int64

	// Shrinks makes an expansion set the size that is asked for, even a smaller one.
	Shrinks bool
}

type plugin struct {
	structs.Plugin
	Behavior

	// gained lists the steps that it did not always have. What was begun before
	// lacks them, through nobody's fault.
	gained []structs.Call
}

func (s *Storage) plugin(id string) plugin {
	if p, ok := s.plugins[id]; ok {
		return p
	}
	features := structs.PluginFeatures{Create: true, Clone: true, Snapshot: true, Expand: true, NodeExpand: true, Modify: true}
	return plugin{Plugin: structs.Plugin{ID: id, Attach: true, Stage: true, Features: features}}
}

// SetPlugin says which steps a backend has.
func (s *Storage) SetPlugin(spec structs.Plugin) {
	defer s.lock()()
	p, known := s.plugins[spec.ID]
	if known && spec.Attach && !p.Attach {
		p.gained = append(p.gained, structs.CallAttach)
	}
	if known && spec.Stage && !p.Stage {
		p.gained = append(p.gained, structs.CallStage)
	}
	p.Plugin = spec
	s.plugins[spec.ID] = p
}

// SetBehavior says how a backend behaves.
func (s *Storage) SetBehavior(id string, b Behavior) {
	defer s.lock()()
	p := s.plugin(id)
	p.Behavior = b
	s.plugins[id] = p
}

// SetLimit says how many of a plugin's disks fit on a machine; zero is any number.
func (s *Storage) SetLimit(plugin, externalNodeID string, limit int) {
	defer s.lock()()
	s.limits[machine{plugin, externalNodeID}] = limit
}

// AddTopology says where a machine is. It stays wherever it was said to be before,
// because a claim is admitted on what was said then.
func (s *Storage) AddTopology(plugin, externalNodeID string, topology structs.Topology) {
	defer s.lock()()
	m := machine{plugin, externalNodeID}
	if !slices.ContainsFunc(s.topologies[m], func(t structs.Topology) bool { return maps.Equal(t, topology) }) {
		s.topologies[m] = append(s.topologies[m], maps.Clone(topology))
	}
}

// Upgraded reports whether a backend has a step that it did not always have.
func (s *Storage) Upgraded(id string) bool {
	defer s.lock()()
	return len(s.plugin(id).gained) > 0
}
