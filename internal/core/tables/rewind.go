package tables

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/format"
)

// maxLostNodes keeps the command that names them small. The operator vouches for the rest anyway.
const maxLostNodes = 2000

// Rewind is what a running store remembers of a state in whose place an older one was installed.
type Rewind struct {
	// FromIndex is the index of the state that was replaced, and ToIndex that of the older one.
	FromIndex, ToIndex uint64

	// Level is the higher of their format levels.
	Level format.Level

	// LostNodes were in the state that was replaced, and are not in the older one.
	LostNodes []string

	resumedAt Time // of the older state
}

// NoteRewind sets t.Rewind, for a state that is about to be installed in place of last.
//
// Raft itself installs only later states of the same cluster. Any other is a backup, and unless
// it was made ready by a restore into maintenance, nothing in it says that it is out of date.
func (t *Tables) NoteRewind(last *Tables) {
	older := t.Index < last.Index
	foreign := last.NamePrefix != "" && t.NamePrefix != last.NamePrefix
	restored := t.RestoredIndex > last.Index || t.RestoredIndex == t.Index && t.Index > 0
	t.Rewind = last.Rewind
	if restored {
		t.Rewind = nil
	} else if older || foreign {
		t.Rewind = t.rewindFrom(last)
	}
	t.ForgetRewind()
}

func (t *Tables) rewindFrom(last *Tables) *Rewind {
	r := &Rewind{FromIndex: last.Index, ToIndex: t.Index, Level: max(last.Format(), t.Format()), resumedAt: t.ResumedAt}
	if earlier := last.Rewind; earlier != nil {
		r.Level, r.LostNodes = max(r.Level, earlier.Level), slices.Clone(earlier.LostNodes)
	}
	for n := range last.Nodes().All {
		if t.Node(n.Ref.ID) == nil && len(r.LostNodes) < maxLostNodes {
			r.LostNodes = append(r.LostNodes, n.Ref.ID)
		}
	}
	return r
}

// ForgetRewind clears t.Rewind once the log has dealt with it, so that a later leader does not do so again.
func (t *Tables) ForgetRewind() {
	r := t.Rewind
	if r == nil {
		return
	}
	hadMaintenance := t.Maintenance != nil || t.ResumedAt != r.resumedAt
	if t.RestoredIndex > r.ToIndex || hadMaintenance && !r.Level.ChecksRestores() {
		t.Rewind = nil
	}
}
