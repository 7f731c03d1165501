package api

import (
	"encoding/json"
	"net/http"

	"github.com/volclaim/volclaim/structs"
)

// statuses lacks the reasons of the state's own refusals, which are conflicts.
var statuses = map[structs.Reason]int{
	structs.ReasonInvalid: http.StatusBadRequest,
	ReasonUnauthorized:    http.StatusUnauthorized,
	ReasonReadOnly:        http.StatusForbidden,
	ReasonForbidden:       http.StatusForbidden,
	ReasonNotFound:        http.StatusNotFound,
	ReasonGap:             http.StatusGone,
	ReasonTooLarge:        http.StatusRequestEntityTooLarge,
	ReasonInternal:        http.StatusInternalServerError,
	ReasonNoServer:        http.StatusNotImplemented,
	ReasonNotLeader:       http.StatusServiceUnavailable,
	ReasonUnavailable:     http.StatusServiceUnavailable,
	ReasonUnknownOutcome:  http.StatusGatewayTimeout,
}

// Status returns the HTTP status that goes with the error.
func (e *Error) Status() int {
	if status, ok := statuses[e.Reason]; ok {
		return status
	}
	return http.StatusConflict
}

// Write sends the error as the whole answer.
func (e *Error) Write(w http.ResponseWriter) { Write(w, e.Status(), e) }

// Write sends a body as JSON.
func Write[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has gone.
}
