package extract

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/sim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	histories = flag.Int("histories", 100, "how many simulated histories to cut and extract")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
	shrinkAll = flag.Bool("shrink", false, "shrink every scenario as the command does, and not only one in ten")
)

func replayOf(t *testing.T, log [][]byte) *replay.Replay {
	store := raft.NewInmemStore()
	for i, entry := range log {
		require.NoError(t, store.StoreLog(&raft.Log{Index: uint64(i + 1), Data: entry}))
	}
	r, err := replay.New(store, nil, replay.Config{})
	require.NoError(t, err)
	return r
}

// cut picks a random entry, and a volume that has a claim there. A volume with
// none would be reproduced by any scenario.
func cut(t *testing.T, r *replay.Replay, random *rand.Rand) (Request, bool) {
	for range 10 {
		step, err := r.Seek(t.Context(), 1+random.Uint64N(r.LastIndex()))
		require.NoError(t, err)
		claims, err := step.State.Claims(state.ClaimQuery{})
		require.NoError(t, err)
		if len(claims.Items) > 0 {
			volume := claims.Items[random.IntN(len(claims.Items))].Volume
			return Request{Volume: history.Name(volume.String()), To: step.Index, Anonymize: random.IntN(2) == 0}, true
		}
	}
	return Request{}, false
}

func TestSimulatedHistoriesReproduce(t *testing.T) {
	var cuts, reproduced, blocked, blockedReproduced, fromSnapshot int
	var sizes []int
	for seed := *firstSeed; cuts < *histories; seed++ {
		r := replayOf(t, historyOf(seed).Log())
		request, ok := cut(t, r, rand.New(rand.NewPCG(seed, 5)))
		if !ok {
			continue
		}
		cuts++
		in, err := readIncident(t.Context(), r, request)
		require.NoError(t, err)
		s, err := in.translate(t.Context(), request.Anonymize)
		require.NoError(t, err)
		result := s.result()
		if result.Mismatch == nil && (*shrinkAll || cuts%10 == 0) {
			require.NoError(t, s.shrink(t.Context()))
			require.NoError(t, s.result().Mismatch, "seed %d", seed)
			sizes = append(sizes, len(s.lines))
		}
		hasObstacle := slices.ContainsFunc(claimsOf(in.end, in.volume), func(c structs.ClaimView) bool { return c.Blocker != nil })
		if hasObstacle {
			blocked++
		}
		if result.Mismatch != nil {
			t.Logf("seed %d: %v\n%s", seed, result.Mismatch, result.Text)
			continue
		}
		reproduced++
		if hasObstacle {
			blockedReproduced++
		}

		// The same again, as if the log had been compacted up to the cut.
		in.moments = in.moments[len(in.moments)-1:]
		s, err = in.translate(t.Context(), request.Anonymize)
		require.NoError(t, err)
		if mismatch := s.result().Mismatch; mismatch == nil {
			fromSnapshot++
		} else {
			t.Logf("seed %d, from a snapshot: %v (%v)", seed, mismatch, s.broken)
		}
	}
	slices.Sort(sizes)
	t.Logf("%d of %d reproduce, and %d of the %d with an obstacle; %d do from a snapshot alone. Statements: median %d, at most %d.",
		reproduced, cuts, blockedReproduced, blocked, fromSnapshot, sizes[len(sizes)/2], sizes[len(sizes)-1])
	assert.GreaterOrEqual(t, 100*reproduced, 95*cuts)
}

// historyOf leaves restores out, as a history with one has no single log. In a real
// log a restore is a snapshot that no entries lead to, like that of a compaction.
func historyOf(seed uint64) *sim.History {
	return sim.RunWith(seed, sim.Options{Without: []sim.Theme{sim.Restores}})
}
