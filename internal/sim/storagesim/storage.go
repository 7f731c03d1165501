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
}

// Storage implements both drivers and the fencer.
type Storage struct {
	cfg Config

	mu sync.Mutex

	// tick orders calls and events. What began before a fence, a deletion or
	// a forced release is excused by it.
	tick uint64

	plugins     map[string]structs.Plugin
	nodes       map[string]*node // by ID, the newest record
	records     []*node
	allocations map[string]*allocation
	disks       map[Disk]*disk
	names       map[Disk]structs.VolumeKey
	limits      map[machine]int
	givenUp     map[string]bool // target paths
	patience    time.Duration   // the policy's force-detach-after

	faults     []*Fault
	underway   []*call
	calls      map[tallied]int
	violations []error
}

// New returns an empty storage.
func New(cfg Config) *Storage {
	if cfg.Clock == nil {
		cfg.Clock = systemClock{}
	}
	return &Storage{
		cfg: cfg, plugins: map[string]structs.Plugin{}, nodes: map[string]*node{}, allocations: map[string]*allocation{},
		disks: map[Disk]*disk{}, limits: map[machine]int{}, names: map[Disk]structs.VolumeKey{}, givenUp: map[string]bool{}, calls: map[tallied]int{},
	}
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

// Disks returns every disk that was ever used, in no order.
func (s *Storage) Disks() []Disk {
	defer s.lock()()
	return slices.Collect(maps.Keys(s.disks))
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
	for e := range s.disk(d).of(kind) {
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
