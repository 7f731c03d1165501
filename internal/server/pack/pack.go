// Package pack puts the commands that queue up behind a commit into one log
// entry. One entry is on its way at a time. A host's command never lingers: with
// none on its way, it is proposed at once.
//
// The watcher's commands yield to a busy host. They then ride in its entries,
// and in bulk, since an entry of their own would cost the host's next command a
// wait for the disk.
package pack

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// An entry takes further batches until it reaches one of these, which bounds
// how long one apply can keep the FSM from everything else.
const (
	maxWeight = 128
	maxBytes  = 256 << 10
)

const (
	// A host is busy while each command follows the last within hostGrace.
	hostGrace = 500 * time.Microsecond

	// The watcher then rides once per rideInterval. The more the host has sent
	// since, the smaller its share, but it is slowed and never stopped.
	rideInterval = 20 * time.Millisecond
	minShare     = 8
)

// Weight guesses the cost of applying commands, in small plans. Each counts at
// least one, which keeps a packed entry within the codec's limit on commands.
func Weight(commands []structs.Command) int {
	weight := 0
	for _, command := range commands {
		switch c := command.(type) {
		case structs.Plan:
			weight += max(len(c.Stop)+len(c.Place), 1)
		case structs.UpsertNode, structs.FenceNode, structs.DeleteNode:
			weight += 16 // it may touch every claim on the node
		case structs.Sync:
			weight += maxWeight
		default:
			weight++
		}
	}
	return max(weight, 1)
}

// Packer proposes batches. Set its exported fields before the first use.
type Packer struct {
	// Propose commits an entry, and returns an outcome for each of its batches.
	// It must return when ctx ends.
	Propose func(ctx context.Context, entry []byte) ([]state.Outcome, error)

	// Unknown is wrapped by the error of a caller who left after its batch did.
	Unknown error

	mu       sync.Mutex
	queue    []*rider // the host's
	yielding []*rider // the watcher's
	busy     bool     // an entry is on its way
	owed     bool     // the next entry is the watcher's
	grace    *time.Timer
	lastRide time.Time
	hostLoad int // the weight that the host has sent since
	running  sync.WaitGroup
}

type rider struct {
	batch  []byte
	weight int
	trip   *trip // nil while queued

	done    chan struct{}
	outcome state.Outcome
	err     error
}

// trip is an entry on its way. It is called off once all its riders have left.
type trip struct {
	riders  []*rider
	left    int
	forHost bool
	cancel  context.CancelFunc
}

// Commit proposes a host's encoded batch and returns its outcome. If ctx ends
// before the batch has left, it never will, and the error is that of ctx alone.
func (p *Packer) Commit(ctx context.Context, batch []byte, weight int) (state.Outcome, error) {
	return p.commit(ctx, &p.queue, &rider{batch: batch, weight: weight})
}

// CommitYielding is [Packer.Commit] for the watcher.
func (p *Packer) CommitYielding(ctx context.Context, batch []byte, weight int) (state.Outcome, error) {
	return p.commit(ctx, &p.yielding, &rider{batch: batch, weight: weight})
}

func (p *Packer) commit(ctx context.Context, line *[]*rider, r *rider) (state.Outcome, error) {
	if ctx.Err() != nil {
		return state.Outcome{}, ctx.Err()
	}
	r.done = make(chan struct{})
	p.mu.Lock()
	*line = append(*line, r)
	if !p.busy && (line == &p.queue || p.grace == nil) {
		t := p.board()
		if len(t.riders) == 1 && r.trip == t { // alone, it needs no goroutine to drive it
			p.mu.Unlock()
			p.carry(ctx, t)
			return r.outcome, r.err
		}
		p.send(t)
	}
	p.mu.Unlock()

	select {
	case <-r.done:
		return r.outcome, r.err
	case <-ctx.Done():
		return p.leave(line, r, ctx.Err())
	}
}

func (p *Packer) leave(line *[]*rider, r *rider, cause error) (state.Outcome, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-r.done: // an answer is better than a doubt
		return r.outcome, r.err
	default:
	}
	if r.trip == nil {
		*line = slices.DeleteFunc(*line, func(other *rider) bool { return other == r })
		return state.Outcome{}, cause
	}
	if r.trip.left++; r.trip.left == len(r.trip.riders) {
		r.trip.cancel()
	}
	return state.Outcome{}, fmt.Errorf("%w: %w", p.Unknown, cause)
}

// Wait returns once no entry is on its way. No Commit may be running.
func (p *Packer) Wait() { p.running.Wait() }

// board takes the riders of the next entry. Someone must be waiting.
func (p *Packer) board() *trip {
	if p.busy = true; p.grace != nil {
		p.grace.Stop()
		p.grace = nil
	}
	t, weight, size := new(trip), 0, 0
	if !p.owed || len(p.yielding) == 0 {
		weight, size = t.take(&p.queue, maxWeight)
		t.forHost = len(t.riders) > 0
	}
	if p.hostLoad = min(p.hostLoad+weight, maxWeight); !t.forHost {
		p.hostLoad = 0
	}
	due := len(p.yielding) > 0 && (!t.forHost || time.Since(p.lastRide) >= rideInterval)
	// An oversized batch travels alone, and the watcher goes next.
	if p.owed = due && (weight > maxWeight || size > maxBytes); due && !p.owed {
		t.take(&p.yielding, max(maxWeight-2*p.hostLoad, minShare))
		p.lastRide, p.hostLoad = time.Now(), 0
	}
	return t
}

// take boards the first rider of a line, if any, and as many more as fit.
func (t *trip) take(line *[]*rider, room int) (weight, size int) {
	n := 0
	for _, r := range *line {
		if n > 0 && (size+len(r.batch) > maxBytes || weight+r.weight > room) {
			break
		}
		weight, size, n = weight+r.weight, size+len(r.batch), n+1
		r.trip, t.riders = t, append(t.riders, r)
	}
	*line = slices.Delete(*line, 0, n)
	return weight, size
}

func (p *Packer) send(t *trip) {
	ctx, cancel := context.WithCancel(context.Background())
	t.cancel = cancel
	p.running.Go(func() {
		defer cancel()
		p.carry(ctx, t)
	})
}

func (p *Packer) carry(ctx context.Context, t *trip) {
	batches := make([][]byte, len(t.riders))
	for i, r := range t.riders {
		batches[i] = r.batch
	}
	outcomes, err := p.Propose(ctx, codec.Seal(batches...))
	if err == nil && len(outcomes) != len(t.riders) {
		err = fmt.Errorf("%w: the log gave %d outcomes for an entry of %d batches", p.Unknown, len(outcomes), len(t.riders))
	}
	for i, r := range t.riders {
		if r.err = err; err == nil {
			r.outcome = outcomes[i]
		}
		close(r.done)
	}
	p.arrive(t)
}

// arrive sends the next entry, unless only the watcher waits and the host may be busy.
func (p *Packer) arrive(t *trip) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.busy = false; {
	case len(p.queue) > 0, len(p.yielding) > 0 && !t.forHost:
		p.send(p.board())
	case len(p.yielding) > 0:
		var grace *time.Timer
		grace = time.AfterFunc(hostGrace, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.grace != grace {
				return
			}
			if p.grace = nil; len(p.yielding) > 0 {
				p.send(p.board())
			}
		})
		p.grace = grace
	}
}
