package rig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
)

// Intent is what a test says of a fault, so that one with a slip in it is noticed.
type Intent struct {
	// Label names the fault in messages, for example by its file and line.
	Label string

	// Never says that the fault is meant not to fire. If it does, [Rig.Err] says so.
	Never bool

	// Optional says that it may fire or not.
	Optional bool
}

// Mishap is a way for a commit to go wrong.
type Mishap string

// The mishaps. A host repeats a command until it has an answer, so for a host's
// command each comes down to its being committed twice.
const (
	Dropped        Mishap = "error"          // not committed, and an error
	Unacknowledged Mishap = "unacknowledged" // committed, and an error
	Delayed        Mishap = "late"           // an error, and committed after the delay
	Twice          Mishap = "twice"          // committed, and again after the delay
)

// LogFault makes commits go wrong: so many, or if Times is zero, all until Heal.
type LogFault struct {
	How   Mishap
	Delay time.Duration
	Times int

	fired int
}

var errLog = errors.New("leadership was lost while committing")

// declaredFault is a fault that a test asked for. It is kept after Heal.
type declaredFault struct {
	Intent
	calls storagesim.Tally
	fired func() bool
}

// Fail adds a fault of storage.
func (r *Rig) Fail(f storagesim.Fault, intent Intent) error {
	ways := slices.Concat(storagesim.PlainWays, storagesim.TimedWays)
	if f.How != "" && !slices.Contains(ways, f.How) || f.Delay < 0 || f.Times < 0 {
		return fmt.Errorf("the kind must be one of %v, and no number negative", ways)
	}
	if f.Call != "" && !slices.Contains(storagesim.Calls, f.Call) {
		return fmt.Errorf("the call must be one of %v", storagesim.Calls)
	}
	r.declared = append(r.declared, declaredFault{intent, f.Tally, r.Storage.Fail(f)})
	return nil
}

// FailLog adds a fault of the log.
func (r *Rig) FailLog(f LogFault, intent Intent) {
	r.logFaults = append(r.logFaults, &f)
	r.declared = append(r.declared, declaredFault{Intent: intent, fired: func() bool { return f.fired > 0 }})
}

// Heal removes all faults, of storage and of the log.
func (r *Rig) Heal() {
	r.HealLog()
	r.Storage.Heal()
}

// HealLog removes the faults of the log only.
func (r *Rig) HealLog() { r.logFaults = nil }

func (r *Rig) takeLogFault() LogFault {
	if len(r.logFaults) == 0 {
		return LogFault{}
	}
	f := r.logFaults[0]
	f.fired++
	if f.fired == f.Times {
		r.logFaults = r.logFaults[1:]
	}
	return *f
}

// Unfired returns an error for each fault that has tested nothing so far: it
// has not fired although it was meant to, or it names something unknown. Ask at
// the end of a test, since a fault may come before the things that it names.
func (r *Rig) Unfired() []error {
	var unfired []error
	for _, f := range r.declared {
		if f.fired() {
			continue
		}
		if err := r.knownCalls(f.calls); err != nil {
			unfired = append(unfired, fmt.Errorf("%s: the fault never fired: %w", f.Label, err))
		} else if !f.Never && !f.Optional {
			unfired = append(unfired, fmt.Errorf(`%s: the fault never fired; if it is meant not to, mark it as "never"`, f.Label))
		}
	}
	return unfired
}

// misfired returns an error if a fault has fired that was meant not to.
func (r *Rig) misfired() error {
	for _, f := range r.declared {
		if f.Never && f.fired() {
			return fmt.Errorf("%s: the fault was meant never to fire, and has", f.Label)
		}
	}
	return nil
}

// Calls counts the calls since [Rig.Mark], failed ones too.
func (r *Rig) Calls(which storagesim.Tally) (int, error) {
	if which.Call != "" && !slices.Contains(storagesim.Calls, which.Call) {
		return 0, fmt.Errorf("the call must be one of %v", storagesim.Calls)
	}
	return r.Storage.Calls(which), r.knownCalls(which)
}

// knownCalls is [Rig.Known] for the volume and the node that select some calls.
func (r *Rig) knownCalls(which storagesim.Tally) error {
	var volume, node error
	if which.Volume.ID != "" {
		volume = r.Known(KindVolume, which.Volume.String())
	}
	if which.Node != "" {
		node = r.Known(KindNode, which.Node)
	}
	return cmp.Or(volume, node)
}
