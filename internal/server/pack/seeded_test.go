package pack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/state"
)

var errRejected = errors.New("the log rejected the entry")

// call is one caller of a seeded history: what it does, and then what became of it.
type call struct {
	arrives, patience time.Duration
	watcher           bool
	weight, bytes     int

	// These are what the log does with an entry that begins with this batch.
	takes    time.Duration // never zero: in a bubble, time.After(0) can crash the race detector
	rejected bool

	proposals int
	proposed  time.Duration
	logErr    error
	err       error
	returned  time.Duration
}

func randomCalls(seed uint64) []*call {
	random := rand.New(rand.NewPCG(seed, 0))
	oneOf := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	calls := make([]*call, 60)
	var now time.Duration
	for i := range calls {
		now += time.Duration(oneOf(1, 1, 1, 100, 1000, 5000)) * time.Microsecond
		calls[i] = &call{
			arrives: now, patience: time.Duration(oneOf(1, 300, 3000, 1e9, 1e9, 1e9)) * time.Microsecond,
			watcher: random.IntN(2) == 0, weight: oneOf(1, 1, 1, 16, 60, 2*maxWeight),
			takes: time.Duration(oneOf(1, 300, 1000, 10_000)) * time.Microsecond, rejected: random.IntN(8) == 0,
		}
		if random.IntN(30) == 0 {
			calls[i].bytes = maxBytes * 2 / 3
		}
	}
	return calls
}

// play runs the calls on a fake clock, and checks each entry as it is proposed.
func play(t *testing.T, calls []*call) {
	began := time.Now()
	var inFlight sync.Mutex
	last := map[bool]int{false: -1, true: -1} // the newest batch proposed from each queue
	var idleSince time.Duration

	p := Packer{Unknown: errUnknown, Propose: func(ctx context.Context, entry []byte) (_ []state.Outcome, err error) {
		if !assert.True(t, inFlight.TryLock(), "two entries are in flight") {
			return nil, errRejected
		}
		defer inFlight.Unlock()
		numbers, outcomes, err := echo(entry)
		assert.NoError(t, err)
		weight := 0
		for _, n := range numbers {
			c := calls[n]
			assert.Greater(t, n, last[c.watcher], "a batch was overtaken")
			last[c.watcher], c.proposed = n, time.Since(began)
			c.proposals++
			weight += c.weight
			allowed := map[bool]time.Duration{true: hostGrace}[c.watcher]
			assert.LessOrEqual(t, c.proposed-max(c.arrives, idleSince), allowed, "batch %d waited beside an idle log", n)
		}
		assert.True(t, len(numbers) == 1 || weight <= maxWeight && len(entry) <= maxBytes+16, "the entry %v is too large", numbers)

		select {
		case <-time.After(calls[numbers[0]].takes):
		case <-ctx.Done():
			err = errUnknown
		}
		if calls[numbers[0]].rejected {
			err = errRejected
		}
		for _, n := range numbers {
			calls[n].logErr = err
		}
		idleSince = time.Since(began)
		return outcomes, err
	}}

	var callers sync.WaitGroup
	for n, c := range calls {
		batch, commit := numbered(t, n, c.bytes), p.Commit
		if c.watcher {
			commit = p.CommitForWatcher
		}
		callers.Go(func() {
			<-time.After(c.arrives)
			ctx, cancel := context.WithTimeout(t.Context(), c.patience)
			defer cancel()
			outcome, err := commit(ctx, batch, c.weight)
			c.err, c.returned = err, time.Since(began)
			assert.True(t, err != nil || outcome.Result.Index == uint64(n), "batch %d got another's outcome", n)
		})
	}
	callers.Wait()
	p.Wait()
}

// Whatever callers and the log do, a batch is proposed at most once, and every
// caller is told the truth in time.
func TestSeededHistories(t *testing.T) {
	endings := map[string]int{}
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			calls := randomCalls(seed)
			synctest.Test(t, func(t *testing.T) { play(t, calls) })
			for n, c := range calls {
				assert.LessOrEqual(t, c.returned, c.arrives+c.patience, "batch %d", n)
				ending, proposals := "answered", 1
				switch {
				case errors.Is(c.err, errUnknown):
					ending = "unknown"
				case errors.Is(c.err, context.DeadlineExceeded):
					ending, proposals = "never proposed", 0
				default:
					assert.Equal(t, c.logErr, c.err, "batch %d", n)
				}
				endings[ending]++
				assert.Equal(t, proposals, c.proposals, "batch %d got %v", n, c.err)
				assert.True(t, ending == "answered" || c.returned == c.arrives+c.patience, "batch %d was given up early", n)
			}
		})
	}
	assert.Len(t, endings, 3)
}
