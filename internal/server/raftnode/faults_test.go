package raftnode

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
)

// faultyDisk runs a hook before the store's method of the same name.
type faultyDisk struct{ hooks sync.Map }

func (d *faultyDisk) set(method string, hook func() error) { d.hooks.Store(method, hook) }
func (d *faultyDisk) fail(method string)                   { d.set(method, func() error { return errDiskFull }) }

func (d *faultyDisk) then(method string, proceed func() error) error {
	if hook, ok := d.hooks.Load(method); ok {
		if err := hook.(func() error)(); err != nil {
			return err
		}
	}
	return proceed()
}

func (d *faultyDisk) option(c *Config) {
	c.Hooks.LogStore = func(s raft.LogStore) raft.LogStore { return faultyLog{s, d} }
	c.Hooks.StableStore = func(s raft.StableStore) raft.StableStore { return faultyStable{s, d} }
	c.Hooks.SnapshotStore = func(s raft.SnapshotStore) raft.SnapshotStore { return faultySnapshots{s, d} }
}

type faultyLog struct {
	raft.LogStore
	disk *faultyDisk
}

func (s faultyLog) StoreLogs(entries []*raft.Log) error {
	return s.disk.then("StoreLogs", func() error { return s.LogStore.StoreLogs(entries) })
}

func (s faultyLog) GetLog(index uint64, entry *raft.Log) error {
	return s.disk.then("GetLog", func() error { return s.LogStore.GetLog(index, entry) })
}

type faultyStable struct {
	raft.StableStore
	disk *faultyDisk
}

func (s faultyStable) SetUint64(key []byte, value uint64) error {
	return s.disk.then("SetUint64", func() error { return s.StableStore.SetUint64(key, value) })
}

type faultySnapshots struct {
	raft.SnapshotStore
	disk *faultyDisk
}

func (s faultySnapshots) Open(id string) (meta *raft.SnapshotMeta, data io.ReadCloser, err error) {
	err = s.disk.then("Open", func() (err error) { meta, data, err = s.SnapshotStore.Open(id); return err })
	return meta, data, err
}

func (s faultySnapshots) Create(v raft.SnapshotVersion, index, term uint64, c raft.Configuration, ci uint64, t raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(v, index, term, c, ci, t)
	return faultySink{sink, s.disk}, err
}

type faultySink struct {
	raft.SnapshotSink
	disk *faultyDisk
}

func (s faultySink) Write(p []byte) (n int, err error) {
	err = s.disk.then("Write", func() (err error) { n, err = s.SnapshotSink.Write(p); return err })
	return n, err
}

func TestAFullDiskFailsTheNodeAndLosesNothing(t *testing.T) {
	var disk faultyDisk
	r := ready(t, disk.option)
	r.write(t, "kept")
	disk.fail("StoreLogs")
	_, err := r.Propose(testContext(t), []byte("lost"))
	require.ErrorIs(t, err, ErrUnknownOutcome)
	require.ErrorIs(t, err, errDiskFull)
	require.NotErrorIs(t, err, ErrClosed)
	receive(t, r.Failed())
	_, err = r.Members(testContext(t))
	require.ErrorIs(t, err, ErrFailed)
	require.NoError(t, r.Close())
	require.Equal(t, 1, strings.Count(r.logs.String(), "\n"), "the cause is logged, and none of its consequences")
	ready(t, in(r.dir)).requireState(t, "kept")
}

// Raft panics on all but the first of these.
func TestAFollowerWithAFailingStoreDropsOut(t *testing.T) {
	for name, tc := range map[string]struct {
		method string
		fault  func() error
		want   string
	}{
		"append":       {"StoreLogs", func() error { return errDiskFull }, "appending to the log: no space"},
		"term":         {"SetUint64", func() error { return errDiskFull }, "no space"},
		"read":         {"GetLog", func() error { return os.ErrInvalid }, "reading the log: entry"},
		"hole":         {"GetLog", func() error { return raft.ErrLogNotFound }, "log not found"},
		"store panics": {"GetLog", func() error { panic("bad page") }, "bad page"},
	} {
		t.Run(name, func(t *testing.T) {
			var disk faultyDisk
			a := ready(t, founding)
			b, c := ready(t, joining(a)), ready(t, joining(a), disk.option)
			a.write(t, "before")
			c.requireState(t, "before")
			require.NoError(t, a.TransferLeadership(testContext(t), a.ID()))
			disk.set(tc.method, tc.fault)
			require.NoError(t, a.TransferLeadership(testContext(t), b.ID()))
			receive(t, c.Failed())
			require.ErrorContains(t, c.Err(), tc.want)
			a.write(t, "after")
			require.Equal(t, []string{"before"}, c.fsm.list())
			require.NoError(t, c.Close())
			ready(t, in(c.dir), listening).requireState(t, "before", "after")
		})
	}
}

func TestOpenSurvivesAFailureAtAnyWrite(t *testing.T) {
	for _, method := range []string{"StoreLogs", "SetUint64", "GetLog"} {
		for nth := range int32(4) {
			var disk faultyDisk
			var calls atomic.Int32
			disk.set(method, func() error {
				if calls.Add(1) > nth {
					return errDiskFull
				}
				return nil
			})
			dir := t.TempDir()
			r, err := tryStart(t, in(dir), disk.option)
			if err == nil {
				err = r.WaitReady(testContext(t))
				require.NoError(t, r.Close())
			}
			if nth == 0 || err != nil {
				require.ErrorIs(t, err, errDiskFull, "%s %d", method, nth)
			}
			ready(t, in(dir)).write(t, "works")
		}
	}
}

func TestASnapshotThatCannotBeWrittenKeepsTheLog(t *testing.T) {
	var disk faultyDisk
	disk.fail("Write")
	r := ready(t, disk.option, snapshotEvery(2))
	r.write(t, numbered(10)...)
	eventually(t, "the report", func() bool { return strings.Contains(r.logs.String(), errDiskFull.Error()) })
	require.ErrorIs(t, r.restoreText(t, `["refused"]`), ErrUnknownOutcome)
	first, err := r.store.logs.FirstIndex()
	require.NoError(t, err)
	require.EqualValues(t, 1, first)
	require.NoError(t, r.Err())

	disk.hooks.Clear()
	eventually(t, "the retry", func() bool { return r.store.snapshots.newestIndex() > 0 })
	require.NoError(t, r.Close())
	ready(t, in(r.dir)).requireState(t, numbered(10)...)
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o600))
}

func replacing(from, to string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.Replace(data, []byte(from), []byte(to), 1) }
}

func halved(data []byte) []byte { return data[:len(data)/2] }

func (r *rig) newestSnapshot(t *testing.T) string {
	metas, err := r.store.snapshots.List()
	require.NoError(t, err)
	return filepath.Join(r.dir, snapshotDir, metas[0].ID)
}

func TestOpenRefusesADamagedDirectory(t *testing.T) {
	type damage func(t *testing.T, db, snapshot string)
	inSnapshot := func(file string, change func([]byte) []byte) damage {
		return func(t *testing.T, _, snapshot string) { rewrite(t, filepath.Join(snapshot, file), change) }
	}
	inFile := func(change func([]byte) []byte) damage {
		return func(t *testing.T, db, _ string) { rewrite(t, db, change) }
	}
	inLog := func(change func(bolt *raftboltdb.BoltStore, last uint64) error) damage {
		return func(t *testing.T, db, _ string) {
			bolt, err := raftboltdb.NewBoltStore(db)
			require.NoError(t, err)
			last, err := bolt.LastIndex()
			require.NoError(t, err)
			require.NoError(t, change(bolt, last))
			require.NoError(t, bolt.Close())
		}
	}
	for name, tc := range map[string]struct {
		damage damage
		want   string
	}{
		"snapshot flipped":   {inSnapshot("state.bin", replacing("two", "twp")), "CRC mismatch"},
		"snapshot truncated": {inSnapshot("state.bin", halved), "CRC mismatch"},
		"meta truncated":     {inSnapshot("meta.json", halved), "meta.json is missing or damaged"},
		"meta index":         {inSnapshot("meta.json", replacing(`"Index":`, `"Index":1`)), "meta.json was altered"},
		"meta members":       {inSnapshot("meta.json", replacing(`"Suffrage":0`, `"Suffrage":1`)), "meta.json was altered"},
		"log emptied":        {inFile(func([]byte) []byte { return nil }), "raft.db was lost"},
		"log truncated":      {inFile(func(b []byte) []byte { return b[:3*os.Getpagesize()] }), "raft.db cannot be opened"},
		"log pages zeroed":   {inFile(func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b }), "it is damaged"},
		"hole in the log":    {inLog(func(b *raftboltdb.BoltStore, last uint64) error { return b.DeleteRange(last-1, last-1) }), "log not found"},
		"entry type":         {inLog(func(b *raftboltdb.BoltStore, last uint64) error { return b.StoreLog(&raft.Log{Index: last, Type: 77}) }), "its type is 77"},
		"entry members": {inLog(func(b *raftboltdb.BoltStore, last uint64) error {
			return b.StoreLog(&raft.Log{Index: last, Type: raft.LogConfiguration, Data: []byte{0xc1}})
		}), "failed to decode configuration"},
	} {
		t.Run(name, func(t *testing.T) {
			r := ready(t)
			for _, entry := range []string{"one", "two"} {
				r.write(t, entry)
				r.snapshot(t)
			}
			r.write(t, "three", "four")
			snapshot := r.newestSnapshot(t)
			require.NoError(t, r.Close())
			tc.damage(t, filepath.Join(r.dir, logFile), snapshot)
			for range 2 { // The first refusal neither keeps the lock nor hides the damage.
				_, err := tryStart(t, in(r.dir))
				require.ErrorContains(t, err, tc.want)
			}
		})
	}
}

func TestAnOlderSnapshotServesOnlyIfTheLogReachesIt(t *testing.T) {
	r := ready(t)
	for _, entry := range []string{"one", "two"} {
		r.write(t, entry)
		r.snapshot(t)
	}
	require.NoError(t, r.Close())
	require.NoError(t, os.RemoveAll(r.newestSnapshot(t)))
	r = ready(t, in(r.dir))
	r.requireState(t, "one", "two")
	require.NoError(t, r.Close())

	require.NoError(t, Recover(Config{Dir: r.dir, FSM: new(listFSM)}, []Server{{}})) // It empties the log.
	require.NoError(t, os.RemoveAll(r.newestSnapshot(t)))
	_, err := tryStart(t, in(r.dir))
	require.ErrorContains(t, err, "is missing")
}

func TestALeaderReplacesADamagedSnapshot(t *testing.T) {
	a := ready(t, founding)
	require.NoError(t, a.restoreText(t, `["only in the snapshot"]`))
	rewrite(t, filepath.Join(a.newestSnapshot(t), "state.bin"), halved)
	ready(t, joining(a)).requireState(t, "only in the snapshot")
	require.Contains(t, a.logs.String(), "CRC mismatch")
}
