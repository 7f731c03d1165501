package watcher

import (
	"cmp"
	"context"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Resign withdraws the intents that this watcher never acted on, so that the
// next one need not wait for them to settle. It is a courtesy for a leader that
// stops on purpose: call it once the epoch's context has ended, and no job runs.
// It is safe to repeat.
func (w *Watcher) Resign(ctx context.Context) error {
	snap, err := w.cfg.Store.Snapshot()
	if err != nil || w.ctx.Err() == nil || w.replaced.Load() || tables.Of(snap).Epoch != w.epoch {
		return cmp.Or(err, ErrSuperseded)
	}
	for _, resignation := range w.resignations(tables.Of(snap)) {
		if err := w.commit(ctx, resignation); err != nil {
			return err
		}
	}
	return nil
}

func (w *Watcher) resignations(t *tables.Tables) (all []structs.Command) {
	for site := range t.Unfinished().All {
		if !w.mayHaveCalled(siteKey(site.Key())) && work.NewSurvey(t, site).HasUntriedIntent() {
			checkpoint := w.checkpoint(site)
			checkpoint.Resign = true
			all = append(all, checkpoint)
		}
	}
	// These intents end with the result of their call, so one on record is untried.
	for r := range t.UnfinishedResources().All {
		if !w.mayHaveCalled(resourceKey(r.Key)) && !r.Idle() {
			checkpoint := w.resourceCheckpoint(r)
			checkpoint.Resign = true
			all = append(all, checkpoint)
		}
	}
	for n := range t.Nodes().All {
		if n.Fence != nil && n.Fence.ID != 0 && !w.mayHaveCalled(fenceKey(n.Ref.ID)) {
			all = append(all, work.EndFence{Node: n.Ref, ID: n.Fence.ID})
		}
	}
	return all
}

// mayHaveCalled reports whether a call was made for k that the log does not know all about.
func (w *Watcher) mayHaveCalled(k key) bool {
	_, running := w.running.get(k)
	return running || w.queue.Busy(k) || w.records.peek(k).unsent != nil
}
