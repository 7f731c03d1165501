package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// ErrGap says that some of the events asked for are no longer held. Read a
// snapshot instead, and go on from its index.
var ErrGap = errors.New("a gap in the claim events")

// keptEvents is how many events of a series a store holds at least, once it has
// seen so many. It holds up to twice as many.
const keptEvents = 16_384

// Events returns the claim events after an index, in order, and waits if there
// are none yet. It returns all events of an index or none, so the index of the
// last one is where to resume, on this server or on any other.
//
// A store holds the last 16,384 events or more, and none from before a restore.
// Asking for older ones gives [ErrGap].
func (s *Store) Events(ctx context.Context, after uint64) ([]structs.ClaimEvent, error) {
	var events []structs.Event
	var failure error
	_, err := s.wait(ctx, tables.ClaimEventsTopic, func(*Snapshot) bool {
		events, failure = s.RecentEvents(EventQuery{After: after, ClaimsOnly: true})
		return len(events) > 0 || failure != nil
	})
	var claims []structs.ClaimEvent
	for _, event := range events {
		claims = append(claims, *event.Claim)
	}
	return claims, errors.Join(err, failure)
}

// EventQuery selects events.
type EventQuery struct {
	// After is the index of the last event seen, or of a snapshot.
	After uint64

	// Limit ends the answer with the index at which it has so many events. The
	// events of one index are never split, so there may be more. Zero is no limit.
	Limit int

	// ClaimsOnly leaves out the events of volumes and snapshots.
	ClaimsOnly bool
}

// RecentEvents is [Store.Events] for events of every kind, and does not wait.
func (s *Store) RecentEvents(query EventQuery) ([]structs.Event, error) {
	if query.Limit < 0 {
		return nil, refuse(structs.ReasonInvalid, "invalid query: the limit %d is negative", query.Limit)
	}
	v, err := s.newest()
	if err != nil {
		return nil, err
	}
	claims, others := v.events.claims, v.events.others
	if query.ClaimsOnly {
		others = series[structs.Event]{}
	}
	if floor := max(claims.floor, others.floor); query.After < floor {
		return nil, fmt.Errorf("%w: those after index %d were asked for, and only those after %d are held", ErrGap, query.After, floor)
	}
	if query.After < v.events.resumed && query.After > v.events.restored {
		return nil, fmt.Errorf("%w: the state went back from index %d or later to a backup of index %d", ErrGap, query.After, v.events.restored)
	}

	var events []structs.Event
	for event := range merge(others.after(query.After, eventIndex), claims.after(query.After, claimEventIndex)) {
		if query.Limit > 0 && len(events) >= query.Limit && event.Index > events[len(events)-1].Index {
			break
		}
		events = append(events, copyEvent(event))
	}
	return events, nil
}

// History returns the events that the store still holds of a volume, its claims
// and its snapshots, oldest first. It does not wait, and never gives [ErrGap].
func (s *Store) History(volume structs.VolumeKey) ([]structs.Event, error) {
	v, err := s.newest()
	if err != nil {
		return nil, err
	}
	volume = volume.Canonical()
	var events []structs.Event
	for e := range merge(v.events.others.events, v.events.claims.events) {
		if e.Claim != nil && e.Claim.Claim.Volume == volume ||
			e.Volume != nil && e.Volume.Volume == volume ||
			e.Snapshot != nil && e.Snapshot.Volume == volume {
			events = append(events, copyEvent(e))
		}
	}
	return events, nil
}
