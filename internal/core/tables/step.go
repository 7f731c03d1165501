package tables

// Progress is what is known of a step's effect.
type Progress uint8

// A step is undone, done, or somewhere between.
const (
	Undone Progress = iota
	Maybe
	Done
)

// Direction tells a call from its opposite.
type Direction uint8

// Up is attach, stage or mount; Down is detach, unstage or unmount.
const (
	Idle Direction = iota
	Up
	Down
)

// Step is the record of one pair of opposite calls, such as attach and detach.
type Step struct {
	Progress Progress `cbor:"1,keyasint,omitempty"`

	// Intent is the call that the watcher may be making at this moment.
	//
	// Invariant: only a checkpoint ends an intent, and the opposite one cannot begin
	// before that. Nobody but the watcher can know that the call is not in flight.
	Intent Direction `cbor:"2,keyasint,omitempty"`

	// Vouched says that someone has undone the step by hand. The next
	// checkpoint believes it, unless a call upward may have landed since.
	Vouched bool `cbor:"3,keyasint,omitempty"`

	// Repeat asks for an extra: one more call in the direction that is confirmed
	// already, in case storage has drifted. Its failure blocks nothing.
	Repeat Direction `cbor:"7,keyasint,omitempty"`

	// Until these times, an unanswered call in that direction may still land.
	//
	// Invariant: no call in the opposite direction begins before then. Otherwise a
	// late attach could land after the detach, and the disk would be attached with no record.
	UpUntil   Time `cbor:"4,keyasint,omitempty"`
	DownUntil Time `cbor:"5,keyasint,omitempty"`

	// Failure is that of the intended call.
	Failure *Failure `cbor:"6,keyasint,omitempty"`
}

// MayExist reports whether the step has to be undone at teardown.
func (s Step) MayExist() bool { return s.Progress != Undone || s.Intent == Up }

// Repeats reports whether an extra in that direction is asked for.
func (s Step) Repeats(d Direction) bool {
	return s.Repeat == d && (d == Up && s.Progress == Done || d == Down && s.Progress == Undone)
}

// IntendsExtra reports whether the intended call is an extra.
func (s Step) IntendsExtra() bool { return s.Repeats(s.Intent) }

// NeedsCheckpoint reports whether s has something that only a checkpoint can clear:
// a vouching, or an intent that has lost its purpose. wanted says whether the step
// is still to be set up, or if an extra is intended, whether that is still of use.
func (s Step) NeedsCheckpoint(wanted bool) bool {
	switch {
	case s.Vouched:
		return true
	case s.Intent == Up || s.IntendsExtra():
		return !wanted
	}
	return s.Intent == Down && s.Progress == Undone
}

// Doubt takes a step that was confirmed back to "may have begun".
func (s *Step) Doubt() {
	if s.Progress == Done {
		s.Progress = Maybe
	}
}

// Failure is the last of a series of failed attempts at one call.
type Failure struct {
	Error    string `cbor:"1,keyasint,omitempty"`
	Attempts int    `cbor:"2,keyasint,omitempty"`
	Since    Time   `cbor:"3,keyasint,omitempty"` // of the first attempt
	NextTry  Time   `cbor:"4,keyasint,omitempty"`

	// Index is where it was recorded. If the leader, the node or the plugin is
	// newer than that, the call is worth trying before NextTry.
	Index uint64 `cbor:"5,keyasint,omitempty"`

	// Controller took the call, and Unanswered says that its outcome is unknown.
	// That controller alone then knows of the call, so the retry goes there too.
	Controller string `cbor:"6,keyasint,omitempty"`
	Unanswered bool   `cbor:"7,keyasint,omitempty"`

	// MendedAt is when the steps beneath were last asked to be repeated. Mending says
	// that no rebuild has followed those repeats yet.
	MendedAt Time `cbor:"8,keyasint,omitempty"`
	Mending  bool `cbor:"9,keyasint,omitempty"`
}
