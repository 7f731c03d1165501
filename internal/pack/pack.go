// Package pack puts the commands that queue up behind a commit into one log
// entry. A host's command never lingers: with room in the pipeline, it is
// proposed at once.
//
// The watcher's commands yield to the host's. They ride in its entries when
// there are some, since an entry of their own would cost the host's next command
// a wait for the disk, and they take a small share of a crowded one.
package pack

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/codec"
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
	// The watcher may fill a host's entry up to sharedWeight, and always gets
	// minShare on top, so that a busy host slows it but never stops it.
	sharedWeight = 32
	minShare     = 4

	// hostGrace is how long the watcher's commands that queued behind a host's
	// entry wait for that host's next one.
	hostGrace = 500 * time.Microsecond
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
	Propose func(ctx context.Context, entry []byte) ([]state.Outcome, error)

	// Unknown is wrapped by the error of a caller who left after its batch did.
	Unknown error

	// Depth is how many entries may be on their way at once.
	Depth int

	mu       sync.Mutex
	queue    []*rider // the host's
	yielding []*rider // the watcher's
	flushers int
	resting  chan struct{} // set while a flusher waits for the host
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
	riders int
	cancel context.CancelFunc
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
	switch host := line == &p.queue; {
	case host && p.resting != nil:
		close(p.resting)
		p.resting = nil
	case p.flushers == 0 || host && p.flushers < p.Depth:
		p.flushers++
		p.running.Go(p.flush)
	}
	p.mu.Unlock()

	select {
	case <-r.done:
		return r.outcome, r.err
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-r.done: // an answer is better than a doubt
		return r.outcome, r.err
	default:
	}
	if r.trip == nil {
		*line = slices.DeleteFunc(*line, func(other *rider) bool { return other == r })
		return state.Outcome{}, ctx.Err()
	}
	if r.trip.riders--; r.trip.riders == 0 {
		r.trip.cancel()
	}
	return state.Outcome{}, fmt.Errorf("%w: %w", p.Unknown, ctx.Err())
}

// Wait returns once no entry is on its way. No Commit may be running.
func (p *Packer) Wait() { p.running.Wait() }

func (p *Packer) flush() {
	for {
		ctx, cancel := context.WithCancel(context.Background())
		riders, forHost := p.board(&trip{cancel: cancel})
		if len(riders) > 0 {
			p.carry(ctx, riders)
		}
		if cancel(); len(riders) == 0 {
			return
		}
		if forHost {
			p.awaitHost()
		}
	}
}

// awaitHost gives the host a moment if only the watcher's commands are waiting.
func (p *Packer) awaitHost() {
	p.mu.Lock()
	if len(p.queue) > 0 || len(p.yielding) == 0 || p.flushers > 1 {
		p.mu.Unlock()
		return
	}
	arrived := make(chan struct{})
	p.resting = arrived
	p.mu.Unlock()
	select {
	case <-arrived:
	case <-time.After(hostGrace):
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.resting == arrived {
			p.resting = nil
		}
	}
}

// board takes the riders of the next entry. With none, the flusher must end.
// Only the last flusher sets off for the watcher alone.
func (p *Packer) board(t *trip) (riders []*rider, forHost bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	weight, size := 0, 0
	take := func(line *[]*rider, limit, least int) {
		n := 0
		for _, r := range *line {
			if len(riders) > 0 && (size+len(r.batch) > maxBytes || weight+r.weight > limit && n >= least) {
				break
			}
			weight, size, n = weight+r.weight, size+len(r.batch), n+1
			r.trip, riders = t, append(riders, r)
		}
		*line = slices.Delete(*line, 0, n)
	}
	take(&p.queue, maxWeight, 0)
	switch forHost = len(riders) > 0; {
	case forHost && weight <= maxWeight:
		take(&p.yielding, sharedWeight, minShare)
	case !forHost && p.flushers == 1:
		take(&p.yielding, maxWeight, 0)
	}
	if t.riders = len(riders); t.riders == 0 {
		p.flushers--
	}
	return riders, forHost
}

func (p *Packer) carry(ctx context.Context, riders []*rider) {
	batches := make([][]byte, len(riders))
	for i, r := range riders {
		batches[i] = r.batch
	}
	outcomes, err := p.Propose(ctx, codec.Seal(batches...))
	if err == nil && len(outcomes) != len(riders) {
		err = fmt.Errorf("%w: the log gave %d outcomes for an entry of %d batches", p.Unknown, len(outcomes), len(riders))
	}
	for i, r := range riders {
		if r.err = err; err == nil {
			r.outcome = outcomes[i]
		}
		close(r.done)
	}
}
