package watcher

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// restoreWait is the wait for the calls of a state that a restore has replaced. The
// records know nothing of them, so any call at all could be overtaken by one.
type restoreWait struct {
	index uint64    // of the restore
	since time.Time // when this watcher learnt of it
}

func (w *Watcher) planRestore(t *tables.Tables, k key, r *record, now moment) plan {
	if t.RestoreSettleTime == 0 {
		return w.retire(k, r, now)
	}
	if w.restore.index != t.RestoredIndex {
		w.restore, r.controllerPoll = restoreWait{t.RestoredIndex, now.steady}, poll{}
	}
	settled := work.RestoreSettled{Index: t.RestoredIndex}
	ends := w.restore.since.Add(max(t.RestoreSettleTime, t.LongestSettleTime()))
	trackers, allTrack := w.epochTrackers()
	switch {
	case !ends.After(now.steady):
		return commitPlan(settled)
	case !allTrack:
		return plan{lookAgain: ends}
	case r.controllerPoll.next.After(now.steady):
		return plan{lookAgain: earlier(ends, r.controllerPoll.next)}
	}
	return plan{routes: openRoutes, do: func() structs.Command {
		defer func() { r.controllerPoll.asked(w.clock.now().steady) }()
		for _, tracker := range trackers {
			in := invocation{key: key{kind: questionKind}, timeout: trackTimeout}
			finished, _ := invoke(w, in, func(ctx context.Context) (bool, error) { return tracker.EarlierCallsFinished(ctx, settled.Index) })
			if !finished {
				return nil
			}
		}
		return settled
	}}
}

// epochTrackers returns the drivers, and whether there are some and each is a tracker.
func (w *Watcher) epochTrackers() (trackers []structs.EpochTracker, all bool) {
	for _, driver := range []any{w.cfg.ControllerDriver, w.cfg.NodeDriver} {
		if tracker, ok := driver.(structs.EpochTracker); ok {
			trackers = append(trackers, tracker)
		} else if driver != nil {
			return nil, false
		}
	}
	return trackers, len(trackers) > 0
}
