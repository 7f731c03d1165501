package sim

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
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
	level     = flag.Int("level", 0, "the format level throughout; by default each seed chooses")
	without   = flag.String("without", "", "themes to leave out, with commas between them")
	failures  = flag.Int("failures", 1, "how many failures to collect before stopping")
)

func TestHistories(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the live heap is tiny, so collections would be many
	options := Options{Level: *level}
	for theme := range strings.FieldsFuncSeq(*without, func(r rune) bool { return r == ',' }) {
		require.Contains(t, optionalThemes, Theme(theme))
		options.Without = append(options.Without, Theme(theme))
	}
	var (
		next                  atomic.Uint64
		lines, calls, entries atomic.Int64
		mu                    sync.Mutex
		reported              int
		workers               sync.WaitGroup
	)
	// A long run shows each failure as soon as it has one.
	report := func(h *History) {
		mu.Lock()
		defer mu.Unlock()
		if reported >= *failures {
			return
		}
		reported++
		if reported == *failures {
			next.Store(*histories)
		}
		_, err := t.Output().Write([]byte(h.Shrink().String()))
		assert.NoError(t, err)
		t.Errorf("seed %d failed. Save the lines above to a file, and play it with \"volclaim run\".", h.seed)
	}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *histories; i = next.Add(1) - 1 {
				h := runNamingSeed(*seed+i, options)
				lines.Add(int64(len(h.Script)))
				calls.Add(int64(h.Calls))
				entries.Add(int64(h.Entries))
				if h.Err != nil {
					report(h)
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d statements, %d storage calls, %d log entries", lines.Load(), calls.Load(), entries.Load())
}

// runNamingSeed adds the seed to a panic, which could otherwise not be repeated.
func runNamingSeed(seed uint64, options Options) *History {
	defer func() {
		if cause := recover(); cause != nil {
			panic(fmt.Sprintf("seed %d: %v", seed, cause))
		}
	}()
	return RunWith(seed, options)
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
	h := begin(1, plan{first: structs.FormatLevel, last: structs.FormatLevel, themes: []Theme{Claims}})
	for _, line := range needed {
		h.step(line)
		h.step("node n2")
		h.step("plugin-gc")
	}
	h.finish()
	require.ErrorContains(t, h.Err, "with no record of it")

	shrunk := h.Shrink()
	assert.Subset(t, needed, shrunk.random)
	assert.ErrorContains(t, play(t, shrunk), "with no record of it")
}

func TestGeneratorReachesEveryStatementAndFault(t *testing.T) {
	var accepted strings.Builder
	for seed := range uint64(400) {
		h := Run(seed)
		for _, line := range h.Script {
			if !strings.Contains(line, "=>") {
				accepted.WriteString("\n" + line)
			}
		}
	}
	for statement := range strings.FieldsSeq(`plugin node volume place adopt stop exit lose gc touch unpublish node-down
		node-up node-drain node-fence node-gc node-reboot plugin-down plugin-up plugin-stop plugin-gc pause resume deregister
		force-release policy fail heal failover restart run wait sync format storage-detach storage-attach storage-unmount
		storage-damage repair detach-stray settle-time node-replace maintenance remedy follow-remedies backup restore recover
		create delete expand snapshot delete-snapshot class rollback rename swap label clock-step storage-mount report give-up mount-problem look`) {
		assert.Regexp(t, "\n"+statement+"( |\n)", accepted.String())
	}
	for word := range strings.FieldsSeq(`=error =not-found =denied =hang =slow: =late: =crash =orphan: =twice: =unacknowledged
		replaces= index= max-volumes= unconfirmed detached fence-after= force-detach-after= =partial flags= secret=
		rebooted track=yes =offline on-first-claim from= snapshot= exclusive=no at-once`) {
		assert.Contains(t, accepted.String(), word)
	}
	assert.Contains(t, accepted.String(), " late\n")
	for _, mode := range structs.AccessModes() {
		assert.Contains(t, accepted.String(), " mode="+string(mode))
	}
}
