package pack

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var errUnknown = errors.New("unknown")

// numbered encodes a batch that carries n, padded to about so many bytes.
func numbered(t *testing.T, n, bytes int) []byte {
	commands := []structs.Command{structs.DeleteAllocation{ID: strconv.Itoa(n)}}
	for range bytes / 1000 {
		commands = append(commands, structs.DeleteAllocation{ID: strings.Repeat("x", 1000)})
	}
	batch, err := codec.EncodeBatch(time.Now(), commands...)
	assert.NoError(t, err)
	return batch
}

// echo answers each batch with its number, as the index.
func echo(entry []byte) (numbers []int, outcomes []state.Outcome, _ error) {
	batches, err := codec.DecodeEntry(0, entry)
	for _, b := range batches {
		n, _ := strconv.Atoi(b.Commands[0].(structs.DeleteAllocation).ID)
		numbers, outcomes = append(numbers, n), append(outcomes, state.Outcome{Result: structs.Result{Index: uint64(n)}})
	}
	return numbers, outcomes, err
}

// rig is a packer whose entries stay on their way until the test lets them land.
type rig struct {
	Packer
	t       *testing.T
	landing chan error

	mu      sync.Mutex
	entries [][]int
}

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, landing: make(chan error)}
		r.Propose, r.Unknown = r.propose, errUnknown
		test(t, r)
		close(r.landing)
		synctest.Wait()
		r.Wait()
	})
}

func (r *rig) propose(ctx context.Context, entry []byte) ([]state.Outcome, error) {
	numbers, outcomes, err := echo(entry)
	assert.NoError(r.t, err)
	r.mu.Lock()
	r.entries = append(r.entries, numbers)
	r.mu.Unlock()
	select {
	case err := <-r.landing:
		return outcomes, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *rig) land(err error) {
	r.landing <- err
	synctest.Wait()
}

func (r *rig) requireEntries(want ...[]int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	require.Equal(r.t, want, r.entries)
}

// commit returns once the batch is queued or on its way.
func (r *rig) commit(ctx context.Context, n, weight, bytes int) <-chan error {
	done := make(chan error, 1)
	go func() {
		outcome, err := r.Commit(ctx, numbered(r.t, n, bytes), weight)
		if err == nil && outcome.Result.Index != uint64(n) {
			err = fmt.Errorf("batch %d got the outcome of %d", n, outcome.Result.Index)
		}
		done <- err
	}()
	synctest.Wait()
	return done
}

func (r *rig) small(ctx context.Context, n int) <-chan error { return r.commit(ctx, n, 1, 0) }

func TestBatchesQueueOnlyBehindAnEntry(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var answers []<-chan error
		for n := range 5 {
			answers = append(answers, r.small(t.Context(), n))
		}
		r.requireEntries([]int{0}) // with no time gone by
		r.land(nil)
		r.requireEntries([]int{0}, []int{1, 2, 3, 4})
		r.land(nil)
		for _, answer := range answers {
			require.NoError(t, <-answer)
		}
	})
}

func (r *rig) forWatcher(n, weight int) {
	go func() { _, _ = r.CommitForWatcher(r.t.Context(), numbered(r.t, n, 0), weight) }()
	synctest.Wait()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestTheWatcherWaitsAMomentForTheHost(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.forWatcher(100, 1)
		r.forWatcher(101, 1)
		r.land(nil) // no host was answered, so none is expected
		r.land(nil)
		r.small(t.Context(), 0)
		r.forWatcher(102, 1)
		r.land(nil)
		r.small(t.Context(), 1) // within the grace
		r.forWatcher(103, 1)
		r.land(nil)
		r.requireEntries([]int{100}, []int{101}, []int{0}, []int{102, 1})
		pass(hostGrace)
		r.requireEntries([]int{100}, []int{101}, []int{0}, []int{102, 1}, []int{103})
	})
}

func TestUnderOverloadTheWatcherGetsThreeQuarters(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for n := range 6 {
			r.commit(t.Context(), n, maxWeight/4, 0)
			r.forWatcher(100+n, maxWeight/4)
		}
		for range 3 {
			r.land(nil)
		}
		r.requireEntries([]int{0}, []int{100, 101, 102, 1}, []int{103, 104, 105, 2}, []int{3, 4, 5})
	})
}

func TestLargeBatchesAndTheWatcherTakeTurns(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for n := range 3 {
			r.commit(t.Context(), n, maxWeight+1, 0)
			r.forWatcher(100+n, maxWeight)
		}
		for range 4 {
			r.land(nil)
		}
		r.requireEntries([]int{0}, []int{100}, []int{1}, []int{101}, []int{2})
	})
}

func TestEntriesAreBounded(t *testing.T) {
	for name, size := range map[string]func(fifths int) (weight, bytes int){
		"by weight": func(fifths int) (int, int) { return fifths * maxWeight / 5, 0 },
		"by bytes":  func(fifths int) (int, int) { return 1, fifths * maxBytes / 5 },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				for n, fifths := range []int{1, 2, 2, 2, 10, 1} {
					weight, bytes := size(fifths)
					r.commit(t.Context(), n, weight, bytes)
				}
				for range 4 {
					r.land(nil)
				}
				r.requireEntries([]int{0}, []int{1, 2}, []int{3}, []int{4}, []int{5})
			})
		})
	}
}

func TestLeavingTheQueueIsCertain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		r.small(t.Context(), 0)
		left := r.small(ctx, 1)
		r.small(t.Context(), 2)
		cancel()
		require.Equal(t, context.Canceled, <-left)
		require.Equal(t, context.Canceled, <-r.small(ctx, 3))
		r.land(nil)
		r.requireEntries([]int{0}, []int{2})
	})
}

func TestLeavingAnEntryIsUnknown(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		r.small(t.Context(), 0)
		left, stayed := r.small(ctx, 1), r.small(t.Context(), 2)
		r.land(nil)
		cancel()
		err := <-left
		require.ErrorIs(t, err, errUnknown)
		require.ErrorIs(t, err, context.Canceled)
		r.land(nil)
		require.NoError(t, <-stayed)
	})
}

// An entry that never lands must not hold up those behind it for ever.
func TestEntryIsCalledOffOnceAllHaveLeft(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		r.small(ctx, 0)
		r.small(t.Context(), 1)
		cancel()
		synctest.Wait()
		r.requireEntries([]int{0}, []int{1})
	})
}

func TestErrorReachesAllOfItsEntryAndNoOthers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		errLog := errors.New("not the leader")
		first, second, third := r.small(t.Context(), 0), r.small(t.Context(), 1), r.small(t.Context(), 2)
		r.land(nil)
		last := r.small(t.Context(), 3)
		r.land(errLog)
		r.land(nil)
		require.Equal(t, []error{nil, errLog, errLog, nil}, []error{<-first, <-second, <-third, <-last})
	})
}

func TestMissingOutcomesAreUnknown(t *testing.T) {
	p := Packer{Unknown: errUnknown, Propose: func(context.Context, []byte) ([]state.Outcome, error) { return nil, nil }}
	_, err := p.Commit(t.Context(), numbered(t, 0, 0), 1)
	require.ErrorIs(t, err, errUnknown)
	require.ErrorContains(t, err, "0 outcomes")
	p.Wait()
}

func TestAProposeThatEndsItsGoroutineHoldsUpNobody(t *testing.T) {
	p := Packer{Unknown: errUnknown, Propose: func(context.Context, []byte) ([]state.Outcome, error) {
		runtime.Goexit() // as t.Fatal does
		return nil, nil
	}}
	for n := range 2 {
		_, err := p.Commit(t.Context(), numbered(t, n, 0), 1)
		require.ErrorIs(t, err, errUnknown)
	}
	p.Wait()
}
