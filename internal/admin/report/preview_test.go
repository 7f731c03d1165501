package report_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/sim"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	histories = flag.Uint64("histories", 60, "how many simulated histories to preview commands in")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

// rest outlasts a call, its settle time and a backoff.
const rest = 30 * time.Minute

func play(t *testing.T, lines []string) *rig.Rig {
	r := rig.New(rig.Config{})
	for _, line := range lines {
		statement, err := scenario.ParseLine(line)
		require.NoError(t, err)
		require.NoError(t, statement.Play(r), line)
	}
	return r
}

func claimsIn(snap *state.Snapshot) []structs.ClaimView {
	all, _ := snap.Claims(state.ClaimQuery{}) // Only paging can fail.
	return all.Items
}

// choices returns the remedies that are on offer, and the dangerous commands for each claim.
func choices(snap *state.Snapshot) (remedies, others []structs.Command) {
	for _, c := range claimsIn(snap) {
		if root := c.Blocker.Root(); root != nil && root.Obstacle != structs.ObstacleMaintenance {
			for _, remedy := range root.Remedies {
				if command, err := remedy.Command(structs.Decision{}); err == nil {
					remedies = append(remedies, command)
				}
			}
		}
		others = append(others, structs.FenceNode{ID: c.Node}, structs.ForceRelease{Volume: c.Volume, Node: c.Node},
			structs.DeleteNode{ID: c.Node, Terminated: true}, structs.SetAllocationStatus{ID: c.Allocation, Status: structs.AllocationComplete})
	}
	return remedies, others
}

// fates lets a cluster come to rest, and returns the state of each claim that is left.
// It returns nil if the cluster is in a maintenance that cannot end.
func fates(t *testing.T, r *rig.Rig) map[structs.ClaimKey]structs.ClaimState {
	if _, paused := r.Snapshot().Maintenance(); paused && r.EndMaintenance() != nil {
		return nil
	}
	require.NoError(t, r.Wait(rest))
	all := map[structs.ClaimKey]structs.ClaimState{}
	for _, c := range claimsIn(r.Snapshot()) {
		all[c.ClaimKey] = c.State
	}
	return all
}

// Each history is cut at a random line and played twice, with a command and without.
// Whatever then ends differently is the command's doing, and its preview has to have said so.
func TestAPreviewTellsWhatThenHappens(t *testing.T) {
	var previews, moved int
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		random := rand.New(rand.NewPCG(seed, 7))
		script := sim.RunWith(seed, sim.Options{Without: []sim.Theme{sim.Restores, sim.Clocks}}).Script
		lines := append(slices.Clone(script[:random.IntN(len(script))]), "heal", "policy", "run")
		with := play(t, lines)
		before := with.Snapshot()
		pool, others := choices(before)
		if len(pool) == 0 || random.IntN(3) == 0 {
			pool = others
		}
		if len(pool) > 0 {
			chosen := pool[random.IntN(len(pool))]
			story := fmt.Sprintf("seed %d, %v, after\n%s", seed, chosen, strings.Join(lines, "\n"))
			decide := func(structs.Decision) structs.Decision {
				return structs.Decision{By: "ann", Why: "a test", AsOf: before.Index()}
			}
			preview, refusal := report.Preview(before, command.MapDecisions([]structs.Command{chosen}, decide), 1000)
			require.Equal(t, refusal == nil, with.Do(chosen) == nil, story)
			if refusal == nil {
				without := play(t, lines)
				if left, changed := fates(t, without), fates(t, with); left != nil && changed != nil {
					previews, moved = previews+1, moved+compare(t, preview, before, left, changed, story)
				}
				without.Close()
			}
		}
		with.Close()
	}
	t.Logf("%d previews, of commands that changed the fate of %d claims", previews, moved)
	assert.Greater(t, moved, int(*histories)/4)
}

func TestAPreviewNamesTheSuccessorOfAnAllocationThatIsEnded(t *testing.T) {
	r := play(t, strings.Split("plugin p; node n1; node n2; volume v; place a1 node=n1 volumes=v; run; place a2 node=n2 volumes=v replaces=a1", "; "))
	defer r.Close()
	preview, err := report.Preview(r.Snapshot(), []structs.Command{structs.SetAllocationStatus{ID: "a1", Status: structs.AllocationComplete}}, 10)
	require.NoError(t, err)
	require.Len(t, preview.Changes, 2)
	require.Equal(t, "a2", preview.Changes[1].Claim.Allocation)
}

// compare returns how many claims the command has changed the fate of.
func compare(t *testing.T, preview api.Preview, before *state.Snapshot, without, with map[structs.ClaimKey]structs.ClaimState, story string) (moved int) {
	for _, c := range claimsIn(before) {
		i := slices.IndexFunc(preview.Changes, func(change api.Change) bool { return change.Claim == c.ClaimKey })
		if with[c.ClaimKey] != without[c.ClaimKey] {
			moved++
			assert.NotEqual(t, -1, i, "%v ends %q and not %q, and the preview has only %v: %s", c, with[c.ClaimKey], without[c.ClaimKey], preview.Changes, story)
		}
		if i >= 0 && (preview.Changes[i].To == structs.ClaimPast || preview.Changes[i].To == structs.ClaimGone) {
			assert.Contains(t, []structs.ClaimState{structs.ClaimPast, ""}, with[c.ClaimKey], "%v: %s", c, story)
		}
		if stays := with[c.ClaimKey] == structs.ClaimMounted; c.State == structs.ClaimMounted && !stays && without[c.ClaimKey] == c.State {
			assert.True(t, i >= 0 && preview.Changes[i].Disrupts(), "%v is in use, and goes with no warning: %s", c, story)
		}
	}
	return moved
}
