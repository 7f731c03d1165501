package nomad

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"hash/crc64"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad/nomadtest"
)

type files = []nomadtest.File

func file(name string, content []byte) files { return files{{Name: name, Content: content}} }

func zipOf(t *testing.T, members files) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, m := range members {
		member, err := w.Create(m.Name)
		require.NoError(t, err)
		_, err = member.Write(m.Content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return archive.Bytes()
}

// raftSnapshot returns a snapshot as raft stores it.
func raftSnapshot(t *testing.T, folder string, index uint64, state []byte) files {
	sum := crc64.New(crc64.MakeTable(crc64.ECMA))
	sum.Write(state)
	meta, err := json.Marshal(description{Index: index, Size: int64(len(state)), CRC: sum.Sum(nil)})
	require.NoError(t, err)
	return slices.Concat(file(folder+"/meta.json", meta), file(folder+"/state.bin", state))
}

// open writes files into a directory, and opens a path in it.
func open(t *testing.T, all files, path string) (*Snapshot, error) {
	dir := t.TempDir()
	for _, f := range all {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, f.Name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, f.Name), f.Content, 0o600))
	}
	require.True(t, Recognize(filepath.Join(dir, path)))
	return Open(t.Context(), filepath.Join(dir, path), nil)
}

func TestEveryFormGivesTheSameAnswer(t *testing.T) {
	stuck := healthy()
	stuck.allocation = nil
	state := nomadtest.State(t, append(stuck.records(), nomadtest.Record{Type: indexRecord, Value: fields{"Key": "allocs", "Value": 42}})...)
	snap, empty := pack(t, nomadtest.Files(state)...), nomadtest.State(t)
	server := slices.Concat(
		file("data/server/raft/raft.db", nil),
		raftSnapshot(t, "data/server/raft/snapshots/2-9-1000", 9, empty),
		raftSnapshot(t, "data/server/raft/snapshots/2-42-2000", 42, state),
		raftSnapshot(t, "data/server/raft/snapshots/2-50-3000.tmp", 50, empty),
	)
	const unchecked, leftOut = "no checksum", "later entries are left out"
	for name, c := range map[string]struct {
		files      files
		path, note string
	}{
		"snap":                 {file("a", snap), "a", ""},
		"gzipped again":        {file("a", nomadtest.Gzip(t, snap)), "a", ""},
		"zipped":               {file("a", zipOf(t, file("a.snap", snap))), "a", ""},
		"zipped among others":  {file("a", zipOf(t, slices.Concat(file("__MACOSX/._a.snap", []byte("\x00\x05")), file("d/a.snap", snap), file("d/job.json", []byte("{}"))))), "a", ""},
		"state.bin":            {file("a", state), "a", unchecked},
		"state.bin, gzipped":   {file("a", nomadtest.Gzip(t, state)), "a", unchecked},
		"state.bin, zipped":    {file("a", zipOf(t, file("state.bin", state))), "a", unchecked},
		"beside another's":     {slices.Concat(file("a", state), file("meta.json", []byte(`{"Index":7,"Size":1}`))), "a", unchecked},
		"unpacked":             {nomadtest.Files(state), ".", ""},
		"state.bin, in place":  {server, "data/server/raft/snapshots/2-42-2000/state.bin", ""},
		"a snapshot's folder":  {server, "data/server/raft/snapshots/2-42-2000", ""},
		"the snapshots folder": {server, "data/server/raft/snapshots", leftOut},
		"the log":              {server, "data/server/raft/raft.db", leftOut},
		"raft directory":       {server, "data/server/raft", leftOut},
		"server directory":     {server, "data/server", leftOut},
		"data directory":       {server, "data", leftOut},
		"zipped directory":     {file("a", zipOf(t, server)), "a", leftOut},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := open(t, c.files, c.path)
			require.NoError(t, err)
			assert.Equal(t, uint64(42), got.Index)
			assert.Equal(t, read(t, stuck.records()...).Volumes, got.Volumes)
			if c.note == "" {
				assert.Empty(t, got.Notes)
			} else {
				require.Len(t, got.Notes, 1)
				assert.Contains(t, got.Notes[0], c.note)
			}
		})
	}
}

func TestASourceThatCannotBeReadSaysWhy(t *testing.T) {
	state := nomadtest.State(t, healthy().records()...)
	snap, changed := pack(t, nomadtest.Files(state)...), bytes.Replace(state, []byte("disk-1"), []byte("disk-2"), 1)
	bomb := append([]byte{0x80}, bytes.Repeat([]byte("\x63\xa1x"), 10<<20)...)
	for want, all := range map[string]files{
		"not the one that meta.json names":  append(raftSnapshot(t, "a", 42, state), file("a/state.bin", changed)...),
		"not the one that SHA256SUMS names": slices.Concat(file("a/SHA256SUMS", nomadtest.Files(state)[2].Content), file("a/state.bin", changed)),
		"meta.json is damaged":              slices.Concat(file("a/meta.json", []byte("<")), file("a/state.bin", state)),
		"has not written a snapshot yet":    file("a/server/raft/raft.db", nil),
		"it is cut short":                   file("a", state[:len(state)-3]),
		"zip archive is damaged":            file("a", zipOf(t, file("a.snap", snap))[:100]),
		"holds no .snap file":               file("a", zipOf(t, file("notes.txt", []byte("hello")))),
		`such as "a.snap" and "b.snap"`:     file("a", zipOf(t, slices.Concat(file("a.snap", snap), file("b.snap", snap)))),
		"more than 200 times its size":      file("a", zipOf(t, file("state.bin", bomb))),
	} {
		_, err := open(t, all, "a")
		assert.ErrorContains(t, err, want)
	}
}
