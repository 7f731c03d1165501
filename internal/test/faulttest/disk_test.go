package faulttest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"hash/crc64"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// requireFailed checks that a server says why it has failed, to every kind of call.
func (c *cluster) requireFailed(id string, cause error) {
	c.t.Helper()
	server, ctx := c.server(id), within(c.t, patience)
	await(c.t, "the failure of "+id, server.Failed())
	require.ErrorIs(c.t, server.Err(), cause)
	_, err := server.Apply(ctx, structs.UpsertNode{ID: "refused"})
	require.ErrorIs(c.t, err, cause)
	_, err = server.Read(ctx, volclaim.ReadOptions{})
	require.ErrorIs(c.t, err, cause)
	_, err = server.Read(ctx, volclaim.ReadOptions{Local: true})
	require.ErrorIs(c.t, err, cause)
	require.ErrorIs(c.t, server.Backup(ctx, new(bytes.Buffer)), cause)
}

func nodeIDs(t *testing.T, snap *state.Snapshot) (ids []string) {
	page, err := snap.Nodes(state.Paging{})
	require.NoError(t, err)
	for _, n := range page.Items {
		ids = append(ids, n.ID)
	}
	return ids
}

// faultyLog fails its appends while it is broken, before or after making them.
type faultyLog struct {
	raft.LogStore
	broken  func() bool
	written bool
}

func (l faultyLog) StoreLogs(entries []*raft.Log) error {
	switch {
	case !l.broken():
		return l.LogStore.StoreLogs(entries)
	case l.written:
		_ = l.LogStore.StoreLogs(entries)
	}
	return syscall.EIO
}

func TestALeaderWhoseLogFailsLeavesTheClusterToTheOthers(t *testing.T) {
	for _, written := range []bool{false, true} {
		t.Run(fmt.Sprint("written=", written), func(t *testing.T) {
			var victim atomic.Value
			c := newCluster(t, 3, func(cfg *volclaim.ServerConfig) {
				raftnode.HooksOf(cfg).LogStore = func(s raft.LogStore) raft.LogStore {
					return faultyLog{s, func() bool { return victim.Load() == cfg.ID }, written}
				}
			})
			c.apply("s0", structs.UpsertNode{ID: "before"})
			leader := c.leader()
			victim.Store(leader)
			_, doubt := c.server(leader).Apply(within(t, patience), structs.UpsertNode{ID: "doubtful"})
			c.requireFailed(leader, syscall.EIO)
			c.apply(c.others(leader)[0], structs.UpsertNode{ID: "after"})

			victim.Store("")
			c.stop(leader)
			c.start(leader)
			want := []string{"after", "before"}
			if doubt == nil { // an election came in between
				want = append(want, "doubtful")
			}
			got := nodeIDs(t, c.agreed())
			assert.Subset(t, got, want)
			assert.NotContains(t, got, "refused")
		})
	}
}

func readFile(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// writeSnapshot replaces a snapshot's data. With vouched, raft's own checksum is
// made to match, as when the damage came before the write.
func writeSnapshot(t *testing.T, dir string, data []byte, vouched bool) {
	require.NoError(t, os.WriteFile(filepath.Join(dir, "state.bin"), data, 0o600))
	if !vouched {
		return
	}
	var meta struct {
		raft.SnapshotMeta
		CRC []byte
	}
	require.NoError(t, json.Unmarshal(readFile(t, filepath.Join(dir, "meta.json")), &meta))
	meta.Size, meta.CRC = int64(len(data)), binary.BigEndian.AppendUint64(nil, crc64.Checksum(data, crc64.MakeTable(crc64.ECMA)))
	text, err := json.Marshal(meta)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "meta.json"), text, 0o600))
}

func damaged(data []byte) map[string][]byte {
	flipped := slices.Clone(data)
	flipped[len(data)/2] ^= 4
	return map[string][]byte{"flipped": flipped, "halved": data[:len(data)/2], "one byte short": data[:len(data)-1], "emptied": nil}
}

func TestADamagedSnapshotIsNamedAndNeverLoaded(t *testing.T) {
	c := newCluster(t, 1, func(cfg *volclaim.ServerConfig) { cfg.SnapshotEntries = 4 })
	snapshots := func() []*raft.SnapshotMeta {
		store, err := raft.NewFileSnapshotStore(filepath.Join(c.root, "s0"), 1, new(bytes.Buffer))
		require.NoError(t, err)
		metas, err := store.List()
		require.NoError(t, err)
		return metas
	}
	for i := 0; i < 8 || len(snapshots()) == 0; i++ {
		c.apply("s0", structs.UpsertNode{ID: fmt.Sprint("n", i)})
	}
	want := nodeIDs(t, c.read("s0"))
	c.stop("s0")

	dir := filepath.Join(c.root, "s0", "snapshots", snapshots()[0].ID)
	whole := readFile(t, filepath.Join(dir, "state.bin"))
	for name, data := range damaged(whole) {
		writeSnapshot(t, dir, whole, true)
		for _, vouched := range []bool{false, true} {
			writeSnapshot(t, dir, data, vouched)
			err := c.open("s0")
			require.ErrorContains(t, err, fmt.Sprintf("snapshot %q cannot be read", dir), name)
			if vouched && len(data) > 0 {
				require.ErrorIs(t, err, fsm.ErrCorrupt, name)
			}
		}
	}
	writeSnapshot(t, dir, whole, true)
	c.start("s0")
	assert.Equal(t, want, nodeIDs(t, c.read("s0")))
}

func TestADamagedBackupChangesNothing(t *testing.T) {
	c := newCluster(t, 1, nil)
	c.apply("s0", structs.UpsertNode{ID: "backed up"})
	var backup bytes.Buffer
	require.NoError(t, c.server("s0").Backup(within(t, patience), &backup))
	c.apply("s0", structs.UpsertNode{ID: "later"})
	for name, data := range damaged(backup.Bytes()) {
		err := c.server("s0").RestoreInMaintenance(within(t, patience), bytes.NewReader(data), operator)
		require.Error(t, err, name)
		require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, name)
		require.Equal(t, []string{"backed up", "later"}, nodeIDs(t, c.read("s0")), name)
	}
	require.NoError(t, c.server("s0").RestoreInMaintenance(within(t, patience), &backup, operator))
	maintenance, _ := c.read("s0").Maintenance()
	assert.True(t, maintenance.Restore, "the whole backup is taken")
}

// atNextLevel returns an entry as a later release would have written it.
func atNextLevel(entry []byte) []byte {
	newer := slices.Clone(entry[:len(entry)-crc32.Size])
	newer[len("VC")] = structs.FormatLevel + 1
	return binary.BigEndian.AppendUint32(newer, crc32.Checksum(newer, crc32.MakeTable(crc32.Castagnoli)))
}

func TestAnEntryOfAnUnknownFormatHaltsAndIsKept(t *testing.T) {
	c := newCluster(t, 1, nil)
	c.apply("s0", structs.UpsertNode{ID: "before"})
	c.stop("s0")
	withLog := func(use func(*raftboltdb.BoltStore) error) {
		bolt, err := raftboltdb.NewBoltStore(filepath.Join(c.root, "s0", "raft.db"))
		require.NoError(t, err)
		require.NoError(t, use(bolt))
		require.NoError(t, bolt.Close())
	}
	known, err := fsm.Encode(time.Now(), structs.UpsertNode{ID: "newer"})
	require.NoError(t, err)
	var entry raft.Log
	withLog(func(bolt *raftboltdb.BoltStore) error {
		last, _ := bolt.LastIndex()
		require.NoError(t, bolt.GetLog(last, &entry))
		entry = raft.Log{Index: last + 1, Term: entry.Term, Data: atNextLevel(known)}
		return bolt.StoreLog(&entry)
	})

	// A snapshot is due after every entry, and would let the log go.
	c.configure = func(cfg *volclaim.ServerConfig) { cfg.SnapshotEntries = 1 }
	for range 3 {
		c.start("s0")
		c.requireFailed("s0", fsm.ErrNewerFormat)
		require.ErrorContains(t, c.server("s0").Err(), fmt.Sprintf("the entry at index %d is written in a newer format", entry.Index))
		c.stop("s0")
	}

	// Making the entry readable stands in for an upgrade.
	withLog(func(bolt *raftboltdb.BoltStore) error {
		require.NoError(t, bolt.GetLog(entry.Index, &entry))
		require.Equal(t, atNextLevel(known), entry.Data)
		entry.Data = known
		return bolt.StoreLog(&entry)
	})
	c.start("s0")
	assert.Equal(t, []string{"before", "newer"}, nodeIDs(t, c.read("s0")))
}
