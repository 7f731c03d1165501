package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func failure(reason structs.Reason, format string, args ...any) *api.Error {
	return &api.Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// asFailure gives any error the form in which a client gets it.
func asFailure(err error) *api.Error {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return known
	}
	if refusal, ok := errors.AsType[*structs.Refusal](err); ok {
		return &api.Error{Reason: refusal.Reason, Message: refusal.Message, Faults: refusal.Faults}
	}
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failure(api.ReasonTooLarge, "the request's body is larger than %s", api.Size(large.Limit))
	}
	switch {
	case errors.Is(err, volclaim.ErrUnknownOutcome): // First, as all the others promise that nothing changed.
		return failure(api.ReasonUnknownOutcome, "%v; the same request is safe to repeat", err)
	case errors.Is(err, context.DeadlineExceeded):
		return failure(api.ReasonUnavailable, "this server got no answer from a leader in time: %v", err)
	case errors.Is(err, volclaim.ErrNotLeader):
		return failure(api.ReasonNotLeader, "%v", err)
	case errors.Is(err, volclaim.ErrClosed), errors.Is(err, state.ErrHalted), errors.Is(err, context.Canceled):
		return failure(api.ReasonUnavailable, "%v", err)
	case errors.Is(err, state.ErrGap):
		return failure(api.ReasonGap, "%v", err)
	}
	return failure(api.ReasonInternal, "%v", err)
}

// outcomeOf is one word for the log.
func outcomeOf(err error) string {
	if err == nil {
		return "applied"
	}
	return string(asFailure(err).Reason)
}

// fail sends an error as the whole answer, if there is one.
func fail(w http.ResponseWriter, err error) {
	if err == nil {
		return
	}
	if errors.Is(err, api.ReasonUnauthorized) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="volclaim"`)
	}
	// The request's body may be unread. On a connection that it keeps, net/http would wait for that.
	w.Header().Set("Connection", "close")
	asFailure(err).Write(w)
}
