package state

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/invariant"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// handle lets this module's packages, and nobody else, reach a snapshot's tables.
type handle = tables.Handle //nolint:unused // see the field

// Snapshot is the state at one index. It never changes, is safe for concurrent
// use, and costs next to nothing to take. All that it returns is a copy.
type Snapshot struct {
	handle //nolint:unused // package tables reaches it through a promoted method

	now tables.Time
}

func (s *Snapshot) tables() *tables.Tables { return tables.Of(s) }

func (s *Snapshot) viewer() explain.Viewer {
	return explain.Viewer{T: s.tables(), Now: tables.At(s.Time()), AsOfLastEntry: s.now == 0}.Remembering()
}

// Index returns the index of the last entry that s includes.
func (s *Snapshot) Index() uint64 { return s.tables().Index }

// Time returns the moment from which explanations speak: that of the last
// entry, unless [Snapshot.At] set another.
func (s *Snapshot) Time() time.Time {
	if s.now != 0 {
		return s.now.Std()
	}
	return s.tables().Now.Std()
}

// At returns the same state, explained as of another time.
func (s *Snapshot) At(now time.Time) *Snapshot {
	return tables.Bind(&Snapshot{now: tables.At(now)}, s.tables())
}

// Changed returns a channel that is closed once the store has moved on from s,
// in a way that may concern one of the volumes, or in any way if none is given.
// It is also closed when the engine is. When ctx ends, the watch is dropped and the channel stays open.
func (s *Snapshot) Changed(ctx context.Context, volumes ...structs.VolumeKey) <-chan struct{} {
	t := s.tables()
	if len(volumes) == 0 {
		return t.Watch(ctx, tables.AnyTopic)
	}
	return t.Watch(ctx, t.TopicsOf(volumes, len(volumes))...)
}

// Try returns the state that commands would lead to, or the error that they
// would get. It changes nothing.
func (s *Snapshot) Try(commands ...structs.Command) (*Snapshot, error) {
	if err := validate(commands); err != nil {
		return nil, err
	}
	tx := begin(s.tables())
	if err := tx.applyBatch(s.next(commands)).Err(); err != nil {
		return nil, err
	}
	return tables.Bind(&Snapshot{now: s.now}, tx.Commit()), nil
}

// Check is a cheaper [Snapshot.Try]. It reports whether commands would change
// anything, or the error that they would get.
func (s *Snapshot) Check(commands ...structs.Command) (changes bool, err error) {
	if err := validate(commands); err != nil {
		return false, err
	}
	tx := begin(s.tables())
	tx.probing = true
	outcome := tx.applyBatch(s.next(commands))
	return outcome.Refusal == nil && !outcome.Result.Unchanged, outcome.Err()
}

func validate(commands []structs.Command) error {
	for _, c := range commands {
		if _, refusal := command.KindOf(c); refusal != nil {
			return refusal
		}
		if err := c.Validate(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Snapshot) next(commands []structs.Command) Batch {
	return Batch{Index: s.Index() + 1, At: s.Time(), Commands: commands}
}

// Verify checks the store's invariants, by reading every row. An error means a
// fault in volclaim, never in its input.
func (s *Snapshot) Verify() error { return invariant.Check(s.tables()) }

// Policy returns the policy, with its defaults filled in.
func (s *Snapshot) Policy() structs.Policy {
	p := s.tables().Policy
	p.SettleTime = s.tables().SettleTime()
	return p
}

// FormatLevel returns the cluster's format level.
func (s *Snapshot) FormatLevel() int { return s.tables().Level }

// Cluster returns the ID of the cluster, which a backup keeps. It is empty until the state has had a leader.
func (s *Snapshot) Cluster() string {
	return s.tables().Cluster()
}

// Volume returns a volume, denormalized and explained.
func (s *Snapshot) Volume(key structs.VolumeKey) (structs.VolumeView, bool) {
	v := s.tables().Volume(key.Canonical())
	if v == nil {
		return structs.VolumeView{}, false
	}
	return s.viewer().Volume(v), true
}

// Allocation returns an allocation as the host last reported it.
func (s *Snapshot) Allocation(id string) (structs.AllocationView, bool) {
	a := s.tables().Allocation(id)
	if a == nil {
		return structs.AllocationView{}, false
	}
	return s.allocationView(a), true
}

// AllocationSpec returns the Spec with which an allocation was placed, or nil.
func (s *Snapshot) AllocationSpec(id string) []byte {
	if a := s.tables().Allocation(id); a != nil {
		return slices.Clone(a.HostSpec)
	}
	return nil
}

func (s *Snapshot) allocationView(a *tables.Allocation) structs.AllocationView {
	labels := s.tables().Labels(tables.LabelsKey{Allocation: a.Spec.ID})
	return structs.AllocationView{Allocation: a.Spec, LostVolumes: slices.Clone(a.Revoked), Labels: maps.Clone(labels)}
}

// Node returns a node.
func (s *Snapshot) Node(id string) (structs.NodeView, bool) {
	n := s.tables().Node(id)
	if n == nil {
		return structs.NodeView{}, false
	}
	return s.viewer().Node(n), true
}

// Plugin returns a plugin and its health.
func (s *Snapshot) Plugin(id string) (structs.PluginView, bool) {
	p := s.tables().Plugin(id)
	if p == nil {
		return structs.PluginView{}, false
	}
	return s.viewer().Plugin(p), true
}

// ForcedActions returns the last 256 forced actions, oldest first.
func (s *Snapshot) ForcedActions() []structs.ForcedAction {
	var all []structs.ForcedAction
	for _, f := range s.tables().Forced {
		all = append(all, s.viewer().Forced(*f))
	}
	return all
}

// VolumeSnapshot returns a snapshot of a volume, explained.
func (s *Snapshot) VolumeSnapshot(key structs.SnapshotKey) (structs.SnapshotView, bool) {
	r := s.tables().Resource(tables.SnapshotResource(key))
	if r == nil {
		return structs.SnapshotView{}, false
	}
	return s.viewer().Snapshot(r), true
}
