package watcher

import (
	"errors"

	"github.com/volclaim/volclaim/internal/core/invariant"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/server/queue"
	"github.com/volclaim/volclaim/structs"
)

// plan returns the job that a key needs now. If there is none, it has arranged
// for the key to come back when there may be.
func (w *Watcher) plan(t *tables.Tables, k key, now tables.Time) func() {
	// Until the log has the last result, no other call may be made for the key.
	if r, ok := w.takeUnsent(k); ok {
		return func() { w.send(k, r) }
	}
	switch {
	case k.node != "":
		return w.planFence(t, k, now)
	case k == key{}:
		return func() { w.sweep(t) }
	}
	site := t.Site(k.site)
	if site == nil || !site.Unfinished {
		w.forgetRetry(k)
		return nil
	}
	return w.planSite(work.NewSurvey(t, site), t, k, now)
}

func (w *Watcher) planSite(s *work.Survey, t *tables.Tables, k key, now tables.Time) func() {
	if s.Node.Down() && t.Policy.FenceAfter > 0 {
		w.queue.Add(key{node: s.Node.Ref.ID})
	}
	checkpoint, review := w.checkpoint(s.Site), s.ReviewAt(now)
	task, found, wake := s.Next(now)
	if review != 0 && review <= now || found && !task.Intended() {
		return w.job(k, reviewGates, func() structs.Command { return checkpoint })
	}
	if found && task.Step.Failure != nil {
		wake = w.retryTurn(k, now)
		found = wake <= now
	}
	if !found {
		if wake = work.Earliest(wake, review); wake != 0 {
			w.queue.AddAt(k, wake.Std())
		}
		return nil
	}
	return w.job(k, callGates(s.Site, task), func() structs.Command {
		checkpoint.Result = w.callStorage(t, s.Site, task)
		return checkpoint
	})
}

func (w *Watcher) checkpoint(site *tables.Site) work.Checkpoint {
	return work.Checkpoint{Site: site.Key(), SiteID: site.ID, Epoch: w.term, Turn: site.Turn, Boots: site.Boots}
}

func (w *Watcher) planFence(t *tables.Tables, k key, now tables.Time) func() {
	n := t.Node(k.node)
	at := work.FenceAt(t, n)
	if at == 0 {
		return nil
	}
	if at <= now && n.FenceFailure != nil {
		at = w.retryTurn(k, now)
	}
	if at > now {
		w.queue.AddAt(k, at.Std())
		return nil
	}
	return w.job(k, fenceGates, func() structs.Command { return w.callFencer(t, n) })
}

// job wraps work that ends in a command. It returns nil if a gate is full.
func (w *Watcher) job(k key, gates []queue.Gate, do func() structs.Command) func() {
	if !w.gates.Enter(k, gates) {
		return nil
	}
	w.forgetRetry(k)
	return func() {
		command := do()
		if w.commitOrKeep(k, report{command: command}) {
			w.gates.Leave(gates)
			w.queue.Done(k)
		}
	}
}

// report is a command on its way to the log.
type report struct {
	command  structs.Command
	attempts int
}

func (w *Watcher) send(k key, r report) {
	if w.commitOrKeep(k, r) {
		w.queue.Done(k)
	}
}

// commitOrKeep commits a report, or keeps it to try again; the store takes a
// second copy as stale. It returns false if the term ended first. The key then
// stays busy, which tells Resign that the log does not know all.
func (w *Watcher) commitOrKeep(k key, r report) bool {
	err := w.ctx.Err()
	if err == nil {
		err = w.commit(w.ctx, r.command)
	}
	if _, refused := errors.AsType[*structs.Refusal](err); err == nil || refused {
		w.queue.Add(k)
		return true
	}
	if w.ctx.Err() != nil {
		return false
	}
	r.attempts++
	delay := w.backoff(r.attempts)
	w.cfg.Logger.Warn("the watcher cannot write to the log", "command", r.command.String(), "error", err, "retry_in", delay)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unsent[k] = r
	w.queue.AddAt(k, w.cfg.Now().Add(delay))
	return true
}

func (w *Watcher) takeUnsent(k key) (report, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r, ok := w.unsent[k]
	delete(w.unsent, k)
	return r, ok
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
	w.queue.AddAt(key{}, w.cfg.Now().Add(w.cfg.SweepInterval))
	w.queue.Done(key{})
}
