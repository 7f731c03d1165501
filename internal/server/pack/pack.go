// Package pack puts the commands that queue up behind a commit into one log
// entry, so that one write to disk serves them all.
//
// One entry is in flight at a time. With none in flight, a host's command is
// proposed at once.
package pack

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/state"
)

// An entry takes further batches until it reaches one of these, which bounds
// how long one apply can keep the FSM from everything else.
const (
	maxWeight = command.MaxWeight
	maxBytes  = 256 << 10
)

// watcherShare is the weight that the watcher may put in an entry before the
// host does. Each of the host's commands in a claim's life is followed by three
// of the watcher's, so with less, an overloaded cluster would admit claims faster
// than it mounts them.
const watcherShare = maxWeight * 3 / 4

// hostGrace is how long the watcher's commands wait for the host's next one, after
// an entry that answered the host. A caller that sends one command after another
// then shares their entry, where it would otherwise wait for it and then for its own.
const hostGrace = 200 * time.Microsecond

// Packer proposes batches. Set its exported fields before the first use.
type Packer struct {
	// Propose commits an entry, and returns an outcome for each of its batches.
	// It must return when ctx ends, which is once all their callers have left.
	// ctx has none of their values.
	Propose func(ctx context.Context, entry []byte) ([]state.Outcome, error)

	// Unknown is wrapped by the error of a caller who left after its batch was proposed.
	Unknown error

	mu            sync.Mutex
	host, watcher []*request // queued, oldest first
	inFlight      bool

	// hostFirst says that the last entry had no room for the host's oldest batch.
	// It goes first in the next, so that the watcher cannot keep out a large one.
	hostFirst bool

	// grace runs while the watcher's commands wait out hostGrace, and is nil otherwise.
	grace *time.Timer

	running sync.WaitGroup
}

// request is a batch whose caller waits for its outcome.
type request struct {
	batch  []byte
	weight int
	entry  *entry // nil while it is queued

	done    chan struct{} // closed once outcome and err are set
	outcome state.Outcome
	err     error
}

// entry is requests that are proposed together.
type entry struct {
	requests     []*request
	weight, size int
	forHost      bool // it has a batch of the host's

	abandoned int // how many of the callers have left
	cancel    context.CancelFunc
}

// Commit proposes a host's encoded batch and returns its outcome. If ctx ends
// before the batch is proposed, it never will be, and the error is that of ctx alone.
func (p *Packer) Commit(ctx context.Context, batch []byte, weight int) (state.Outcome, error) {
	return p.commit(ctx, &p.host, &request{batch: batch, weight: weight})
}

// CommitForWatcher is [Packer.Commit] for the watcher.
func (p *Packer) CommitForWatcher(ctx context.Context, batch []byte, weight int) (state.Outcome, error) {
	return p.commit(ctx, &p.watcher, &request{batch: batch, weight: weight})
}

func (p *Packer) commit(ctx context.Context, queue *[]*request, r *request) (state.Outcome, error) {
	if ctx.Err() != nil {
		return state.Outcome{}, ctx.Err()
	}
	r.done = make(chan struct{})
	p.mu.Lock()
	*queue = append(*queue, r)
	if p.grace == nil || queue == &p.host {
		p.sendNext()
	}
	p.mu.Unlock()

	select {
	case <-r.done:
		return r.outcome, r.err
	case <-ctx.Done():
		return p.abandon(queue, r, ctx.Err())
	}
}

// abandon tells a caller who has stopped waiting what may become of its batch.
func (p *Packer) abandon(queue *[]*request, r *request, cause error) (state.Outcome, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-r.done: // an answer is better than a doubt
		return r.outcome, r.err
	default:
	}
	if r.entry == nil {
		*queue = slices.DeleteFunc(*queue, func(other *request) bool { return other == r })
		return state.Outcome{}, cause
	}
	r.entry.abandoned++
	if r.entry.abandoned == len(r.entry.requests) {
		r.entry.cancel() // or an entry that never commits would hold up all behind it
	}
	return state.Outcome{}, fmt.Errorf("%w: %w", p.Unknown, cause)
}

// Wait returns once no entry is in flight. No Commit may be running.
func (p *Packer) Wait() { p.running.Wait() }

// sendNext proposes what is queued, unless an entry is in flight. p.mu is held.
func (p *Packer) sendNext() {
	if p.grace != nil {
		p.grace.Stop()
		p.grace = nil
	}
	if p.inFlight || len(p.host)+len(p.watcher) == 0 {
		return
	}
	e, queued := new(entry), len(p.host)
	if p.hostFirst {
		e.take(&p.host, maxWeight-watcherShare)
	}
	e.take(&p.watcher, watcherShare)
	e.take(&p.host, maxWeight)
	e.take(&p.watcher, maxWeight)
	p.hostFirst = queued > 0 && len(p.host) == queued
	e.forHost = len(p.host) < queued

	ctx, cancel := context.WithCancel(context.Background())
	e.cancel, p.inFlight = cancel, true
	p.running.Go(func() { p.propose(ctx, e) })
}

// take moves requests from the front of a queue until the entry would weigh more
// than limit. An empty entry takes one of any size.
func (e *entry) take(queue *[]*request, limit int) {
	taken := 0
	for _, r := range *queue {
		if len(e.requests) > 0 && (e.weight+r.weight > limit || e.size+len(r.batch) > maxBytes) {
			break
		}
		r.entry, e.requests = e, append(e.requests, r)
		e.weight += r.weight
		e.size += len(r.batch)
		taken++
	}
	*queue = slices.Delete(*queue, 0, taken)
}

func (p *Packer) propose(ctx context.Context, e *entry) {
	var outcomes []state.Outcome
	var err error
	defer func() { p.finish(e, outcomes, err) }() // even if Propose ends its goroutine

	batches := make([][]byte, len(e.requests))
	for i, r := range e.requests {
		batches[i] = r.batch
	}
	outcomes, err = p.Propose(ctx, codec.Seal(batches...))
}

// finish answers an entry's callers, and sends the next entry.
func (p *Packer) finish(e *entry, outcomes []state.Outcome, err error) {
	e.cancel()
	if err == nil && len(outcomes) != len(e.requests) {
		err = fmt.Errorf("%w: the log gave %d outcomes for an entry of %d batches", p.Unknown, len(outcomes), len(e.requests))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, r := range e.requests {
		r.err = err
		if err == nil {
			r.outcome = outcomes[i]
		}
		close(r.done)
	}
	p.inFlight = false
	if !e.forHost || len(p.host) > 0 || len(p.watcher) == 0 {
		p.sendNext()
		return
	}
	var grace *time.Timer
	grace = time.AfterFunc(hostGrace, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.grace == grace { // or it fired just as it was stopped
			p.sendNext()
		}
	})
	p.grace = grace
}
