package nodesim

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
)

// diary is what happened in a history, for whoever has to find out why.
// A nil one keeps nothing, which saves much of a history's cost.
type diary struct {
	history context.Context
	began   time.Time

	mu   sync.Mutex
	text strings.Builder
}

func (d *diary) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.history.Err() == nil {
		fmt.Fprintf(&d.text, "%8.3f %s", time.Since(d.began).Seconds(), line)
	}
	return len(line), nil
}

func (w *world) note(format string, args ...any) {
	if w.diary != nil {
		fmt.Fprintf(w.diary, format+"\n", args...)
	}
}

// logger returns one for a server or an agent.
func (w *world) logger() *slog.Logger {
	if w.diary == nil {
		return slog.New(slog.DiscardHandler)
	}
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(w.diary, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
}

func (w *world) noteEntry(entry []byte, outcomes []state.Outcome) {
	if w.diary == nil {
		return
	}
	for i, batch := range must(codec.DecodeEntry(w.cluster.index, entry)) {
		w.note("entry %d: %v: %v", batch.Index, batch.Commands, outcomes[i].Err())
	}
}

// noteRecords adds volclaim's own explanation of what is open.
func (w *world) noteRecords() {
	records := w.records()
	for _, volume := range must(records.Volumes(state.VolumeQuery{})).Items {
		w.note("%v", volume)
	}
	w.note("nodes: %+v", must(records.Nodes(state.Paging{})).Items)
	w.note("findings: %+v", must(records.Findings(state.FindingQuery{})).Items)
	w.note("leftovers: %+v", must(records.Leftovers(state.Paging{})).Items)
	if maintenance, ongoing := records.Maintenance(); ongoing {
		w.note("maintenance: %+v", maintenance)
	}
}
