package watcher

import (
	"github.com/volclaim/volclaim/internal/core/invariant"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (w *Watcher) planSweep(t *tables.Tables, now moment) plan {
	if w.nextSweep.After(now.steady) {
		return plan{lookAgain: w.nextSweep}
	}
	w.nextSweep = now.steady.Add(w.cfg.SweepInterval)
	return plan{routes: openRoutes, do: func() structs.Command {
		for _, r := range w.records.list() {
			r.dropOldTimers(now)
		}
		w.sweep(t)
		return nil
	}}
}

// sweep is the safety net. It finds nothing unless volclaim has a fault.
func (w *Watcher) sweep(t *tables.Tables) {
	mended := map[structs.VolumeKey]bool{}
	for c := range t.Claims().All {
		if mended[c.Key.Volume] || !invariant.Missed(t, c) {
			continue
		}
		mended[c.Key.Volume] = true
		err := w.commit(w.ctx, work.Reconcile{Volume: c.Key.Volume})
		w.cfg.Logger.Warn("the sweep found a claim that was overlooked",
			"volume", c.Key.Volume.String(), "allocation", c.Key.Allocation, "error", err)
		if err != nil {
			break
		}
	}
	w.queueUnfinished(t)
}
