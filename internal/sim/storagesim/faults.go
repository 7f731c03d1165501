package storagesim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// How is a way for a call to go wrong.
type How string

// The ways.
const (
	Error    How = "error"     // refused, with no effect
	NotFound How = "not-found" // likewise
	Denied   How = "denied"    // likewise
	Partial  How = "partial"   // takes effect, and fails as finished
	Hang     How = "hang"      // no answer and no effect
	Slow     How = "slow"      // takes effect and answers after the delay
	Tardy    How = "tardy"     // takes effect at once, and answers after the delay
	Late     How = "late"      // times out at once, and takes effect after the delay
	Crash    How = "crash"     // takes effect, and the leader is replaced
	Orphan   How = "orphan"    // the leader is replaced, and it takes effect after the delay
)

var (
	// PlainWays need no delay.
	PlainWays = []How{Error, NotFound, Denied, Partial, Hang, Crash}

	// TimedWays need one.
	TimedWays = []How{Slow, Tardy, Late, Orphan}

	// Calls lists those that are counted, and can be made to fail.
	Calls = []structs.Call{
		structs.CallAttach, structs.CallStage, structs.CallMount,
		structs.CallUnmount, structs.CallUnstage, structs.CallDetach, structs.CallFence,
		structs.CallCreate, structs.CallDelete, structs.CallExpand, structs.CallNodeExpand, structs.CallModify,
		structs.CallSnapshot, structs.CallDeleteSnapshot,
	}
)

// Fault makes matching calls go wrong.
type Fault struct {
	Tally

	// Flags and Secret, if set, select the calls that carry all of these mount
	// flags, and this secret reference.
	Flags  []string
	Secret string

	// How defaults to Error.
	How   How
	Delay time.Duration

	// Times is how many calls it applies to; zero is all until Heal.
	Times int

	// Message, if set, is the text of the refusal that [Error] gives.
	Message string

	fired int
}

var errLost = errors.New("lost with the machine")

// errNotFound is [structs.ErrNotFound], spelled as the fault is.
var errNotFound = notFoundError{}

type notFoundError struct{}

func (notFoundError) Error() string { return string(NotFound) }
func (notFoundError) Unwrap() error { return structs.ErrNotFound }

const never = 100 * 365 * 24 * time.Hour

// Fail adds a fault. The earliest that matches a call applies. The function
// that it returns reports whether this one has applied to any call.
func (s *Storage) Fail(f Fault) (fired func() bool) {
	defer s.lock()()
	s.faults = append(s.faults, &f)
	return func() bool {
		defer s.lock()()
		return f.fired > 0
	}
}

// Heal removes all faults. Calls on their way still land.
func (s *Storage) Heal() {
	defer s.lock()()
	s.faults = nil
}

func (s *Storage) takeFault(tally tallied, c *call) *Fault {
	i := slices.IndexFunc(s.faults, func(f *Fault) bool {
		lacks := func(flag string) bool { return !slices.Contains(c.flags, flag) }
		return s.matches(f.Tally, tally) && !slices.ContainsFunc(f.Flags, lacks) && (f.Secret == "" || f.Secret == c.secret)
	})
	if i < 0 {
		return nil
	}
	f := s.faults[i]
	f.fired++
	if f.fired == f.Times {
		s.faults = slices.Delete(s.faults, i, i+1)
	}
	return f
}

// serve takes a call through its fault, if it has one. apply is its effect.
func (s *Storage) serve(ctx context.Context, kind structs.Call, r request, apply func(*call) error) error {
	clock := s.cfg.Clock
	began := clock.Now()
	c, fault, err := s.begin(kind, r, apply)
	if err != nil {
		return s.fail(c, err)
	}
	if fault == nil {
		return s.land(c)
	}
	answer := make(chan error, 1)
	landLater := func(note string) {
		defer s.lock()()
		s.log(c, errors.New(note))
		clock.After(fault.Delay, func() { answer <- s.land(c) })
	}

	switch fault.How {
	case Hang:
		_ = s.fail(c, errors.New("hangs"))
	case Slow:
		landLater(fmt.Sprint("will take ", fault.Delay))
		if err := clock.Await(ctx, began, began.Add(fault.Delay)); err != nil {
			return err
		}
		if err := <-answer; !errors.Is(err, errLost) {
			return err
		}
	case Tardy:
		err := s.land(c)
		return cmp.Or(clock.Await(ctx, began, began.Add(fault.Delay)), err)
	case Late:
		landLater(fmt.Sprint("times out, and will land in ", fault.Delay))
		return context.DeadlineExceeded
	case Crash:
		defer s.crash()
		return s.land(c)
	case Orphan:
		defer s.crash()
		landLater(fmt.Sprint("will land in ", fault.Delay))
		return context.Canceled
	case NotFound:
		s.denyKnowledge(c)
		return s.fail(c, fmt.Errorf("%w (%w)", errNotFound, structs.ErrNoEffect))
	case Partial:
		if err := s.land(c); err != nil {
			return err
		}
		return s.fail(c, fmt.Errorf("the backend failed after doing the work (%w)", structs.ErrFinished))
	case Denied:
		return s.fail(c, fmt.Errorf("permission denied (%w)", structs.ErrNoEffect))
	case Error, "":
		return s.fail(c, fmt.Errorf("%s (%w)", cmp.Or(fault.Message, "the backend refuses"), structs.ErrNoEffect))
	}
	return clock.Await(ctx, began, began.Add(never))
}

func (s *Storage) crash() {
	if s.cfg.Crash != nil {
		s.cfg.Crash()
	}
}

// Busy reports whether any call may still land.
func (s *Storage) Busy() bool {
	defer s.lock()()
	return len(s.underway) > 0
}
