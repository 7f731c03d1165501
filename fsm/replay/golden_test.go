package replay_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/structs"
)

const (
	goldenDir     = "testdata/incident"
	goldenDigests = "testdata/incident.digests"
)

// TestGolden holds this release to the log and the snapshot of an earlier one.
// If it fails, a rule or a row has changed without a new format level.
func TestGolden(t *testing.T) {
	text, err := os.ReadFile(goldenDigests)
	require.NoError(t, err)
	want := map[uint64]string{}
	for line := range strings.Lines(string(text)) {
		index, digest := uint64(0), ""
		_, err := fmt.Sscan(line, &index, &digest)
		require.NoError(t, err)
		want[index] = digest
	}

	r := open(t, goldenDir, replay.Config{})
	unused, visited := map[string]bool{}, map[uint64]bool{}
	for _, kind := range command.Kinds() {
		if zero := reflect.Zero(kind.Type).Interface().(structs.Command); kind.LevelOf(zero) == 1 {
			unused[kind.Type.Name()] = true
		}
	}
	for _, step := range steps(t, r) {
		require.Equal(t, want[step.Index], step.Digest(), "at index %d", step.Index)
		visited[step.Index] = true
		for i, batch := range step.Batches {
			for _, c := range batch.Commands {
				if step.Outcomes[i].Refusal == nil {
					delete(unused, reflect.TypeOf(c).Name())
				}
			}
		}
	}
	assert.Len(t, visited, len(want))
	assert.Empty(t, slices.Sorted(maps.Keys(unused)), "commands of level 1 that the directory does not use")
	assert.Positive(t, r.CommittedIndex(), "it has a snapshot")
	assert.Greater(t, r.LastIndex(), r.CommittedIndex(), "and a log after it")
	assert.NoError(t, open(t, goldenDir, replay.Config{}).Verify(t.Context()))
}

func TestRecordingRepeats(t *testing.T) {
	first, second := recordIncident(t), recordIncident(t)
	assert.Equal(t, first.logs, second.logs)
}

// writeDir writes a raft directory through raft's own stores.
func writeDir(t *testing.T, dir string, logs []*raft.Log, saved ...savedState) string {
	snapshots, err := raft.NewFileSnapshotStore(dir, 10, io.Discard)
	require.NoError(t, err)
	for _, s := range saved {
		// Raft names a snapshot by the wall clock.
		id := writeSnapshot(t, snapshots, s, "")
		from, to := filepath.Join(dir, "snapshots", id), snapshotPath(dir, s)
		require.NoError(t, os.Rename(from, to))
		edit(t, filepath.Join(to, "meta.json"), func(meta []byte) []byte {
			return bytes.ReplaceAll(meta, []byte(id), []byte(filepath.Base(to)))
		})
	}
	store, err := raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(dir, "raft.db"), NoSync: true, BoltOptions: &bbolt.Options{PageSize: 4096},
	})
	require.NoError(t, err)
	for chunk := range slices.Chunk(logs, 1000) {
		require.NoError(t, store.StoreLogs(chunk))
	}
	require.NoError(t, store.Close())
	return dir
}

func snapshotPath(dir string, s savedState) string {
	return filepath.Join(dir, "snapshots", fmt.Sprintf("%d-%d-%d", s.term, s.index, s.state.Time().UnixMilli()))
}

func edit(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o644))
}

func open(t *testing.T, path string, cfg replay.Config) *replay.Replay {
	t.Helper()
	r, err := replay.Open(t.Context(), path, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

// walk returns the steps up to the end or the first error.
func walk(t *testing.T, r *replay.Replay) (all []replay.Step, _ error) {
	for {
		step, err := r.Next(t.Context())
		if err == io.EOF { //nolint:errorlint // the end is io.EOF itself
			return all, nil
		}
		if err != nil {
			return all, err
		}
		all = append(all, step)
	}
}

func steps(t *testing.T, r *replay.Replay) []replay.Step {
	t.Helper()
	all, err := walk(t, r)
	require.NoError(t, err)
	return all
}
