package nodesim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// breach is a kind of broken promise.
type breach string

const (
	twoWriters    breach = "two writers"
	writeLost     breach = "write lost"
	writeAstray   breach = "write astray"
	detachedInUse breach = "detached in use"
	deletedInUse  breach = "deleted in use"
	healthyReset  breach = "healthy machine reset"
	healthyStop   breach = "healthy workload stopped"
	stuck         breach = "stuck"
	leaked        breach = "leaked"
	badState      breach = "invalid state"
)

// world is one history.
//
// Invariant: the simulation's own code runs with mu held, and lets go of it only in
// sleep and outside. So each actor reads as a plain sequence of steps.
type world struct {
	mu     sync.Mutex
	ctx    context.Context // ends with the history
	end    context.CancelFunc
	actors sync.WaitGroup
	random *rand.Rand // for all but the choice of faults
	began  time.Time

	network  network
	cluster  cluster
	storage  storage
	machines []*machine
	host     host
	operator operator
	amnesia  episodes // the servers have lost their state, and are another cluster
	backups  episodes // one has been taken that is yet to be restored

	mountAnswers signal // a mount has ceased to hang
	serial       int
	diary        *diary

	// These are the outcome.
	struck                 []string
	writersStarted, resets int
	lasted                 time.Duration
	breach                 breach // the first
	verdict                string
}

// spawn starts an actor.
func (w *world) spawn(act func()) {
	w.actors.Go(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		act()
	})
}

// outside runs code that may block, or call back into the world.
func (w *world) outside(call func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	call()
}

// enter is how volclaim's calls come into the world: defer w.enter()().
func (w *world) enter() (leave func()) {
	w.mu.Lock()
	return w.mu.Unlock
}

// sleep reports whether the history goes on afterwards.
func (w *world) sleep(d time.Duration) bool { return w.sleepWithin(w.ctx, d) }

func (w *world) sleepWithin(ctx context.Context, d time.Duration) bool {
	w.outside(func() {
		select {
		case <-time.After(max(d, time.Nanosecond)):
		case <-ctx.Done():
		case <-w.ctx.Done():
		}
	})
	return ctx.Err() == nil && w.ctx.Err() == nil
}

// await reports whether something comes true in time.
func (w *world) await(patience time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); {
		if time.Now().After(deadline) || !w.sleep(250*time.Millisecond) {
			return false
		}
	}
	return true
}

func (w *world) every(period time.Duration, act func()) {
	w.spawn(func() {
		for w.sleep(period) {
			act()
		}
	})
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

// linger lets a fault last for a while.
func (w *world) linger(least, most time.Duration) { w.sleep(w.between(least, most)) }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

// name returns one that was never used before.
func (w *world) name(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, "-", w.serial)
}

// fail ends the history with a verdict.
func (w *world) fail(kind breach, format string, args ...any) {
	if w.ctx.Err() == nil {
		w.breach, w.verdict = kind, fmt.Sprintf(format, args...)
		w.note("BREACH, %s: %s", kind, w.verdict)
		w.end()
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// signal wakes all who wait for the next change of something.
type signal struct{ next chan struct{} }

func (s *signal) changed() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signal) raise() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// block waits for as long as something holds, and reports whether ctx lasted that long.
func (w *world) block(ctx context.Context, s *signal, holds func() bool) bool {
	for holds() && ctx.Err() == nil && w.ctx.Err() == nil {
		changed := s.changed()
		w.outside(func() {
			select {
			case <-changed:
			case <-ctx.Done():
			case <-w.ctx.Done():
			}
		})
	}
	return !holds() && ctx.Err() == nil
}
