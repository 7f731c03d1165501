package sim

import (
	"flag"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

var (
	histories = flag.Uint64("histories", 400, "how many histories to play")
	seed      = flag.Uint64("seed", 1, "the seed of the first history; each next one is one more")
)

func TestHistories(t *testing.T) {
	var (
		next                  atomic.Uint64
		lines, calls, entries atomic.Int64
		mu                    sync.Mutex
		first                 *History
		workers               sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *histories; i = next.Add(1) - 1 {
				h := Run(*seed + i)
				lines.Add(int64(len(h.Script)))
				calls.Add(int64(h.Calls))
				entries.Add(int64(h.Entries))
				if h.Err != nil {
					next.Store(*histories)
					mu.Lock()
					if first == nil || h.seed < first.seed {
						first = h
					}
					mu.Unlock()
				}
			}
		})
	}
	workers.Wait()
	if first != nil {
		_, err := t.Output().Write([]byte(first.Shrink().String()))
		require.NoError(t, err)
		t.Fatalf("seed %d failed: %v\nSave the lines above to a file, and play it with \"volclaim run\".", first.seed, first.Err)
	}
	t.Logf("%d histories: %d statements, %d storage calls, %d log entries", *histories, lines.Load(), calls.Load(), entries.Load())
}

func TestSeedRepeatsExactly(t *testing.T) {
	for seed := range uint64(20) {
		a, b := Run(seed), Run(seed)
		assert.Equal(t, a.Script, b.Script)
		assert.Equal(t, [2]int{a.Calls, a.Entries}, [2]int{b.Calls, b.Entries})
		assert.Equal(t, fsm.Digest(a.rig.Snapshot()), fsm.Digest(b.rig.Snapshot()))
	}
}

func play(t *testing.T, h *History) error {
	t.Helper()
	s, err := scenario.Parse("history", []byte(h.String()))
	require.NoError(t, err)
	r := rig.New(rig.Config{})
	defer r.Close()
	return s.Play(r, nil)
}

func TestHistoryIsAScenario(t *testing.T) {
	for seed := range uint64(20) {
		require.NoError(t, play(t, Run(seed)))
	}
}

// A call that lands after the settle time breaks the host's duty, and with it a promise.
func TestFailureIsShrunkToAScenarioThatFails(t *testing.T) {
	needed := []string{"plugin p1", "node n1", "volume v1", "fail attach times=1 how=late:20m", "place a1 node=n1 volumes=v1", "run", "gc a1"}
	h := begin(1)
	for _, line := range needed {
		h.random = append(h.random, line, "node n2", "plugin-gc")
	}
	h.random = slices.Delete(h.random, 2, 3) // no plugin-gc before there is an instance
	for _, line := range h.random {
		h.play(line)
	}
	h.finish()
	require.ErrorContains(t, h.Err, "with no record of it")

	shrunk := h.Shrink()
	assert.Subset(t, needed, shrunk.random)
	assert.ErrorContains(t, play(t, shrunk), "with no record of it")
}

func TestGeneratorReachesEveryStatementAndFault(t *testing.T) {
	var accepted strings.Builder
	for seed := range uint64(100) {
		h := Run(seed)
		for _, line := range h.Script[:len(h.random)] {
			if !strings.Contains(line, "=>") {
				accepted.WriteString("\n" + line)
			}
		}
	}
	for statement := range strings.FieldsSeq(`plugin node volume place adopt stop exit lose gc touch unpublish node-down
		node-up node-drain node-fence node-gc node-reboot plugin-down plugin-up plugin-stop plugin-gc pause resume deregister
		force-release policy fail heal failover restart run wait`) {
		assert.Regexp(t, "\n"+statement+"( |\n)", accepted.String())
	}
	for word := range strings.FieldsSeq(`=error =not-found =denied =hang =slow: =late: =crash =orphan: =twice: =unacknowledged
		replaces= index= max-volumes= unconfirmed detached fence-after= force-detach-after=`) {
		assert.Contains(t, accepted.String(), word)
	}
	for _, mode := range structs.AccessModes() {
		assert.Contains(t, accepted.String(), " mode="+string(mode))
	}
}
