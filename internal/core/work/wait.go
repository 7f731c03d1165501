package work

import "github.com/volclaim/volclaim/internal/core/tables"

// Wait is a wait that time alone ends. The zero value is none.
type Wait struct {
	Kind  WaitKind
	Until tables.Time
}

// WaitKind says what is waited for.
type WaitKind uint8

// The kinds of wait.
const (
	NoWait   WaitKind = iota
	Settling          // until an unanswered call can no longer land
	Backoff           // until a failed call is tried again
	Patience          // until the policy gives up on a silent machine
)
