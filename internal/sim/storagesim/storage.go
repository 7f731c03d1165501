// Package storagesim is a storage backend for tests and the demo. It serves the
// driver calls, keeps its own books and its own table of access modes, and
// records a violation whenever a call breaks a promise. It shares no logic with
// the code that it judges.
//
// Tell it what really happens to nodes and allocations, and it knows who may
// still be writing:
//
//	s := storagesim.New(storagesim.Config{})
//	s.NodeReady("n1", "i-1")
//	s.StartAllocation("db-1", "n1")
//	... // hand s to the engine, as both drivers and the fencer
//	err := s.Err()
//
// A node that it was never told of is ready, an unknown allocation is not
// running, and an unknown plugin both attaches and stages. It is safe for
// concurrent use.
package storagesim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// Clock is the time that slow calls take.
type Clock interface {
	Now() time.Time

	// After calls f once d has passed.
	After(d time.Duration, f func())

	// Await blocks a call until a time, and fails if its deadline comes first.
	Await(ctx context.Context, began, until time.Time) error
}

// Config is optional throughout.
type Config struct {
	// Clock defaults to the system's.
	Clock Clock

	// Log is told of each call's effect or failure. It must not call the storage.
	Log func(string)

	// Crash replaces the leader, for the faults that need that.
	Crash func()

	// HandsOver says that an allocation writes through a mount only after
	// [Storage.HandOver]. Otherwise every mount of a running allocation is in use.
	HandsOver bool
}

// Storage implements both drivers and the fencer, with all of their optional interfaces.
type Storage struct {
	cfg Config

	mu sync.Mutex

	// tick orders calls and events. What began before a fence, a deletion or
	// a forced release is excused by it.
	tick      uint64
	rewoundAt uint64 // the last restore

	patience time.Duration // the policy's force-detach-after

	terminatedAt time.Time // when a node or a machine last was

	plugins     map[string]plugin
	limits      map[machine]int
	topologies  map[machine][]structs.Topology
	nodes       map[string]*node // by ID, the newest record's present machine
	records     []*node
	allocations map[string]*allocation
	handedOver  map[string]bool // target paths
	doubted     map[string]bool // likewise
	givenUp     map[string]bool // likewise
	condemned   map[string]bool // likewise

	disks     map[Disk]*disk
	names     map[Disk]structs.VolumeKey
	latest    map[structs.VolumeKey]Disk
	snapshots []*snapshot

	// These go by the name that a disk or a snapshot is made under.
	made      map[string]Disk // while it exists
	requests  map[string]string
	forgotten map[string]bool
	minted    int

	faults     []*Fault
	underway   []*call
	calls      map[tallied]int
	violations []error
}

var _ interface {
	structs.ControllerDriver
	structs.NodeDriver
	structs.Fencer
	structs.Auditor
	structs.CallTracker
	structs.EpochTracker
	structs.Provisioner
	structs.Expander
	structs.NodeExpander
	structs.Modifier
	structs.Snapshotter
} = (*Storage)(nil)

// New returns an empty storage.
func New(cfg Config) *Storage {
	if cfg.Clock == nil {
		cfg.Clock = systemClock{}
	}
	return &Storage{
		cfg: cfg, plugins: map[string]plugin{}, limits: map[machine]int{}, topologies: map[machine][]structs.Topology{},
		nodes: map[string]*node{}, allocations: map[string]*allocation{}, handedOver: map[string]bool{}, doubted: map[string]bool{}, givenUp: map[string]bool{},
		condemned: map[string]bool{}, disks: map[Disk]*disk{}, names: map[Disk]structs.VolumeKey{}, latest: map[structs.VolumeKey]Disk{},
		made: map[string]Disk{}, requests: map[string]string{}, forgotten: map[string]bool{}, calls: map[tallied]int{},
	}
}

// SetVolume says that a disk exists, and which volume it is. Faults and counts by
// that name then also take in calls that were made under the disk's earlier names.
// A disk with no external ID says that the volume has none yet.
func (s *Storage) SetVolume(volume structs.VolumeKey, d Disk) {
	defer s.lock()()
	s.latest[volume] = d
	if d.ExternalID == "" {
		return
	}
	s.names[d] = volume
	if books := s.disk(d); books.name == "" && books.deleted {
		books.deleted, books.remadeAt = false, s.tick
	}
}

// DiskOf returns the disk that was last made for a volume, or said to be it.
func (s *Storage) DiskOf(volume structs.VolumeKey) Disk {
	defer s.lock()()
	return s.latest[volume]
}

// lock returns the function that unlocks.
func (s *Storage) lock() func() {
	s.mu.Lock()
	s.tick++
	return s.mu.Unlock
}

// Err returns the violations so far, or nil.
func (s *Storage) Err() error {
	defer s.lock()()
	return errors.Join(s.violations...)
}

func (s *Storage) violate(c *call, format string, args ...any) error {
	err := fmt.Errorf("%v: %s", c, fmt.Sprintf(format, args...))
	if !slices.ContainsFunc(s.violations, func(seen error) bool { return seen.Error() == err.Error() }) {
		s.violations = append(s.violations, err)
	}
	return fmt.Errorf("%w: %w", structs.ErrNoEffect, err)
}

// Tally selects calls. An empty field matches all.
type Tally struct {
	Call   structs.Call
	Volume structs.VolumeKey
	Node   string
}

// tallied is a kind of call that was made.
type tallied struct {
	Tally
	disk Disk
}

func (s *Storage) matches(t Tally, c tallied) bool {
	return (t.Call == "" || t.Call == c.Call) && (t.Node == "" || t.Node == c.Node) &&
		(t.Volume.ID == "" || t.Volume.Canonical() == c.Volume || t.Volume.Canonical() == s.names[c.disk])
}

// Calls counts the calls since the last [Storage.ResetCalls], failed ones too.
func (s *Storage) Calls(which Tally) (count int) {
	defer s.lock()()
	for c, n := range s.calls {
		if s.matches(which, c) {
			count += n
		}
	}
	return count
}

// ResetCalls sets the counts to zero.
func (s *Storage) ResetCalls() {
	defer s.lock()()
	clear(s.calls)
}

// Disks returns every disk that was ever known, sorted.
func (s *Storage) Disks() []Disk {
	defer s.lock()()
	return slices.SortedFunc(maps.Keys(s.disks), compareDisks)
}

func compareDisks(a, b Disk) int {
	return cmp.Or(cmp.Compare(a.Plugin, b.Plugin), cmp.Compare(a.ExternalID, b.ExternalID))
}

// Attached returns the external node IDs that a disk is attached to, sorted.
func (s *Storage) Attached(d Disk) []string {
	return s.list(d, structs.CallAttach, func(e *effect) string { return e.machine })
}

// Staged returns a disk's staging paths, on all machines, sorted.
func (s *Storage) Staged(d Disk) []string {
	return s.list(d, structs.CallStage, func(e *effect) string { return e.path })
}

// Mounts returns a disk's target paths, on all machines, sorted.
func (s *Storage) Mounts(d Disk) []string {
	return s.list(d, structs.CallMount, func(e *effect) string { return e.path })
}

func (s *Storage) list(d Disk, kind structs.Call, field func(*effect) string) []string {
	defer s.lock()()
	var values []string
	for e := range cmp.Or(s.disks[d], new(disk)).of(kind) {
		values = append(values, field(e))
	}
	slices.Sort(values)
	return values
}

type systemClock struct{}

func (systemClock) Now() time.Time                  { return time.Now() }
func (systemClock) After(d time.Duration, f func()) { time.AfterFunc(d, f) }

func (systemClock) Await(ctx context.Context, _, until time.Time) error {
	select {
	case <-time.After(time.Until(until)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
