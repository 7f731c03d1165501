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

	// Intent is the call that the watcher may be making at this moment. Only
	// the watcher can know that it is not, so only its checkpoint ends an
	// intent, and the opposite one cannot begin before that.
	Intent Direction `cbor:"2,keyasint,omitempty"`

	// Vouched says that someone has undone the step by hand. The next
	// checkpoint believes it, unless a call upward may have landed since.
	Vouched bool `cbor:"3,keyasint,omitempty"`

	// Until these times, an unanswered call in that direction may still land.
	UpUntil   Time `cbor:"4,keyasint,omitempty"`
	DownUntil Time `cbor:"5,keyasint,omitempty"`

	// Failure is that of the intended call.
	Failure *Failure `cbor:"6,keyasint,omitempty"`
}

// MayExist reports whether the step has to be undone at teardown.
func (s Step) MayExist() bool { return s.Progress != Undone || s.Intent == Up }

// NeedsCheckpoint reports whether s holds something that only a checkpoint can clear: a
// vouching, or an intent that has lost its purpose.
func (s Step) NeedsCheckpoint(wanted bool) bool {
	return s.Vouched || s.Intent == Up && !wanted || s.Intent == Down && s.Progress == Undone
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
}
