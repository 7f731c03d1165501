// Package rig runs the real FSM, store, watcher and scheduler on a fake clock,
// an in-memory log and simulated storage. One thing happens at a time, so equal
// inputs give equal runs. The test kit, the scenario runner and the seeded
// simulation are built on it.
package rig

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Config is optional throughout.
type Config struct {
	// State is where to start. Storage is set up to match it.
	State *state.Snapshot

	// Level is the format level at which a cluster with no State is founded. The
	// default is the newest.
	Level int

	// KeepFailing makes each call that is failing in State go on failing, with
	// the same error, until [Rig.Heal].
	KeepFailing bool

	// Wrap is given the simulated drivers, and returns those to use.
	Wrap func(Drivers) Drivers

	// Log is told what happens, and how long after the start.
	Log func(elapsed time.Duration, event string)
}

// Drivers are what the watcher calls.
type Drivers struct {
	ControllerDriver structs.ControllerDriver
	NodeDriver       structs.NodeDriver
	Fencer           structs.Fencer
}

// Rig is a cluster of one, for one goroutine at a time.
type Rig struct {
	Storage *storagesim.Storage

	cfg     Config
	drivers Drivers
	random  *rand.PCG
	machine *fsm.FSM
	shared  bool // the machine has been handed out
	broken  error
	names   names

	// kept has the disks of volumes that were deregistered, which stay with no record.
	kept map[storagesim.Disk]bool

	// overwritten is the state that a restore has replaced, until [Rig.Recover]. It
	// stands for all that the host and its operators know.
	backup, overwritten *state.Snapshot

	clock
	leader
	journal
	inventory
	decider
}

// New returns a rig with a leader. Close it.
func New(cfg Config) *Rig {
	r := &Rig{cfg: cfg, machine: fsm.New(), random: rand.NewPCG(1, 2), names: names{}, inventory: newInventory()}
	r.base, r.paths, r.kept = cfg.State, map[string]bool{}, map[storagesim.Disk]bool{}
	r.mounted = map[structs.VolumeKey]uint64{}
	r.start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	if cfg.State != nil {
		r.machine.Install(cfg.State)
		r.start = cmp.Or(cfg.State.Time(), r.start)
		r.random.Seed(cfg.State.Index(), 3) // so that no epoch repeats the state's
	}
	r.now = r.start

	storage := storagesim.Config{Clock: storageClock{r}, Crash: r.crash, HandsOver: true}
	if cfg.Log != nil {
		storage.Log = func(event string) { r.logf("%s", event) }
	}
	r.Storage = storagesim.New(storage)
	r.drivers = Drivers{r.Storage, r.Storage, r.Storage}
	if cfg.Wrap != nil {
		r.drivers = cfg.Wrap(r.drivers)
	}
	if cfg.State == nil {
		r.found(cmp.Or(cfg.Level, structs.FormatLevel))
	}
	r.preset()
	r.elect()
	r.counted = 0
	return r
}

// Close ends the watcher and its calls.
func (r *Rig) Close() { r.depose() }

// Err returns the promises that were broken so far, or nil.
func (r *Rig) Err() error { return errors.Join(r.broken, r.Storage.Err(), r.misfired()) }

func (r *Rig) breakf(format string, args ...any) {
	if r.broken == nil {
		r.broken = fmt.Errorf(format, args...)
	}
}

func (r *Rig) logf(format string, args ...any) {
	if r.cfg.Log != nil {
		r.cfg.Log(r.Elapsed(), fmt.Sprintf(format, args...))
	}
}

// Snapshot returns the present state, as of the fake time. Should the FSM have
// halted, it is the last state before that, and Err says so.
func (r *Rig) Snapshot() *state.Snapshot {
	if snap, err := r.machine.Store().Snapshot(); err == nil {
		r.last = snap
	}
	return r.last.At(r.wallClock())
}

// FSM returns the state machine, which stays the same from then on.
func (r *Rig) FSM() *fsm.FSM {
	r.shared = true
	return r.machine
}

func (r *Rig) tables() *tables.Tables { return tables.Of(r.Snapshot()) }

// Mark resets the counts of calls and entries.
func (r *Rig) Mark() {
	r.Storage.ResetCalls()
	r.counted = 0
}
