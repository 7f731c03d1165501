package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

const (
	// firstWait is for learning of a gap while it can still be the answer's status.
	firstWait = 100 * time.Millisecond

	// heartbeat is the pace of the empty lines that keep a quiet stream open through proxies.
	heartbeat = 15 * time.Second

	// slowClient ends a stream whose reader has stopped reading.
	slowClient = time.Minute

	eventBatch = 1000
)

// serveEvents streams events, one JSON object on each line, until the client leaves.
func (h *handler) serveEvents(w http.ResponseWriter, r *http.Request) error {
	q, err := parseParams(r, "after", "namespace", "id")
	if err != nil {
		return err
	}
	if q.after == nil {
		snap, err := h.read(r.Context(), leaderTimeout, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		q.after = new(snap.Index())
	}
	after := *q.after
	events, err := h.nextEvents(r.Context(), after, firstWait)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Volclaim-Index", strconv.FormatUint(after, 10))

	// A write that fails ends the request's context, and with it the loop.
	stream, lines := http.NewResponseController(w), json.NewEncoder(w)
	for err == nil {
		_ = stream.SetWriteDeadline(time.Now().Add(heartbeat + slowClient))
		sent := false
		for _, event := range events {
			after = event.Index
			key := api.VolumeOfEvent(event)
			if (q.id == "" || key == q.volume()) && (q.namespace == "" || key.Namespace == q.namespace) {
				sent = lines.Encode(event) == nil
			}
		}
		if !sent {
			_, _ = io.WriteString(w, "\n")
		}
		_ = stream.Flush()
		events, err = h.nextEvents(r.Context(), after, heartbeat)
	}
	_ = lines.Encode(struct {
		Error *api.Error `json:"error"`
	}{asFailure(err)})
	return nil
}

// nextEvents returns no events and no error if none come in time.
func (h *handler) nextEvents(ctx context.Context, after uint64, wait time.Duration) ([]structs.Event, error) {
	limited, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	events, err := h.engine.Events(limited, volclaim.EventQuery{After: after, Limit: eventBatch})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, ctx.Err()
	}
	return events, err
}
