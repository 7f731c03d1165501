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

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/server/queue"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// ErrSuperseded says that the store has another watcher, or was restored.
var ErrSuperseded = errors.New("the watcher's term is over")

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
	// thirds of the policy's settle time.
	CallTimeout time.Duration

	// SweepInterval is how often every claim is denormalized again, in case a
	// change was missed. The default is 30 minutes.
	SweepInterval time.Duration

	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	// Now and Random default to the system's. With its own, a caller of
	// [Watcher.Pull] gets runs that repeat exactly.
	Now    func() time.Time
	Random rand.Source
}

// Watcher serves one term of leadership.
type Watcher struct {
	cfg      Config
	ctx      context.Context // the term's
	cancel   context.CancelCauseFunc
	term     uint64
	replaced atomic.Bool

	queue *queue.Queue[key]
	gates queue.Gates[key]

	mu       sync.Mutex
	random   *rand.Rand
	retries  pacer
	unsent   map[key]report   // results that the log has not acknowledged
	inFlight map[callKey]bool // calls that have not returned, even if given up on
}

// key is a piece of work: a site, the fencing of a node, or if zero, the sweep.
type key struct {
	site tables.SiteKey
	node string
}

// Start opens a term, which lasts until ctx ends. It commits one entry, which is
// its barrier, and queues all that is unfinished. No call is made before
// [Watcher.Run] or [Watcher.Pull].
func Start(ctx context.Context, cfg Config) (*Watcher, error) {
	if cfg.Store == nil || cfg.Propose == nil || cfg.CallTimeout < 0 || cfg.SweepInterval < 0 {
		return nil, errors.New("a watcher needs a store, a way to propose, and times that are not negative")
	}
	cfg.CallTimeout = cmp.Or(cfg.CallTimeout, DefaultCallTimeout)
	cfg.SweepInterval = cmp.Or(cfg.SweepInterval, 30*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Random == nil {
		cfg.Random = rand.NewPCG(rand.Uint64(), rand.Uint64())
	}
	w := &Watcher{
		cfg: cfg, queue: queue.New[key](), random: rand.New(cfg.Random),
		unsent: map[key]report{}, inFlight: map[callKey]bool{},
	}
	w.term = w.random.Uint64() | 1

	snap, err := cfg.Store.Snapshot()
	if err != nil {
		return nil, err
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(w.ctx, tables.Of(snap).Notifier.Listen(w.wake))
	if err = w.commit(ctx, work.Lead{Epoch: w.term}); err == nil {
		snap, err = cfg.Store.Snapshot()
	}
	if err != nil {
		w.cancel(err)
		return nil, fmt.Errorf("opening the watcher's term: %w", err)
	}
	w.queueUnfinished(tables.Of(snap))
	w.queue.AddAt(key{}, cfg.Now().Add(cfg.SweepInterval))
	return w, nil
}

// wake runs inside the FSM's apply, so it only queues.
func (w *Watcher) wake(wake tables.Wake) {
	if wake.Replaced {
		w.replaced.Store(true)
	}
	for _, site := range wake.Sites {
		w.queue.Add(key{site: site})
	}
	if wake.Replaced || wake.Epoch {
		w.queue.Add() // no key, but Run looks up
	}
}

func (w *Watcher) queueUnfinished(t *tables.Tables) {
	for site := range t.Unfinished().All {
		w.queue.Add(key{site: site.Key()})
	}
}

// Run pulls jobs and runs each on a goroutine of its own, until the term is
// over or the store halts. It then cancels them, waits, and returns the cause.
func (w *Watcher) Run() error {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	timer, gauges := time.NewTimer(time.Hour), time.NewTicker(gaugeInterval)
	defer timer.Stop()
	defer gauges.Stop()
	w.emitGauges()
	for {
		job, next, err := w.Pull()
		switch {
		case err != nil:
			return err
		case job != nil:
			jobs.Go(job)
			continue
		case !next.IsZero():
			timer.Reset(next.Sub(w.cfg.Now()))
		}
		select {
		case <-w.queue.Signal():
		case <-timer.C:
		case <-gauges.C:
			w.emitGauges()
		case <-w.ctx.Done():
		}
	}
}

// Pull returns a job that is due now. It is for callers that keep time
// themselves, in place of [Watcher.Run]. A job makes at most one call and must
// be run; jobs may run together, but calls to Pull may not.
//
// With no job, next is when there will be one if nothing changes and no job
// ends. An error means that the term is over.
func (w *Watcher) Pull() (job func(), next time.Time, err error) {
	for {
		admitted, inLine := w.gates.Next()
		if inLine {
			w.queue.AddFirst(admitted)
		}
		now := w.cfg.Now()
		k, ok, next := w.queue.Pull(now)
		// Read after pulling: whatever changes later queues the key again.
		t, err := w.read()
		switch {
		case err != nil:
			if w.cancel(err); ok {
				w.queue.Done(k)
			}
			return nil, time.Time{}, err
		case ok:
			if job := w.plan(t, k, tables.At(now)); job != nil {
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
	case w.replaced.Load() || tables.Of(snap).Epoch != w.term:
		return nil, ErrSuperseded
	}
	return tables.Of(snap), nil
}

// Resign withdraws the intents that this watcher never acted on, so that the
// next one need not wait for them to settle. It is a courtesy for a leader that
// stops on purpose: call it once the term's context has ended, and no job runs.
func (w *Watcher) Resign(ctx context.Context) error {
	snap, err := w.cfg.Store.Snapshot()
	if err != nil || w.ctx.Err() == nil || w.replaced.Load() || tables.Of(snap).Epoch != w.term {
		return cmp.Or(err, ErrSuperseded)
	}
	t := tables.Of(snap)
	for site := range t.Unfinished().All {
		k := key{site: site.Key()}
		if _, unsent := w.takeUnsent(k); unsent || w.queue.Busy(k) || !work.NewSurvey(t, site).HasUntriedIntent() {
			continue
		}
		resignation := w.checkpoint(site)
		resignation.Resign = true
		if err := w.commit(ctx, resignation); err != nil {
			return err
		}
	}
	return nil
}

// commit returns once the store that the watcher reads has applied the command.
func (w *Watcher) commit(ctx context.Context, command structs.Command) error {
	result, err := w.cfg.Propose(ctx, command)
	if err == nil {
		_, err = w.cfg.Store.Wait(ctx, func(s *state.Snapshot) bool { return s.Index() >= result.Index || w.replaced.Load() })
	}
	return err
}
