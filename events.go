package volclaim

import (
	"context"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// EventQuery says where a stream of events resumes.
type EventQuery struct {
	// After is the index of the last event seen, or of a snapshot.
	After uint64

	// Limit ends the answer with the index at which it has so many events. The
	// events of one index are never split, so there may be more. Zero asks for
	// all that the server holds.
	Limit int
}

// Events returns the next events of claims, volumes and snapshots, in order, and blocks
// until there are some. A read on this server that follows shows their state, or a later one.
//
// A server holds the last 16,384 events or more, and none from before a restore. Asking
// for older ones gives [state.ErrGap]: read a snapshot and go on from its index.
func (e *Engine) Events(ctx context.Context, query EventQuery) (events []structs.Event, err error) {
	if query.Limit < 0 {
		return nil, &structs.Refusal{Reason: structs.ReasonInvalid, Message: "invalid query: Limit is negative"}
	}
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	var failure error
	_, err = e.waitUntil(ctx, tables.EventsTopic, func(snap *state.Snapshot) bool {
		events, failure = tables.Of(snap).Events.After(query.After, query.Limit)
		return len(events) > 0 || failure != nil
	})
	if err != nil {
		return nil, err
	}
	return events, failure
}

// History returns the events that this server still holds of a volume, its claims
// and its snapshots, oldest first. It does not wait, and never gives [state.ErrGap].
func (e *Engine) History(_ context.Context, volume structs.VolumeKey) ([]structs.Event, error) {
	snap, err := e.snapshot()
	if err != nil {
		return nil, err
	}
	return tables.Of(snap).Events.OfVolume(volume.Canonical()), nil
}
