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

// The rest are the transitions of a step.

// Intend records that the watcher may make a call from now on.
func (s *Step) Intend(d Direction) { s.Intent = d }

// Withdraw ends the intent, and keeps what is known of the attempts at it.
func (s *Step) Withdraw() { s.Intent = Idle }

// Attempt notes that the intended call may have had an effect. An extra cannot undo
// what it repeats.
func (s *Step) Attempt() {
	if !s.IntendsExtra() && (s.Intent == Up || s.Progress == Done) {
		s.Progress = Maybe
	}
}

// MayLand notes that an unanswered call may take effect until some time. It reports whether
// that is news of a call upward, which overtakes what anyone vouched for before.
func (s *Step) MayLand(d Direction, until Time) bool {
	if d == Down {
		s.DownUntil = max(s.DownUntil, until)
		return false
	}
	if until <= s.UpUntil {
		return false
	}
	s.UpUntil, s.Vouched = until, false
	return true
}

// EndDeadlines ends the deadlines that are no later than over. It reports whether one
// was that of a call upward.
func (s *Step) EndDeadlines(over Time) (up bool) {
	if s.UpUntil != 0 && s.UpUntil <= over {
		s.UpUntil, up = 0, true
	}
	if s.DownUntil <= over {
		s.DownUntil = 0
	}
	return up
}

// Fail records a failed attempt. The intent stays, and the call waits out a backoff.
func (s *Step) Fail(f *Failure) { s.Failure = f }

// Retry has the intended call made again at once, with its failures forgotten.
func (s *Step) Retry() { s.Failure = nil }

// EndBackoff makes the next attempt due at once. The failures so far still count.
func (s *Step) EndBackoff() {
	if s.Failure != nil && s.Failure.NextTry != 0 {
		s.Failure = new(*s.Failure)
		s.Failure.NextTry = 0
	}
}

// Confirm records that the step is set up. A call downward may still land.
func (s *Step) Confirm() {
	s.Progress, s.Intent, s.Repeat, s.Failure = Done, Idle, Idle, nil
}

// Undo records that the step is torn down. A copy of that call may still land.
func (s *Step) Undo() { *s = Step{DownUntil: s.DownUntil} }

// Adopt takes the host's word that the step is set up. A call upward may still land.
func (s *Step) Adopt() { *s = Step{Progress: Done, UpUntil: s.UpUntil} }

// AskForExtra asks for one more call in a direction, if that is the confirmed one.
func (s *Step) AskForExtra(d Direction) {
	if asked := (Step{Progress: s.Progress, Repeat: d}); asked.Repeats(d) {
		s.Repeat = d
	}
}

// EndExtra follows any answer to an extra. It is made once, whatever comes of it.
func (s *Step) EndExtra() { s.Intent, s.Repeat = Idle, Idle }

// Doubt takes a step that was confirmed back to "may have begun".
func (s *Step) Doubt() {
	if s.Progress == Done {
		s.Progress = Maybe
	}
}

// Suspect takes a step that was undone forward to "may have begun".
func (s *Step) Suspect() {
	if s.Progress == Undone {
		s.Progress = Maybe
	}
}

// Vouch takes someone's word that the step is undone. Nobody can know that while an
// unanswered call may still do it again.
func (s *Step) Vouch(m *Meta) {
	if s.MayExist() && !m.Unsettled(s.UpUntil, m.Now) {
		s.Vouched = true
	}
}

// Tidy believes what was vouched for, and ends the intent. No call may be in flight.
func (s *Step) Tidy() {
	if s.Vouched {
		s.Progress = Undone
	}
	s.Vouched, s.Intent, s.Failure = false, Idle, nil
}

// Forget follows a restore. The backup's calls are long over, whatever came of them, and
// what was vouched for may have been done again since.
func (s *Step) Forget() {
	if s.Intent != Idle {
		s.Attempt()
	}
	s.Intent, s.Vouched, s.Failure, s.DownUntil = Idle, false, nil, 0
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

// Unsettled reports whether the call that a deadline stands for may still take effect.
// Its date proves nothing, as a clock can step: the watcher counts the settle time on
// its monotonic clock, and then ends the deadline with a checkpoint.
func (m *Meta) Unsettled(deadline, now Time) bool {
	if m.Format().CountsSettleTime() {
		return deadline != 0
	}
	return deadline > now
}
