package replay

import (
	"errors"
	"fmt"
)

var (
	// ErrDirInUse says that a running server holds the directory.
	ErrDirInUse = errors.New("a running server holds the directory")

	// ErrLogGap says that the source lacks entries that are needed.
	ErrLogGap = errors.New("missing from the log")

	// ErrNotFound is what [Replay.Find] returns at the end of the log.
	ErrNotFound = errors.New("the predicate never turned true")
)

// Error names the index at which a replay cannot go on, or has found a fault.
type Error struct {
	Index uint64

	// Err is the cause. Where one applies, it wraps [ErrLogGap],
	// [fsm.ErrCorrupt], [fsm.ErrNewerFormat] or an unwrap function's error.
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("at index %d: %v", e.Index, e.Err) }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

func errorAt(index uint64, format string, args ...any) error {
	return &Error{Index: index, Err: fmt.Errorf(format, args...)}
}
