package history_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

// kept returns the commands that a filter keeps, after change has had each step.
func kept(t *testing.T, r *replay.Replay, name history.Name, change func(*replay.Step)) (commands []string) {
	filter := history.NewFilter(name)
	_, err := r.Find(t.Context(), func(step replay.Step) bool {
		change(&step)
		step, keep := filter.Keep(step)
		assert.Equal(t, step.Snapshot || len(step.Batches) > 0, keep)
		for _, batch := range step.Batches {
			for _, command := range batch.Commands {
				commands = append(commands, command.String())
			}
		}
		for _, e := range step.Events {
			assert.True(t, name.Matches(e.Claim.Volume))
		}
		return false
	})
	require.ErrorIs(t, err, replay.ErrNotFound)
	assert.Equal(t, len(commands) > 0, filter.Found())
	return commands
}

func place(id, node string, request structs.VolumeRequest) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: id, Namespace: "prod", Node: node}, Volumes: []structs.VolumeRequest{request},
	}}}
}

func TestFilter(t *testing.T) {
	const never, withState, always = 0, 1, 2
	story := []struct {
		command structs.Command
		kept    int
	}{
		{structs.UpsertPlugin{ID: "p", Attach: true}, never},
		{structs.UpsertController{Plugin: "p", ID: "c1", Healthy: true}, never},
		{structs.UpsertNode{ID: "n1"}, never},
		{structs.UpsertNode{ID: "n2"}, never},
		{structs.UpsertNodePlugin{Plugin: "p", Node: "n1", ExternalNodeID: "vm1", Healthy: true}, never},
		{structs.UpsertNodePlugin{Plugin: "p", Node: "n2", ExternalNodeID: "vm2", Healthy: true}, never},
		{structs.Register{Namespace: "prod", ID: "db[0]", Plugin: "p", ExternalID: "d1"}, always},
		{structs.Register{Namespace: "prod", ID: "db", Plugin: "p", ExternalID: "d2"}, never},
		{structs.Register{Namespace: "test", ID: "db[0]", Plugin: "p", ExternalID: "d3"}, never},
		{place("a1", "n1", structs.VolumeRequest{ID: "db", PerAllocation: true}), always},
		{place("b1", "n2", structs.VolumeRequest{ID: "db"}), never},
		{structs.UpsertController{Plugin: "p", ID: "c1"}, withState}, // blocks the attach
		{structs.UpsertPlugin{ID: "other"}, never},
		{structs.UpsertNode{ID: "n2", Down: true}, never},
		{structs.UpsertNode{ID: "n1", Down: true}, always},
		{structs.Plan{Stop: []string{"a1"}}, always},
		{structs.DeleteAllocation{ID: "b1"}, never},
		{structs.Sync{AsOf: 17, Nodes: []structs.Node{{ID: "n1", Down: true}, {ID: "n2", Down: true}}}, withState}, // drops a1
		{structs.FenceNode{ID: "n1", Decision: structs.Decision{By: "me", Why: "off", AsOf: 18}}, always},
		{structs.Pause{Namespace: "prod", ID: "db"}, never},
		{structs.Pause{Namespace: "prod", ID: "db[0]"}, always},
	}
	logs, want := raft.NewInmemStore(), map[int][]string{}
	for i, s := range story {
		entry, err := fsm.Encode(time.Unix(int64(1000+60*i), 0), s.command)
		require.NoError(t, err)
		require.NoError(t, logs.StoreLog(&raft.Log{Index: uint64(i + 1), Data: entry}))
		for level := withState; level <= s.kept; level++ {
			want[level] = append(want[level], s.command.String())
		}
	}
	run := func(name history.Name, change func(*replay.Step)) []string {
		r, err := replay.New(logs, nil, replay.Config{})
		require.NoError(t, err)
		return kept(t, r, name, change)
	}
	assert.Equal(t, want[withState], run("prod/db[0]", func(*replay.Step) {}))
	assert.Equal(t, want[always], run("prod/db[0]", func(s *replay.Step) { s.State, s.Outcomes, s.Events = nil, nil, nil }))
	assert.Empty(t, run("d", func(*replay.Step) {}))
}

func TestFilterKeepsTheWatchersCalls(t *testing.T) {
	r, err := replay.Open(t.Context(), "../../../../fsm/replay/testdata/incident", replay.Config{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, r.Close()) }()
	text := strings.Join(kept(t, r, "queue", func(*replay.Step) {}), "\n")
	for _, want := range []string{`adopt "queue"`, `"mq-1" on "n3" is "lost"`, `fence of node "n3"`, `fence node "n3"`, `unexpected EOF`, `"vm-n3" succeeded`} {
		assert.Contains(t, text, want)
	}
	for _, other := range []string{"default/db", "disk-1", "web-1", "scratch"} {
		assert.NotContains(t, text, other)
	}
}

func TestFilterFollowsANameFromDiskToDisk(t *testing.T) {
	cluster := rig.New(rig.Config{})
	defer cluster.Close()
	// Each step says for which of the volumes an entry of it is kept.
	story := [][2]string{
		{"plugin p; node n1; class fast size=1", ""},
		{"place a node=n1 volumes=db class=fast; run; exit a; run", "db"},
		{"create other; run", "other"},
		{"snapshot monday volume=db; run", "db"},
		{"label snapshot=monday set=keep:yes", "db"},
		{"label volume=other set=job:x", "other"},
		{"register-snapshot foreign", ""},
		{"register-snapshot nightly volume=other", "other"},
		{"rollback db snapshot=monday keep-as=old", "db old"},
		{"run", "db old"},
		{"delete-snapshot monday; run", "old"},
		{"place b node=n1 volumes=old; run; exit b; run", "old"},
		{"swap db other", "db other"},
		{"place c node=n1 volumes=other; run; exit c; run", "other"},
		{"rename old archive", "old archive"},
		{"storage-attach archive node=n1; wait 1h", "archive"},
		{"delete-class fast", ""},
	}
	logs, stepOf := raft.NewInmemStore(), []int{0}
	for i, step := range story {
		for line := range strings.SplitSeq(step[0], "; ") {
			statement, err := scenario.ParseLine(line)
			require.NoError(t, err)
			require.NoError(t, statement.Play(cluster))
		}
		for _, entry := range cluster.Log()[len(stepOf)-1:] {
			require.NoError(t, logs.StoreLog(&raft.Log{Index: uint64(len(stepOf)), Data: entry}))
			stepOf = append(stepOf, i)
		}
	}
	for name, renames := range map[string]int{"db": 4, "other": 2, "old": 3, "archive": 1} {
		r, err := replay.New(logs, nil, replay.Config{})
		require.NoError(t, err)
		filter, kept := history.NewFilter(history.Name(name)), map[int]bool{}
		_, err = r.Find(t.Context(), func(step replay.Step) bool {
			if step, keep := filter.Keep(step); keep {
				kept[stepOf[step.Index]], renames = true, renames-len(step.Renames)
			}
			return false
		})
		require.ErrorIs(t, err, replay.ErrNotFound)
		assert.Zero(t, renames, name)
		for i, step := range story {
			assert.Equal(t, slices.Contains(strings.Fields(step[1]), name), kept[i], "%s, for %s", step[0], name)
		}
	}
}

func TestName(t *testing.T) {
	key := structs.VolumeKey{Namespace: "prod", ID: "eu/db"}
	for name, want := range map[history.Name]bool{"eu/db": true, "prod/eu/db": true, "db": false, "prod": false, "test/eu/db": false} {
		assert.Equal(t, want, name.Matches(key), name)
	}
}
