package raftnode

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// MaxRequest is the limit of an entry, a request and a response, in bytes.
const MaxRequest = wire.MaxBody

// An error never matches both ErrUnknownOutcome and one of ErrNotLeader, ErrClosed and ErrTooLarge.
var (
	// ErrNotLeader means that this node does not lead, and that the call certainly had no effect.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrUnknownOutcome means that the call may have taken effect, or may yet.
	ErrUnknownOutcome = errors.New("the outcome is unknown")
	// ErrClosed means that the node was closed or has failed, and that the call certainly had no effect.
	ErrClosed = errors.New("volclaim is closed")
	// ErrFailed means that the node's storage failed or its FSM halted. The error wraps the cause.
	ErrFailed = errors.New("the raft node has failed")
	// ErrTooLarge means that an entry or a request is longer than [MaxRequest].
	ErrTooLarge = wire.ErrTooLarge
	// ErrDirInUse means that another node, in this process or another, has the directory open.
	ErrDirInUse = errors.New("in use by another server")
)

// stoppedError is what a failed node answers to a call that it did not begin.
type stoppedError struct{ error }

func (e stoppedError) Unwrap() error        { return e.error }
func (e stoppedError) Is(target error) bool { return target == ErrClosed }

// unknownOutcome marks cause as having struck after the call was under way.
// It hides what would tell the caller that the call had no effect.
func unknownOutcome(cause error) error {
	if stopped, ok := errors.AsType[stoppedError](cause); ok {
		cause = stopped.error
	}
	if errors.Is(cause, ErrClosed) || errors.Is(cause, ErrNotLeader) || errors.Is(cause, ErrTooLarge) {
		return fmt.Errorf("%w: %s", ErrUnknownOutcome, cause.Error())
	}
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, cause)
}

// panicError is a panic that was kept from the host.
type panicError struct {
	value string
	stack []byte
}

func (e *panicError) Error() string { return "panic: " + e.value }

// contain runs f, and turns a panic into an error. That includes a memory
// fault, which is how bolt meets a truncated or unreadable file.
func contain(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = &panicError{value: fmt.Sprint(r), stack: debug.Stack()}
		}
	}()
	return f()
}
