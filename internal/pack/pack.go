// Package pack puts the commands that queue up behind a commit into one log
// entry. It never lingers: a lone command is proposed at once.
package pack

import (
	"context"
	"fmt"
	"slices"
	"sync"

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
	queue    []*rider
	flushers int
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

// Commit proposes an encoded batch and returns its outcome. If ctx ends before
// the batch has left, it never will, and the error is that of ctx alone.
func (p *Packer) Commit(ctx context.Context, batch []byte, weight int) (state.Outcome, error) {
	if ctx.Err() != nil {
		return state.Outcome{}, ctx.Err()
	}
	r := &rider{batch: batch, weight: weight, done: make(chan struct{})}
	p.mu.Lock()
	p.queue = append(p.queue, r)
	if p.flushers < p.Depth {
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
		p.queue = slices.DeleteFunc(p.queue, func(other *rider) bool { return other == r })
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
		riders := p.board(&trip{cancel: cancel})
		if len(riders) > 0 {
			p.carry(ctx, riders)
		}
		if cancel(); len(riders) == 0 {
			return
		}
	}
}

// board takes the riders of the next entry. With none, the flusher must end.
func (p *Packer) board(t *trip) []*rider {
	p.mu.Lock()
	defer p.mu.Unlock()
	weight, size := 0, 0
	for _, r := range p.queue {
		weight, size = weight+r.weight, size+len(r.batch)
		if t.riders > 0 && (weight > maxWeight || size > maxBytes) {
			break
		}
		r.trip = t
		t.riders++
	}
	if t.riders == 0 {
		p.flushers--
	}
	riders := slices.Clone(p.queue[:t.riders])
	p.queue = slices.Delete(p.queue, 0, t.riders)
	return riders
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
