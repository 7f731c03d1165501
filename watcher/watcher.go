package watcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher/internal/queue"
)

// ErrSuperseded says that the store has another watcher, or was restored.
var ErrSuperseded = errors.New("the watcher's epoch is over")

// DefaultCallTimeout is how long a storage call may take, unless configured.
const DefaultCallTimeout = 2 * time.Minute

// Config is what a watcher needs. Store and Propose are required.
type Config struct {
	Store *state.Store

	// Propose commits a command to the log that feeds Store.
	Propose func(context.Context, structs.Command) (structs.Result, error)

	// A call to a driver that is nil fails, and its explanation says why.
	ControllerDriver structs.ControllerDriver
	NodeDriver       structs.NodeDriver
	Fencer           structs.Fencer

	// CallTimeout defaults to [DefaultCallTimeout], and is never more than two
	// thirds of the plugin's settle time. Copies have longer, and a plugin can have
	// a timeout of its own: see [structs.SetCallTimeout].
	CallTimeout time.Duration

	// SweepInterval is how often every claim is denormalized again, in case a
	// change was missed. The default is 30 minutes.
	SweepInterval time.Duration

	// AuditInterval is how often storage is compared with the records, if the
	// controller driver is a [structs.Auditor]. The default is 10 minutes.
	AuditInterval time.Duration

	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	// Now and Random default to the system's. With its own, a caller of
	// [Watcher.Pull] gets runs that repeat exactly.
	Now    func() time.Time
	Random rand.Source

	// Monotonic is the clock that [Watcher.Pull] counts waits on, and must never
	// step. It defaults to Now. [Watcher.Run] always counts on the system's
	// monotonic clock, and takes only dates from Now.
	Monotonic func() time.Time

	seams //nolint:unused // package seam reaches it through a promoted method
}

// seams lets the simulator reach under a watcher.
type seams = seam.Seams //nolint:unused // see the field

// Watcher serves one epoch: the time from one watcher's taking over until the next one's.
type Watcher struct {
	cfg      Config
	ctx      context.Context // ends with the epoch
	cancel   context.CancelCauseFunc
	epoch    uint64
	replaced atomic.Bool

	clock    *clock
	tookOver time.Time

	queue *queue.Queue[key]
	gates queue.Gates[key]

	// running is shared with the store's earlier and later watchers.
	running *runningCalls

	records  records
	pacing   pacing
	failures failureLog
	audits   audits

	// These belong to Pull.
	fences      map[string]fenceBasis // by node
	auditDue    map[string]bool       // by plugin
	restore     restoreWait
	inheritedAt format.Level // at which the inherited deadlines were last queued
	nextAudit   time.Time
	nextSweep   time.Time
}

// Start opens an epoch, which lasts until ctx ends. It commits one entry, which is
// its barrier, and queues all that is unfinished. No call is made before
// [Watcher.Run] or [Watcher.Pull].
//
// A state at format level 1 is first raised to level 2, as no watcher follows the
// rules of level 1.
func Start(ctx context.Context, cfg Config) (*Watcher, error) {
	if cfg.Store == nil || cfg.Propose == nil || cfg.CallTimeout < 0 || cfg.SweepInterval < 0 || cfg.AuditInterval < 0 {
		return nil, errors.New("a watcher needs a store, a way to propose, and times that are not negative")
	}
	cfg.CallTimeout = cmp.Or(cfg.CallTimeout, DefaultCallTimeout)
	cfg.SweepInterval = cmp.Or(cfg.SweepInterval, 30*time.Minute)
	cfg.AuditInterval = cmp.Or(cfg.AuditInterval, 10*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Random == nil {
		cfg.Random = rand.NewPCG(rand.Uint64(), rand.Uint64())
	}
	snap, err := cfg.Store.Snapshot()
	if err != nil {
		return nil, err
	}
	before := tables.Of(snap)

	random, activity := rand.New(cfg.Random), activityOf(before)
	w := &Watcher{
		cfg: cfg, epoch: random.Uint64() | 1, clock: newClock(cfg.Now, cfg.Monotonic), queue: queue.New[key](),
		running: &activity.running, pacing: pacing{random: random}, failures: failureLog{logger: cfg.Logger},
		fences: map[string]fenceBasis{}, auditDue: map[string]bool{},
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(w.ctx, before.Notifier.Listen(w.wake))
	if before.Format() < format.Level2 {
		err = w.commit(ctx, structs.RaiseFormat{Level: int(format.Level2)})
	}
	if err == nil {
		err = w.commit(ctx, work.Lead{Epoch: w.epoch})
	}
	if err == nil {
		snap, err = w.trustedState(ctx)
	}
	if err != nil {
		w.cancel(err)
		return nil, fmt.Errorf("opening the watcher's epoch: %w", err)
	}

	t := tables.Of(snap)
	w.tookOver = w.clock.now().steady
	w.queueUnfinished(t)
	activity.passTo(w)
	w.nextSweep = w.tookOver.Add(cfg.SweepInterval)
	w.queue.AddAt(key{kind: sweepKind}, w.nextSweep)
	if _, audits := cfg.ControllerDriver.(structs.Auditor); audits {
		w.nextAudit = w.tookOver.Add(min(cfg.AuditInterval, firstAuditDelay))
		w.queue.AddAt(key{kind: auditRoundKind}, w.nextAudit)
	}
	return w, nil
}

// wake runs inside the FSM's apply, so it only queues.
func (w *Watcher) wake(wake tables.Wake) {
	if wake.Replaced {
		w.replaced.Store(true)
	}
	for _, site := range wake.Sites {
		w.queue.Add(siteKey(site))
	}
	for _, resource := range wake.Resources {
		w.queue.Add(resourceKey(resource))
	}
	for _, node := range wake.Fences {
		w.queue.Add(fenceKey(node))
	}
	for _, plugin := range wake.Plugins {
		w.queue.Add(capacityKey(plugin))
	}
	if wake.Replaced || wake.Epoch {
		w.queue.Add(key{kind: restoreKind}, key{kind: inheritedKind}) // which also makes Run look up
	}
}

func (w *Watcher) queueUnfinished(t *tables.Tables) {
	for site := range t.Unfinished().All {
		w.queue.Add(siteKey(site.Key()))
	}
	for r := range t.UnfinishedResources().All {
		w.queue.Add(resourceKey(r.Key))
	}
	for p := range t.Plugins().All {
		w.queue.Add(capacityKey(p.Spec.ID))
	}
	for n := range t.NodesWithFenceCall().All {
		w.queue.Add(fenceKey(n.Ref.ID))
	}
}

// Run pulls jobs and runs each on a goroutine of its own, until the epoch is
// over or the store halts. It then cancels them, waits, and returns the cause.
func (w *Watcher) Run() error {
	w.clock.onSystem.Store(true)
	defer w.failures.flush()
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(w.reportGauges)

	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		job, next, err := w.Pull()
		switch {
		case err != nil:
			return err
		case job != nil:
			jobs.Go(job)
			continue
		case !next.IsZero():
			timer.Reset(next.Sub(w.clock.now().steady))
		}
		select {
		case <-w.queue.Signal():
		case <-timer.C:
		case <-w.ctx.Done():
		}
	}
}

// Pull returns a job that is due now. It is for callers that keep time
// themselves, in place of [Watcher.Run]. A job makes at most one call and must
// be run; jobs may run together, but calls to Pull may not.
//
// With no job, next is when there may be one if nothing changes and no job
// ends, by [Config].Monotonic. An error means that the epoch is over.
func (w *Watcher) Pull() (job func(), next time.Time, err error) {
	for {
		admitted, inLine := w.gates.Next()
		if inLine {
			w.queue.AddFirst(admitted)
		}
		now := w.clock.now()
		k, ok, next := w.queue.Pull(now.steady)
		// Read after pulling: whatever changes later queues the key again.
		t, err := w.read()
		if err != nil {
			w.cancel(err)
			if ok {
				w.queue.Done(k)
			}
			return nil, time.Time{}, err
		}
		switch {
		case ok:
			if job := w.jobFor(t, k, now); job != nil {
				return job, time.Time{}, nil
			}
			w.queue.Done(k)
		case !inLine:
			return nil, next, nil
		}
	}
}

// read returns the newest state, as long as this watcher is in charge of it.
func (w *Watcher) read() (*tables.Tables, error) {
	snap, err := w.cfg.Store.Snapshot()
	switch {
	case err != nil:
		return nil, err
	case w.ctx.Err() != nil:
		return nil, context.Cause(w.ctx)
	case w.replaced.Load() || tables.Of(snap).Epoch != w.epoch:
		return nil, ErrSuperseded
	}
	return tables.Of(snap), nil
}

// commit returns once the store that the watcher reads has applied the command.
func (w *Watcher) commit(ctx context.Context, command structs.Command) error {
	result, err := w.cfg.Propose(ctx, command)
	if err == nil {
		_, err = w.cfg.Store.Wait(ctx, func(s *state.Snapshot) bool { return s.Index() >= result.Index || w.replaced.Load() })
	}
	return err
}
