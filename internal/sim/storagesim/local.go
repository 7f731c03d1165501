package storagesim

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/volclaim/volclaim/structs"
)

// LocalTopology returns the topology of a node's instance of a local plugin.
func LocalTopology(node string) structs.Topology { return structs.Topology{"node": node} }

// IsLocal reports whether a backend's disks are local.
func (s *Storage) IsLocal(plugin string) bool {
	defer s.lock()()
	return s.plugin(plugin).Local
}

// homeFor returns the one controller that will know of what a request makes, or nothing if all will.
func (s *Storage) homeFor(r structs.PluginRequest) string {
	if s.plugin(r.Plugin).Local {
		return r.Controller
	}
	return ""
}

// knows reports whether a controller knows of what has a home.
func knows(controller, home string) bool { return home == "" || home == controller }

// atHome lets a call take effect only at a controller that knows its disk.
func (s *Storage) atHome(controller string, apply func(*call) error) func(*call) error {
	return func(c *call) error {
		if !knows(controller, s.disk(c.disk).home) {
			return notFound("disk")
		}
		return apply(c)
	}
}

// room returns what is left of a pool in a topology.
func (s *Storage) room(plugin, pool string, topology structs.Topology) int64 {
	room := s.plugin(plugin).Capacity
	for key, d := range s.disks {
		if key.Plugin == plugin && d.name != "" && !d.deleted && d.pool == pool && maps.Equal(d.topology, topology) {
			room -= d.bytes
		}
	}
	return max(room, 0)
}

// Capacity implements [structs.CapacityReader], for a plugin whose [Behavior] has one. It is not counted.
func (s *Storage) Capacity(_ context.Context, r structs.CapacityRequest) (int64, error) {
	defer s.lock()()
	switch p := s.plugin(r.Plugin); {
	case p.Capacity == 0:
		return 0, fmt.Errorf("%w: %w", errors.ErrUnsupported, structs.ErrNoEffect)
	case p.Local && !maps.Equal(r.Topology, LocalTopology(r.Controller)):
		return 0, nil
	}
	return s.room(r.Plugin, r.Parameters["pool"], r.Topology), nil
}

// DestroyLocal destroys the disks and snapshots of a node that is terminated.
func (s *Storage) DestroyLocal(node string) {
	defer s.lock()()
	for _, d := range s.disks {
		if d.home == node && !d.deleted {
			s.destroy(d)
			d.effects = nil
		}
	}
	for _, snap := range append([]*snapshot(nil), s.snapshots...) {
		if snap.home == node {
			s.destroySnapshot(snap.key)
		}
	}
}
