package replay_test

import (
	"bufio"
	"encoding/json"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// guestFormat reads what docs/examples/guest writes.
var guestFormat = replay.Config{
	UnwrapEntry: func(log *raft.Log) ([]byte, error) {
		var entry struct{ Volclaim []byte }
		err := json.Unmarshal(log.Data, &entry)
		return entry.Volclaim, err
	},
	UnwrapSnapshot: func(r io.Reader) (io.Reader, error) {
		rest := bufio.NewReader(r)
		_, err := rest.ReadBytes('\n')
		return rest, err
	},
}

func TestTheGuestExample(t *testing.T) {
	if testing.Short() {
		t.Skip("builds and runs the example")
	}
	dir := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "run", "../../docs/examples/guest", "-data-dir", dir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	// The example's restore discards the log before it, so only its last digest can be replayed.
	last := regexp.MustCompile(`has digest (\w+)\n$`).FindStringSubmatch(string(output))
	require.NotNil(t, last, "%s", output)

	leader := filepath.Join(dir, "s2")
	r := open(t, leader, guestFormat)
	require.Positive(t, r.CommittedIndex())
	step, err := r.Find(t.Context(), func(s replay.Step) bool { return strings.HasPrefix(s.Digest(), last[1]) })
	require.NoError(t, err)
	claims, err := step.State.Claims(state.ClaimQuery{})
	require.NoError(t, err)
	assert.NotEmpty(t, claims.Items)
	assert.NoError(t, open(t, leader, guestFormat).Verify(t.Context()))

	_, err = replay.Load(t.Context(), leader, replay.Config{})
	assert.ErrorIs(t, err, fsm.ErrCorrupt)
}

func TestUnwrap(t *testing.T) {
	entry, err := json.Marshal(map[string][]byte{"volclaim": seal(t, newRecorder(t).now, []structs.Command{structs.UpsertNode{ID: "n1"}})})
	require.NoError(t, err)
	logs := inMemory(t, []*raft.Log{
		{Index: 6, Data: []byte(`{"version":2}`)},
		{Index: 7, Type: raft.LogBarrier},
		{Index: 8, Data: entry},
		{Index: 9, Data: []byte(`not the host's either`)},
	})
	snapshots := raft.NewInmemSnapshotStore()
	writeSnapshot(t, snapshots, savedState{index: 5}, "{}\n") // from before the host had volclaim

	noSection := guestFormat
	noSection.UnwrapSnapshot = func(io.Reader) (io.Reader, error) { return nil, nil }
	for _, cfg := range []replay.Config{guestFormat, noSection} {
		r, err := replay.New(logs, snapshots, cfg)
		require.NoError(t, err)
		all, err := walk(t, r)
		require.Equal(t, "s5 6 7 8", outline(all))
		assert.Empty(t, all[1].Batches)
		assert.Equal(t, 0, nodeCount(t, all[2].State))
		assert.Equal(t, 1, nodeCount(t, all[3].State))
		requireAt(t, err, 9, nil)
		assert.ErrorAs(t, err, new(*json.SyntaxError))
	}

	t.Run("its end of file is not the log's", func(t *testing.T) {
		writeSnapshot(t, snapshots, savedState{index: 5}, "{")
		r, err := replay.New(logs, snapshots, guestFormat)
		require.NoError(t, err)
		requireAt(t, r.Verify(t.Context()), 5, io.EOF)
	})
}
