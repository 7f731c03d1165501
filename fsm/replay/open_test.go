package replay_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/structs"
)

// listing has the times of directories too, which show a file that came and went.
func listing(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		content, _ := os.ReadFile(path) // none for a directory
		all[path] = fmt.Sprint(info.ModTime(), info.Mode(), crc32.ChecksumIEEE(content))
		return nil
	}))
	return all
}

func TestNothingIsWritten(t *testing.T) {
	rec := recordNodes(t)
	with, without := writeDir(t, t.TempDir(), rec.logs, rec.saved...), writeDir(t, t.TempDir(), rec.logs)
	require.NoError(t, os.Remove(filepath.Join(without, "snapshots")))
	for dir, readable := range map[string]bool{with: true, without: true, t.TempDir(): false} {
		before := listing(t, dir)
		_, err := replay.Load(t.Context(), dir, replay.Config{})
		assert.Equal(t, readable, err == nil, "%v", err)
		assert.Equal(t, before, listing(t, dir))
	}
}

func TestARealServer(t *testing.T) {
	cfg := volclaim.ServerConfig{Dir: t.TempDir(), SnapshotEntries: 8, Config: volclaim.Config{Logger: slog.New(slog.DiscardHandler)}}
	server, err := volclaim.Open(cfg)
	require.NoError(t, err)
	addNodes := func(from, to int) {
		for i := from; i < to; i++ {
			_, err := server.Apply(t.Context(), structs.UpsertNode{ID: fmt.Sprint("n", i)})
			require.NoError(t, err)
		}
	}
	var backup bytes.Buffer
	addNodes(0, 30)
	require.NoError(t, server.Backup(t.Context(), &backup))
	addNodes(30, 33)
	require.NoError(t, server.RestoreInMaintenance(t.Context(), bytes.NewReader(backup.Bytes()), structs.Decision{By: "ana", Why: "a test"})) // leaves a hole in the log
	addNodes(40, 42)

	_, err = replay.Open(t.Context(), cfg.Dir, replay.Config{})
	assert.ErrorIs(t, err, replay.ErrDirInUse)
	require.NoError(t, server.Close())

	r := open(t, cfg.Dir, replay.Config{Unapplied: true})
	all := steps(t, r)
	assert.Equal(t, 35, nodeCount(t, all[len(all)-1].State), "the restore keeps the three later nodes, to await their reports")
	assert.NoError(t, open(t, cfg.Dir, replay.Config{}).Verify(t.Context()))

	path := filepath.Join(t.TempDir(), "monday")
	require.NoError(t, os.WriteFile(path, backup.Bytes(), 0o600))
	snap, err := replay.Load(t.Context(), path, replay.Config{})
	require.NoError(t, err)
	assert.Equal(t, 30, nodeCount(t, snap))
}

func TestCloseFreesTheDirectory(t *testing.T) {
	dir := writeDir(t, t.TempDir(), recordNodes(t).logs)
	r := open(t, dir, replay.Config{})
	require.NoError(t, r.Close())
	_, err := r.Next(t.Context())
	assert.ErrorContains(t, err, "closed")
	editBolt(t, dir, func(*bbolt.Bucket) error { return nil })
}

func TestKindsOfSource(t *testing.T) {
	rec, parent := recordNodes(t), t.TempDir()
	dir := writeDir(t, filepath.Join(parent, "s1"), rec.logs[14:], rec.saved...)
	snapshot := snapshotPath(dir, rec.saved[1])
	require.NoError(t, os.Mkdir(filepath.Join(dir, "snapshots", "2-19-1.tmp"), 0o755))

	for path, index := range map[string]int{dir: 20, filepath.Join(dir, "raft.db"): 20, filepath.Join(snapshot, "state.bin"): 14} {
		snap, err := replay.Load(t.Context(), path, replay.Config{})
		require.NoError(t, err)
		assert.Equal(t, rec.digests[index-1], fsm.Digest(snap), path)
	}

	file := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, content, 0o600))
		return path
	}
	backup, err := os.ReadFile(filepath.Join(snapshot, "state.bin"))
	require.NoError(t, err)
	for path, want := range map[string]string{
		parent:                          fmt.Sprintf("try %q", dir),
		snapshot:                        fmt.Sprintf("try %q", filepath.Join(snapshot, "state.bin")),
		t.TempDir():                     "not a raft directory",
		os.DevNull:                      "not a regular file",
		file(nil):                       "holds no volclaim snapshot",
		file([]byte("hello")):           "not written by volclaim",
		file(backup[:len(backup)-1]):    "cut short",
		file(append(backup, "more"...)): "more after the end",
	} {
		_, err := replay.Open(t.Context(), path, replay.Config{})
		assert.ErrorContains(t, err, want)
	}
	_, err = replay.Open(t.Context(), filepath.Join(parent, "none"), replay.Config{})
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func editBolt(t *testing.T, dir string, change func(*bbolt.Bucket) error) {
	db, err := bbolt.Open(filepath.Join(dir, "raft.db"), 0o600, &bbolt.Options{Timeout: 1, NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error { return change(tx.Bucket([]byte("logs"))) }))
	require.NoError(t, db.Close())
}

func TestFaultsInTheLogAreNamed(t *testing.T) {
	rec := recordNodes(t)
	const at = 17
	key := func(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }
	for name, c := range map[string]struct {
		entry func(*raft.Log)
		bolt  func(*bbolt.Bucket) error
		want  error
	}{
		"a gap":          {bolt: func(b *bbolt.Bucket) error { return b.Delete(key(at)) }, want: replay.ErrLogGap},
		"not msgpack":    {bolt: func(b *bbolt.Bucket) error { return b.Put(key(at), []byte("\x81\xa4Data\xdb\xff\xff\xff\xff")) }, want: fsm.ErrCorrupt},
		"another index":  {bolt: func(b *bbolt.Bucket) error { return b.Put(key(at), slices.Clone(b.Get(key(3)))) }, want: fsm.ErrCorrupt},
		"a bad checksum": {entry: func(l *raft.Log) { l.Data[9] ^= 1 }, want: fsm.ErrCorrupt},
		"no data":        {entry: func(l *raft.Log) { l.Data = nil }, want: fsm.ErrCorrupt},
		"no such type":   {entry: func(l *raft.Log) { l.Type = 64 }, want: fsm.ErrCorrupt},
		"a newer format": {want: fsm.ErrNewerFormat, entry: func(l *raft.Log) {
			body := l.Data[:len(l.Data)-crc32.Size]
			body[2] = structs.FormatLevel + 1
			l.Data = binary.BigEndian.AppendUint32(body, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			logs, entry := slices.Clone(rec.logs), *rec.logs[at-1]
			entry.Data, logs[at-1] = slices.Clone(entry.Data), &entry
			if c.entry != nil {
				c.entry(&entry)
			}
			dir := writeDir(t, t.TempDir(), logs, rec.saved...)
			if c.bolt != nil {
				editBolt(t, dir, c.bolt)
			}
			r := open(t, dir, replay.Config{Unapplied: true})
			_, err := walk(t, r)
			requireAt(t, err, at, c.want)
			_, err = r.Seek(t.Context(), r.LastIndex())
			requireAt(t, err, at, c.want)

			step, err := r.Seek(t.Context(), at-1)
			require.NoError(t, err)
			assert.Equal(t, rec.digests[at-2], step.Digest())
		})
	}
	t.Run("no snapshot before the log", func(t *testing.T) {
		_, err := replay.Load(t.Context(), writeDir(t, t.TempDir(), rec.logs[5:]), replay.Config{})
		requireAt(t, err, 1, replay.ErrLogGap)
		assert.ErrorContains(t, err, "begins at index 6")
	})
}

func TestFaultsInASnapshotAreNamed(t *testing.T) {
	rec := recordNodes(t)
	for name, c := range map[string]struct {
		file   string
		change func([]byte) []byte
		want   string
	}{
		"a flipped bit": {"state.bin", func(b []byte) []byte { b[40] ^= 1; return b }, "bad checksum"},
		"cut short":     {"state.bin", func(b []byte) []byte { return b[:40] }, "bad checksum"},
		"not JSON":      {"meta.json", func(b []byte) []byte { return b[:40] }, "meta.json"},
		"another index": {"meta.json", func(b []byte) []byte { return bytes.Replace(b, []byte(`"Index":14`), []byte(`"Index":15`), 1) }, "gives index 15"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := writeDir(t, t.TempDir(), rec.logs, rec.saved...)
			damaged := snapshotPath(dir, rec.saved[1])
			edit(t, filepath.Join(damaged, c.file), c.change)
			_, err := replay.Load(t.Context(), dir, replay.Config{})
			requireAt(t, err, 14, fsm.ErrCorrupt)
			assert.ErrorContains(t, err, c.want)

			require.NoError(t, os.Rename(damaged, damaged+".bad"))
			snap, err := replay.Load(t.Context(), dir, replay.Config{})
			require.NoError(t, err)
			assert.Equal(t, rec.digests[19], fsm.Digest(snap))
		})
	}
}

func TestADamagedBoltFileIsAnError(t *testing.T) {
	rec := recordIncident(t)
	dir := writeDir(t, t.TempDir(), rec.logs)
	path := filepath.Join(dir, "raft.db")
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	load := func(content []byte) (string, error) {
		require.NoError(t, os.WriteFile(path, content, 0o600))
		snap, err := replay.Load(t.Context(), dir, replay.Config{})
		if err != nil {
			return "", err
		}
		return fsm.Digest(snap), nil
	}
	for _, size := range []int{0, 100, 4096, 3 * 4096} {
		_, err := load(whole[:size])
		assert.ErrorContains(t, err, "raft.db", "cut to %d bytes", size)
	}

	var root uint64
	require.NoError(t, os.WriteFile(path, whole, 0o600))
	editBolt(t, dir, func(b *bbolt.Bucket) error { root = uint64(b.Root()); return nil })
	for name, tangle := range map[string]func(page []byte){
		"a link to itself":       func(page []byte) { binary.NativeEndian.PutUint64(page[24:], root) },
		"a link to a meta page":  func(page []byte) { binary.NativeEndian.PutUint64(page[24:], 0) },
		"a branch with no links": func(page []byte) { binary.NativeEndian.PutUint16(page[10:], 0) },
	} {
		damaged := slices.Clone(whole)
		tangle(damaged[root*4096:])
		_, err = load(damaged)
		assert.ErrorContains(t, err, "its pages do not form a tree", name)
	}

	random, failures := rand.NewChaCha8([32]byte{}), 0
	for page := 2; page < len(whole)/4096; page++ {
		damaged := slices.Clone(whole)
		_, _ = random.Read(damaged[page*4096:][:4096])
		if digest, err := load(damaged); err != nil {
			failures++
		} else {
			assert.Equal(t, fsm.Digest(rec.state()), digest, "page %d can only have been unused", page)
		}
	}
	assert.Positive(t, failures)
}
