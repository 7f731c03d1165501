package watcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/structs"
)

// returnGrace is how long a driver has to return once its context has ended.
const returnGrace = time.Second

// invocation is one call to a driver.
type invocation struct {
	key     key
	call    structs.Call
	timeout time.Duration

	// late is for a driver that returns after its job has given up on it. It may be nil.
	late lateReport
}

// lateReport returns the command that tells the log of a late answer, or nil. It is
// given the key's record and the time, as the watcher that is in charge by then has them.
type lateReport func(a answer, r *record, now moment) structs.Command

// answer is how a call ended. It keeps nothing of the driver's own, whose error
// values are code that may panic too.
type answer struct {
	err      *structs.DriverError // nil for success
	timedOut bool

	// overdue says that the driver has not returned, so err is not its own.
	overdue bool
}

func failure(err error) answer {
	return answer{err: structs.NewDriverError(err), timedOut: errors.Is(err, context.DeadlineExceeded)}
}

func (a answer) is(kind error) bool { return errors.Is(a.err.Err(), kind) }

// missing is the error of a call that there is no driver for.
func missing(what string) error {
	return fmt.Errorf("the leader has no %s configured: %w, %w", what, structs.ErrNoEffect, structs.ErrPermanent)
}

// invoke runs a driver's code, which may panic or ignore its context. The result
// is the zero value unless the call succeeded.
func invoke[R any](w *Watcher, in invocation, call func(context.Context) (R, error)) (R, answer) {
	var none, result R
	if w.ctx.Err() != nil || !w.running.begin(in.key, in.call, w.clock.now().wall) {
		return none, failure(fmt.Errorf("the call was not made: %w", ErrSuperseded))
	}
	ctx, cancel := seam.Of(&w.cfg).WithTimeout(w.ctx, in.timeout)
	defer cancel()

	answered := make(chan answer, 1)
	go func() {
		a := failure(errGoexit)
		defer func() {
			if cause := recover(); cause != nil {
				a = failure(fmt.Errorf("the driver panicked: %v", cause))
			}
			w.running.end(in.key, a, answered, in.late)
		}()
		r, err := call(ctx)
		result, a = r, failure(err)
	}()

	var a answer
	select {
	case a = <-answered:
	case <-ctx.Done():
		select {
		case a = <-answered:
		case <-time.After(returnGrace):
			if w.running.giveUp(in.key, answered) {
				a := failure(fmt.Errorf("no answer within %v, and the driver ignores its context: %w", in.timeout, ctx.Err()))
				a.overdue = true
				return none, a
			}
			a = <-answered
		}
	}
	if a.err == nil {
		return result, a
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		a.err.Message, a.timedOut = fmt.Sprintf("no answer within %v: %s", in.timeout, a.err.Message), true
	}
	return none, a
}

var errGoexit = errors.New("the driver's goroutine exited")
