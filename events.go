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

// Events returns the next claim events, in order, and blocks until there are
// some. A read on this server that follows shows their state, or a later one.
//
// If they are no longer held, the error is [state.ErrGap]: read a snapshot and go
// on from its index. See [state.Store.Events].
func (e *Engine) Events(ctx context.Context, query EventQuery) ([]structs.ClaimEvent, error) {
	events, err := e.nextEvents(ctx, tables.ClaimEventsTopic, state.EventQuery{After: query.After, Limit: query.Limit, ClaimsOnly: true})
	var claims []structs.ClaimEvent
	for _, event := range events {
		claims = append(claims, *event.Claim)
	}
	return claims, err
}

// AllEvents is [Engine.Events] with the events of volumes and snapshots too.
func (e *Engine) AllEvents(ctx context.Context, query EventQuery) ([]structs.Event, error) {
	return e.nextEvents(ctx, tables.EventsTopic, state.EventQuery{After: query.After, Limit: query.Limit})
}

func (e *Engine) nextEvents(ctx context.Context, topic tables.Topic, query state.EventQuery) (events []structs.Event, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	var failure error
	_, err = e.waitUntil(ctx, topic, func(*state.Snapshot) bool {
		events, failure = e.store.RecentEvents(query)
		return len(events) > 0 || failure != nil
	})
	if err != nil {
		return nil, err
	}
	return events, failure
}

// History returns the events that this server still holds of a volume, its claims
// and its snapshots, oldest first. It does not wait, and never gives [state.ErrGap].
func (e *Engine) History(ctx context.Context, volume structs.VolumeKey) ([]structs.Event, error) {
	if _, err := e.snapshot(); err != nil {
		return nil, err
	}
	return e.store.History(volume)
}
