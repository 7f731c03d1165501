package replay_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// recordNodes returns a log of 20 entries, of which each from the fourth adds a
// node, with states saved at indexes 8 and 14.
func recordNodes(t *testing.T) *recorder {
	rec := newRecorder(t)
	for rec.index() < 20 {
		rec.do(structs.UpsertNode{ID: fmt.Sprint("n", rec.index()+1)})
		if rec.index() == 8 || rec.index() == 14 {
			rec.snapshot()
		}
	}
	return rec
}

func inMemory(t *testing.T, logs []*raft.Log) raft.LogStore {
	store := raft.NewInmemStore()
	require.NoError(t, store.StoreLogs(logs))
	return store
}

// outline gives each step's index: "s8" for a snapshot, "?8" with no state.
func outline(all []replay.Step) string {
	var text string
	for _, step := range all {
		switch {
		case step.Snapshot:
			text += fmt.Sprint(" s", step.Index)
		case step.State == nil:
			text += fmt.Sprint(" ?", step.Index)
		default:
			text += fmt.Sprint(" ", step.Index)
		}
	}
	return text[min(len(text), 1):]
}

func requireAt(t *testing.T, err error, index uint64, kind error) {
	t.Helper()
	var failure *replay.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, index, failure.Index)
	assert.ErrorContains(t, err, fmt.Sprintf("index %d", index))
	if kind != nil {
		assert.ErrorIs(t, err, kind)
	}
}

func TestNextCoversWhatIsLeft(t *testing.T) {
	rec := recordNodes(t)
	for name, c := range map[string]struct {
		logs            []*raft.Log
		applied, either string
	}{
		"the whole log":           {logs: rec.logs[:16], applied: "1 2 3 4 5 6 7 8 s8 9 10 11 12 13 14 s14 15 16"},
		"no log":                  {applied: "s8 s14"},
		"a log that falls short":  {logs: rec.logs[:3], applied: "1 2 3 s8 s14"},
		"from the newer snapshot": {logs: rec.logs[14:16], applied: "s8 s14 15 16"},
		"from before the older":   {rec.logs[6:15], "s8 9 10 11 12 13 14 s14 15", "?7 ?8 s8 9 10 11 12 13 14 s14 15"},
		"from between the two":    {rec.logs[11:15], "s8 s14 15", "s8 ?12 ?13 ?14 s14 15"},
		"a hole": {
			slices.Concat(rec.logs[8:10], rec.logs[12:15]), "s8 9 10 s14 15", "s8 9 10 ?13 ?14 s14 15",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := writeDir(t, t.TempDir(), c.logs, rec.saved...)
			assert.Equal(t, c.applied, outline(steps(t, open(t, dir, replay.Config{}))))

			if c.either == "" {
				c.either = c.applied
			}
			all := steps(t, open(t, dir, replay.Config{Unapplied: true}))
			assert.Equal(t, c.either, outline(all))
			for _, step := range all {
				if step.State != nil {
					assert.Equal(t, rec.digests[step.Index-1], step.Digest())
					continue
				}
				assert.Equal(t, []structs.Command{structs.UpsertNode{ID: fmt.Sprint("n", step.Index)}}, step.Batches[0].Commands)
				assert.Empty(t, step.Outcomes)
				assert.Empty(t, step.Digest())
			}
		})
	}
}

func TestSeekGoesBothWays(t *testing.T) {
	rec := recordNodes(t)
	r := open(t, writeDir(t, t.TempDir(), rec.logs, rec.saved...), replay.Config{})
	assert.Equal(t, [2]uint64{14, 20}, [2]uint64{r.CommittedIndex(), r.LastIndex()})
	for _, index := range []uint64{20, 5, 6, 6, 14, 13, 8, 1, 17} {
		step, err := r.Seek(t.Context(), index)
		require.NoError(t, err)
		assert.Equal(t, index, step.Index)
		assert.Equal(t, rec.digests[index-1], step.Digest(), "at index %d", index)
	}
	assert.Equal(t, "18 19 20", outline(steps(t, r)))

	start, err := r.Seek(t.Context(), 0)
	require.NoError(t, err)
	assert.Zero(t, start.State.Index())
	_, err = r.Seek(t.Context(), 21)
	requireAt(t, err, 21, replay.ErrLogGap)
}

func TestSeekSaysWhatIsNoLongerKnown(t *testing.T) {
	rec := recordNodes(t)
	r := open(t, writeDir(t, t.TempDir(), rec.logs[11:], rec.saved...), replay.Config{Unapplied: true})
	_, err := r.Find(t.Context(), func(s replay.Step) bool { return s.Snapshot })
	require.NoError(t, err)
	_, err = r.Next(t.Context()) // among the unapplied entries
	require.NoError(t, err)

	_, err = r.Seek(t.Context(), 13)
	requireAt(t, err, 9, replay.ErrLogGap)
	assert.ErrorContains(t, err, "the state at index 13 is no longer known, and the next that is known is at index 14")
	step, err := r.Seek(t.Context(), 8)
	require.NoError(t, err)
	assert.Equal(t, rec.digests[7], step.Digest())
}

func TestStepsHoldCommandsResultsAndEvents(t *testing.T) {
	rec := newRecorder(t)
	rec.setUp()
	first, second := place("db-1", "n1", "db"), place("db-2", "n2", "db")
	rec.commit([]structs.Command{first}, []structs.Command{second})
	r, err := replay.New(inMemory(t, rec.logs), nil, replay.Config{})
	require.NoError(t, err)

	step, err := r.Find(t.Context(), func(s replay.Step) bool { return len(s.Events) > 0 })
	require.NoError(t, err)
	assert.Equal(t, rec.index(), step.Index)
	require.Len(t, step.Batches, 2)
	assert.Equal(t, []structs.Command{second}, step.Batches[1].Commands)
	assert.NoError(t, step.Outcomes[0].Err())
	assert.ErrorIs(t, step.Outcomes[1].Err(), structs.ReasonInUse)
	last := step.Events[len(step.Events)-1]
	assert.Equal(t, "db-1", last.Claim.Allocation)
	assert.Equal(t, structs.ClaimStarting, last.State)

	_, err = r.Find(t.Context(), func(replay.Step) bool { return true })
	assert.ErrorIs(t, err, replay.ErrNotFound)
	assert.NoError(t, r.Close())
}

func TestVerify(t *testing.T) {
	rec := recordNodes(t)
	verify := func(saved savedState) error {
		return open(t, writeDir(t, t.TempDir(), rec.logs, saved), replay.Config{}).Verify(t.Context())
	}
	require.NoError(t, verify(rec.saved[1]))

	t.Run("a broken invariant", func(t *testing.T) {
		saved := rec.saved[1]
		tx := tables.Of(saved.state).Begin()
		tx.PutClaim(nil, &tables.Claim{Key: structs.ClaimKey{Volume: volume("none"), Allocation: "a1"}})
		saved.state = tables.Bind(new(state.Snapshot), tx.Commit())
		err := verify(saved)
		requireAt(t, err, 14, nil)
		assert.ErrorContains(t, err, "has no volume")
	})
	t.Run("a snapshot that the log does not lead to", func(t *testing.T) {
		err := verify(savedState{14, rec.term, rec.saved[0].state})
		requireAt(t, err, 14, nil)
		assert.ErrorContains(t, err, "but the log leads to "+rec.digests[13])
	})
	t.Run("a snapshot that overrules an uncommitted entry", func(t *testing.T) {
		assert.NoError(t, verify(savedState{14, rec.term + 1, rec.saved[0].state}))
	})
}

func TestAnyStores(t *testing.T) {
	rec, snapshots := recordNodes(t), raft.NewInmemSnapshotStore()
	writeSnapshot(t, snapshots, rec.saved[1], "")
	r, err := replay.New(inMemory(t, rec.logs[14:]), snapshots, replay.Config{})
	require.NoError(t, err)
	all := steps(t, r)
	assert.Equal(t, "s14 15 16 17 18 19 20", outline(all))
	assert.Equal(t, fsm.Digest(rec.state()), all[len(all)-1].Digest())

	r, err = replay.New(nil, nil, replay.Config{})
	require.NoError(t, err)
	assert.Empty(t, steps(t, r))
}

func TestProgressAndCancellation(t *testing.T) {
	rec := recordNodes(t)
	dir := writeDir(t, t.TempDir(), rec.logs, rec.saved...)
	complete := map[string]bool{}
	_, err := replay.Load(t.Context(), dir, replay.Config{Progress: func(task string, done, total uint64) {
		complete[task] = done == total
	}})
	require.NoError(t, err)
	assert.Equal(t, map[string]bool{"snapshot": true, "log": true}, complete)

	for _, during := range []string{"snapshot", "log"} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := replay.Load(ctx, dir, replay.Config{Progress: func(task string, _, _ uint64) {
			if task == during {
				cancel()
			}
		}})
		assert.ErrorIs(t, err, context.Canceled, during)
		cancel()
	}
}

// endlessLog makes each entry as it is asked for: one node goes down and up.
type endlessLog struct {
	raft.LogStore
	entries [2][]byte
}

func (endlessLog) FirstIndex() (uint64, error) { return 1, nil }
func (endlessLog) LastIndex() (uint64, error)  { return 1 << 40, nil }

func (l endlessLog) GetLog(index uint64, log *raft.Log) error {
	*log = raft.Log{Index: index, Data: slices.Clone(l.entries[index%2])}
	return nil
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	rec, log := newRecorder(t), endlessLog{}
	for i := range log.entries {
		log.entries[i] = seal(t, rec.now, []structs.Command{structs.UpsertNode{ID: "n1", Down: i == 0}})
	}
	r, err := replay.New(log, nil, replay.Config{})
	require.NoError(t, err)
	heapAt := func(index uint64) int64 {
		_, err := r.Seek(t.Context(), index)
		require.NoError(t, err)
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAt(100)
	assert.Less(t, heapAt(20_000)-before, int64(1<<20), "a step is over 100 bytes, so keeping each would take 2 MB")
	runtime.KeepAlive(r)
}

func nodeCount(t *testing.T, snap *state.Snapshot) int {
	nodes, err := snap.Nodes(state.Paging{})
	require.NoError(t, err)
	return len(nodes.Items)
}
