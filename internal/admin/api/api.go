// Package api holds the forms of version 1 of the JSON API, which package admin
// writes and the command reads. A field may be added, but never renamed or removed.
package api

import (
	"time"

	"github.com/volclaim/volclaim/structs"
)

// AsOf says which state an answer describes.
type AsOf struct {
	Index uint64 `json:"index"`

	// Time is the moment that the answer's durations count to.
	Time time.Time `json:"time"`
}

// List is one page of a list.
type List[T any] struct {
	AsOf
	Items []T `json:"items"`

	// Next is the token of the next page, or empty on the last.
	Next string `json:"next,omitempty"`
}

// Drift is a page of the findings, and the last audit of each plugin.
type Drift struct {
	List[structs.Finding]
	Audits []structs.Audit `json:"audits"`
}

// Item is the answer about one thing.
type Item[T any] struct {
	AsOf
	Item T `json:"item"`
}

// Error is the body of every answer that is not a success.
type Error struct {
	// Reason is that of a refusal, or one of the constants below.
	Reason  structs.Reason `json:"reason"`
	Message string         `json:"message"`
	Faults  []string       `json:"faults,omitempty"`
}

// The reasons that the API adds to those of a refusal.
const (
	ReasonNotFound       structs.Reason = "not-found"
	ReasonReadOnly       structs.Reason = "read-only"
	ReasonUnauthorized   structs.Reason = "unauthorized"
	ReasonForbidden      structs.Reason = "forbidden"
	ReasonTooLarge       structs.Reason = "too-large"
	ReasonNoServer       structs.Reason = "needs-server"
	ReasonNoQuorum       structs.Reason = "no-quorum"
	ReasonNotLeader      structs.Reason = "not-leader"
	ReasonUnavailable    structs.Reason = "unavailable"
	ReasonUnknownOutcome structs.Reason = "unknown-outcome"
	ReasonGap            structs.Reason = "gap"
	ReasonInternal       structs.Reason = "internal"
)

// The reasons that only the command gives.
const (
	ReasonUnreachable structs.Reason = "unreachable"
	ReasonFailed      structs.Reason = "failed"
)

func (e *Error) Error() string { return e.Message }

// Unwrap returns the reason.
func (e *Error) Unwrap() error { return e.Reason }
