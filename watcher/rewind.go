package watcher

import (
	"context"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
)

// trustedState returns the state that the watcher begins with. One that has gone back in time is first taken into maintenance.
func (w *Watcher) trustedState(ctx context.Context) (*state.Snapshot, error) {
	snap, err := w.cfg.Store.Snapshot()
	if err != nil || tables.Of(snap).Rewind == nil {
		return snap, err
	}
	for _, command := range work.AfterRewind(tables.Of(snap)) {
		if err := w.commit(ctx, command); err != nil {
			return nil, err
		}
	}
	w.cfg.Logger.Warn("the records have gone back in time, so the cluster is in maintenance until they are up to date")
	return w.cfg.Store.Snapshot()
}
