package rig

import (
	"cmp"
	"errors"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// decider makes a test's decisions, as of the present or of an earlier look.
type decider struct {
	looked uint64 // the index at the last look
	late   bool   // the decision in hand is as of that

	// mounted has the last index at which each volume was handed to an allocation.
	mounted map[structs.VolumeKey]uint64
}

// Look notes the present state, for a decision that commits later.
func (r *Rig) Look() { r.looked = r.Snapshot().Index() }

// HasLooked reports whether there was a look.
func (r *Rig) HasLooked() bool { return r.looked != 0 }

// Late takes a step whose decisions are as of the last look.
func (r *Rig) Late(step func(*Rig) error) error {
	if !r.HasLooked() {
		return errors.New(`a late decision needs an earlier "look"`)
	}
	r.late = true
	defer func() { r.late = false }()
	return step(r)
}

// OptionalDecision returns one for a command that can do without, if the format level allows it.
func (r *Rig) OptionalDecision() *structs.Decision {
	if !r.tables().Format().ChecksDecisions() {
		return nil
	}
	return new(structs.Decision)
}

// decided fills in what the decisions leave out.
func (r *Rig) decided(commands []structs.Command) []structs.Command {
	asOf := r.Snapshot().Index()
	if r.late {
		asOf = r.looked
	}
	return command.MapDecisions(commands, func(d structs.Decision) structs.Decision {
		return structs.Decision{By: cmp.Or(d.By, "operator"), Why: cmp.Or(d.Why, "a test"), AsOf: cmp.Or(d.AsOf, asOf)}
	})
}

// judgeDecisions demands of accepted commands that none has begun to remove a volume that
// was handed to an allocation after it was looked at.
func (r *Rig) judgeDecisions(before *tables.Tables, commands []structs.Command) {
	for _, c := range commands {
		d, decided := command.DecisionOf(c)
		deregistration, deregisters := c.(structs.Deregister)
		_, deletes := c.(structs.DeleteVolume)
		if !decided || !before.Format().ChecksDecisions() || !deletes && (!deregisters || deregistration.Force != nil) {
			continue
		}
		key := command.SubjectsOf(c).Volume.Canonical()
		was, is := before.Volume(key), r.tables().Volume(key)
		if was != nil && (is == nil || is.Status != was.Status) && r.mounted[key] > d.AsOf {
			r.breakf("%v went through, although the volume was mounted after the decision", c)
		}
	}
}

// mayCommitLate reports whether a copy of a command is safe at any later time, as its
// decision says what it rests on. Level 2 does not check that of a deregistration.
func (r *Rig) mayCommitLate(c structs.Command) bool {
	_, decided := command.DecisionOf(c)
	_, starts := c.(structs.StartMaintenance)
	_, deregisters := c.(structs.Deregister)
	return decided && !starts && (!deregisters || r.tables().Format().ChecksDecisions())
}
