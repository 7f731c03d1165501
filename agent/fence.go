package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
)

// feedsPerTimeout is how often the watchdog is fed within its timeout.
const feedsPerTimeout = 16

// guard holds the lease and the watchdog. A nil guard is an agent without
// self-fencing, and permits everything.
//
// Invariant: the watchdog is fed only under a lease, and stopped only when the
// journal shows no way to write. So once a lease has run out, the machine stops
// writing within [guard.selfFenceTime], whatever becomes of this process.
type guard struct {
	watchdog       Watchdog
	lease, timeout time.Duration
	journal        *journal.Journal
	started        time.Time

	// expires is nil before this process's first lease. It never comes from disk:
	// an agent that crashed in a loop would otherwise feed the watchdog for ever.
	expires atomic.Pointer[time.Time]

	mu      sync.Mutex // held while the watchdog is used
	feeding bool       // this process's last use of it was to arm it, with success

	// failingSince is nil unless the last attempt to arm it failed.
	failingSince atomic.Pointer[time.Time]
}

func newGuard(cfg Config, j *journal.Journal) *guard {
	return &guard{watchdog: cfg.Watchdog, lease: cfg.Lease, timeout: cfg.WatchdogTimeout, journal: j, started: time.Now()}
}

// takeOver tests the watchdog at the agent's start, and leaves it stopped. One that may be
// running for a writer is left alone: to stop it, or to feed it, would break the invariant.
func (g *guard) takeOver() error {
	if device, ok := g.watchdog.(*deviceWatchdog); ok {
		if err := device.vet(g.timeout); err != nil {
			return err
		}
	}
	mayRun := journal.View(g.journal, func(s *journal.State) bool {
		return s.MayWrite() && (s.Armed || g.journal.Lost() || len(s.Strangers) > 0)
	})
	g.setArmed(true)
	if mayRun {
		return nil
	}
	refusal := g.watchdog.Arm(g.timeout)
	if err := errors.Join(refusal, g.disarm()); err != nil {
		return fmt.Errorf("the watchdog fails its test: %w", err)
	}
	return nil
}

// handOver stops the watchdog if it can, and otherwise frees it for the next agent.
func (g *guard) handOver() error {
	err := g.tend()
	if device, ok := g.watchdog.(*deviceWatchdog); ok {
		err = errors.Join(err, device.close())
	}
	return err
}

// selfFenceTime is how long after its last contact the machine has stopped writing.
//
// The timeout counts three times. A process that freezes between looking at the
// lease and feeding can feed almost a timeout late. If it then hangs and is killed,
// Linux feeds the watchdog once more as it closes the device. Then the timeout runs.
func (g *guard) selfFenceTime() time.Duration {
	if g == nil {
		return 0
	}
	return g.lease + 3*g.timeout
}

// renew takes a grant. It counts from when the agent asked, which is before the leader begins to count.
func (g *guard) renew(asked time.Time) {
	if g != nil {
		g.expires.Store(new(asked.Add(g.lease)))
	}
}

func (g *guard) leased() bool {
	expires := g.expires.Load()
	return expires != nil && time.Now().Before(*expires)
}

// mustFence reports whether it is time to stop the writers. An agent that has just
// started spends half of the watchdog's time on getting a lease, so that a restart
// disturbs nobody, and keeps the other half for stopping them.
//
// A watchdog that cannot be fed is about to reset the machine, unless they stop.
func (g *guard) mustFence() bool {
	if since := g.failingSince.Load(); since != nil && time.Since(*since) > g.timeout/4 {
		return true
	}
	if g.expires.Load() == nil {
		return time.Since(g.started) > g.timeout/2
	}
	return !g.leased()
}

// guarding is [link.Report].Guarded.
func (g *guard) guarding() bool {
	if g == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.leased() && (g.feeding || !journal.View(g.journal, (*journal.State).MayWrite))
}

// permitWriter returns nil if the watchdog runs and the lease holds. The mount must
// be in the journal already, or tend could stop the watchdog again.
func (g *guard) permitWriter() error {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.feed(); err != nil {
		return err
	}
	// Asked afterwards, since nothing bounds a freeze before the watchdog has started.
	if !g.leased() || !g.feeding {
		return errors.New("the node has no lease from the leader, and may not write to volumes")
	}
	return nil
}

// tend feeds the watchdog or stops it, as the journal requires.
func (g *guard) tend() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if journal.View(g.journal, (*journal.State).MayWrite) {
		return g.feed()
	}
	if !g.armed() {
		return nil
	}
	return g.disarm()
}

func (g *guard) disarm() error {
	g.feeding = false
	if err := g.watchdog.Disarm(); err != nil {
		return fmt.Errorf("the watchdog cannot be stopped: %w", err)
	}
	g.failingSince.Store(nil)
	g.setArmed(false)
	return nil
}

// setArmed does not mind a full disk. The next agent then finds the journal lost, and takes the watchdog to be running.
func (g *guard) setArmed(armed bool) {
	_ = g.journal.Update(func(s *journal.State) { s.Armed = armed })
}

func (g *guard) armed() bool {
	return journal.View(g.journal, func(s *journal.State) bool { return s.Armed })
}

// feed does nothing without a lease.
func (g *guard) feed() error {
	if g.leased() && !g.armed() {
		g.setArmed(true)
	}
	if !g.leased() || !g.armed() {
		return nil
	}
	err := g.watchdog.Arm(g.timeout)
	g.feeding = err == nil
	if err != nil {
		g.failingSince.CompareAndSwap(nil, new(time.Now()))
		return fmt.Errorf("the watchdog cannot be armed: %w", err)
	}
	g.failingSince.Store(nil)
	return nil
}

// tendWatchdog has a goroutine to itself, so that no plugin or runner can hold it up.
func (a *Agent) tendWatchdog() {
	var warner warner
	for pause(a.ctx, a.cfg.WatchdogTimeout/feedsPerTimeout) {
		warner.warn(a.log, "the watchdog is failing", a.guard.tend())
	}
}

// fenceOnExpiry gives up the volumes that can be written to whenever there is no lease.
func (a *Agent) fenceOnExpiry() {
	var warner warner
	writable := func(m *journal.Mount) bool { return journal.Writable(m.Request) }
	for pause(a.ctx, a.cfg.WatchdogTimeout/feedsPerTimeout) {
		if !a.guard.mustFence() || len(a.mounts(writable)) == 0 {
			warner.recent = nil
			continue
		}
		if warner.recent == nil {
			a.log.Warn("the lease has run out, or the watchdog cannot be fed: stopping the allocations that can write to volumes")
		}
		disks := map[disk]bool{}
		a.record(func(s *journal.State) {
			for _, m := range s.Mounts(writable) {
				m.Withdraw(string(StopLeaseExpired))
				s.Put(m)
				disks[diskOf(m.Request.Attachment)] = true
			}
		})
		err := each(slices.Collect(maps.Keys(disks)), a.giveUp)
		warner.warn(a.log, "the node cannot fence itself; the watchdog will reset it", err)
		a.noteChange()
	}
}

// giveUp stops the allocations whose mounts of a disk were withdrawn, and undoes
// those mounts. Should the lease return, the hub has them repaired.
func (a *Agent) giveUp(d disk) error {
	onDisk := func(m *journal.Mount) bool { return diskOf(m.Request.Attachment) == d }
	// The writers stop at once, even if a call that hangs holds up the disk's line.
	if err := each(a.mounts(onDisk), func(m journal.Mount) error { return a.stopFor(a.ctx, journal.Path(m.Request)) }); err != nil {
		return err
	}
	return a.disks.inTurn(d, func() error {
		if !a.guard.mustFence() {
			return nil
		}
		mounts := a.mounts(onDisk)
		if slices.ContainsFunc(mounts, func(m journal.Mount) bool { return m.Ready }) {
			return nil // a call has finished since they were withdrawn; the next round takes that in
		}
		// Descending by target path, which puts the stage last.
		slices.SortFunc(mounts, func(x, y journal.Mount) int { return cmp.Compare(y.Request.TargetPath, x.Request.TargetPath) })
		for _, m := range mounts {
			// As for any call, the time limit keeps it within the settle time.
			ctx, cancel := context.WithTimeout(a.pluginCtx, m.SettleTime/2)
			err := a.undo(ctx, m)
			cancel()
			if err != nil {
				return err
			}
		}
		return nil
	})
}
