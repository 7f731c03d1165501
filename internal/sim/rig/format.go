package rig

import (
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

// OldestLevel is the lowest format level that a watcher runs at.
const OldestLevel = 2

// CheckLevel refuses a format level that no test can run at.
func CheckLevel(level int) error {
	if level < OldestLevel || level > structs.FormatLevel {
		return fmt.Errorf("nothing runs at format level %d; give %d to %d, or leave it out for the newest", level, OldestLevel, structs.FormatLevel)
	}
	return nil
}

// found gives an empty state its format level, as a founding server does. The
// entry is not counted.
func (r *Rig) found(level int) {
	entry, err := fsm.Encode(r.wallClock(), structs.RaiseFormat{Level: level})
	if err == nil {
		err = r.commit(entry).Err()
	}
	if err != nil {
		r.breakf("founding the cluster at format level %d: %w", level, err)
	}
}

// SetFormat raises the format level. Before any other command, it founds the
// cluster at that level instead, which may then be a lower one.
func (r *Rig) SetFormat(level int) error {
	if r.commanded || r.base != nil || CheckLevel(level) != nil {
		return r.Do(structs.RaiseFormat{Level: level})
	}
	if r.shared {
		return errors.New("the format level has to be set before the engine is in use")
	}
	r.depose()
	r.machine = fsm.New() // The old one would take an empty state for a backup.
	r.entries, r.verified, r.commanded = nil, 0, true
	r.found(level)
	r.elect()
	r.counted = 0
	return nil
}
