package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/watcher"
)

// leader is the watcher and its jobs. A job has a goroutine, but runs only
// while the rig waits for it.
type leader struct {
	watcher *watcher.Watcher // nil during an election
	ctx     context.Context  // ends with the leadership
	end     context.CancelFunc
	elected time.Time
	active  *job
	jobs    []*job

	// formerSettleTime is the longest that has been changed since. A wait that began under it is not shortened.
	formerSettleTime time.Duration

	// crashes counts the leaders that died in a row with no time passing.
	crashes   int
	lastCrash time.Time
}

type job struct{ parked, done chan struct{} }

func (r *Rig) elect() {
	r.logFailed, r.elected = false, r.now
	ctx, end := context.WithCancel(context.Background())
	config := watcher.Config{
		Store: r.machine.Store(), Propose: r.proposeForWatcher,
		ControllerDriver: r.drivers.ControllerDriver, NodeDriver: r.drivers.NodeDriver, Fencer: r.drivers.Fencer,
		Logger: slog.New(slog.DiscardHandler), Now: r.wallClock, Monotonic: r.Now, Random: r.random,
		// The safety net would hide the faults that a test is there to find.
		SweepInterval: 2 * lifetime,
	}
	seam.Set(&config, seam.Hooks{WithTimeout: withFakeTimeout})
	w, err := watcher.Start(ctx, config)
	r.watcher, r.ctx, r.end = w, ctx, end
	if err != nil {
		r.breakf("no watcher: %w", err)
	}
}

// Leadership returns a context that ends when the present leader is replaced.
// During an election it has ended already.
func (r *Rig) Leadership() context.Context { return r.ctx }

func (r *Rig) depose() {
	r.end()
	for _, j := range r.jobs {
		<-j.done
	}
	r.watcher, r.jobs = nil, nil
}

// crash is called by a simulated call, as the last thing that it does.
func (r *Rig) crash() { r.end() }

// Failover replaces the leader. Statements commit while no watcher works, so
// unless it is abrupt, the old one first withdraws the intents it never acted on.
func (r *Rig) Failover(abrupt bool) {
	r.stepDown(abrupt)
	r.elect()
}

func (r *Rig) stepDown(abrupt bool) {
	old, counted := r.watcher, r.counted
	r.depose()
	if old != nil && !abrupt {
		_ = old.Resign(context.Background()) // if the log fails, it was abrupt after all
	}
	r.counted = counted
}

// Restart restores a snapshot into an empty store, and elects a new leader.
func (r *Rig) Restart() {
	r.stepDown(false)
	r.machine.Install(r.copyOfState())
	r.elect()
}

// copyOfState returns the state after it has been through a snapshot file.
func (r *Rig) copyOfState() *state.Snapshot {
	var stream bytes.Buffer
	err := fsm.WriteSnapshot(&stream, r.Snapshot())
	snap, readErr := fsm.ReadSnapshot(&stream)
	if err := errors.Join(err, readErr); err != nil {
		r.breakf("copying the state: %w", err)
		return r.Snapshot()
	}
	return snap
}

// Wait lets the watcher do all that is due while the clock moves on by d.
func (r *Rig) Wait(d time.Duration) error { return r.WaitUntil(d, func() bool { return false }) }

// WaitUntil is [Rig.Wait], but stops as soon as done is true. It asks before each
// thing that happens.
func (r *Rig) WaitUntil(d time.Duration, done func() bool) error {
	if d < 0 || d > lifetime-r.Elapsed() {
		return fmt.Errorf("cannot wait %v: the fake clock runs forward only, and for %v in all", d, lifetime)
	}
	for end := r.now.Add(d); r.broken == nil; {
		next := r.drain(done)
		if len(r.timers) > 0 && (next.IsZero() || r.timers[0].at.Before(next)) {
			next = r.timers[0].at
		}
		if r.now.Equal(end) || done() {
			break
		}
		r.now = end
		if !next.IsZero() && next.Before(end) {
			r.now = next
		}
	}
	return nil
}

// drain does all that is due now, and returns when the watcher wants to go on.
func (r *Rig) drain(done func() bool) time.Time {
	counts := r.tables().Counts
	for budget := 1000 + 50*(counts.Waiting+counts.Starting+counts.Past) + 10*len(r.timers); budget > 0; budget-- {
		if done() {
			return time.Time{}
		}
		if r.fireDue() {
			continue
		}
		if r.watcher == nil {
			return time.Time{}
		}
		do, next, err := r.watcher.Pull()
		switch {
		case err != nil:
			r.replaceLeader()
		case do == nil:
			return next
		default:
			j := &job{parked: make(chan struct{}), done: make(chan struct{})}
			r.jobs, r.active = append(r.jobs, j), j
			go func() {
				defer close(j.done)
				do()
			}()
			r.await(j)
		}
	}
	r.breakf("the watcher never comes to rest")
	return time.Time{}
}

// replaceLeader follows a crash. Elections take no time, unless leaders keep
// dying: a fault that never heals must not stop the clock.
func (r *Rig) replaceLeader() {
	const patience, election = 20, time.Minute
	r.depose()
	r.logf("the leader is replaced")
	r.crashes++
	if !r.now.Equal(r.lastCrash) {
		r.crashes, r.lastCrash = 1, r.now
	}
	if r.crashes < patience {
		r.elect()
		return
	}
	r.at(r.now.Add(election), func() {
		if r.watcher == nil {
			r.elect()
		}
	})
}

func (r *Rig) resume(j *job, wake chan struct{}) {
	if slices.Contains(r.jobs, j) {
		r.active = j
		close(wake)
		r.await(j)
	}
}

func (r *Rig) await(j *job) {
	select {
	case <-j.parked:
	case <-j.done:
		r.jobs = slices.DeleteFunc(r.jobs, func(other *job) bool { return other == j })
	}
}
