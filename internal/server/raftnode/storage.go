package raftnode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/volclaim/volclaim/internal/server/boltcheck"
)

const (
	logFile      = "raft.db"
	snapshotDir  = "snapshots" // raft's choice
	keptSnaps    = 2
	logCacheSize = 2048
	// lockTimeout makes bolt try its lock once. By default it waits for ever.
	lockTimeout = time.Millisecond

	rebuildAdvice = "replace the directory with an empty one, then join the cluster again or restore a backup"
)

// storage is an open directory and the FSM that it feeds, each behind its guard.
type storage struct {
	bolt      *raftboltdb.BoltStore
	failStop  *failStop
	identity  *identity
	logs      *logGuard
	stable    stableGuard
	snapshots *snapshotGuard
	machine   *machine
}

// openStorage locks cfg.Dir, checks it, and gives the FSM the newest snapshot.
func openStorage(cfg Config, log *logger) (*storage, error) {
	sizes := entrySizes{}
	bolt, err := openBolt(cfg.Dir, sizes)
	if err != nil {
		return nil, err
	}
	s := &storage{bolt: bolt, failStop: new(failStop)}
	err = s.assemble(cfg, &presizedLog{LogStore: bolt, sizes: sizes}, log)
	if err == nil {
		err = s.load(cfg.ID)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *storage) close() error { return s.bolt.Close() }

// openBolt notes in sizes the large entries that it finds.
func openBolt(dir string, sizes entrySizes) (bolt *raftboltdb.BoltStore, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, logFile)
	err = contain(func() (err error) {
		if err := walkBolt(path, sizes); err != nil {
			return err
		}
		bolt, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{
			Timeout:        lockTimeout,
			NoFreelistSync: true,
		}})
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrDirInUse
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened: %w", logFile, err)
	}
	return bolt, nil
}

// walkBolt visits every page of an existing database. Opening it for writing does
// the same in a goroutine of bolt's, where the panic on a damaged page cannot be recovered.
func walkBolt(path string, sizes entrySizes) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil // Bolt creates it, or says why not.
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		return err
	}
	err = contain(func() error {
		return db.View(func(tx *bbolt.Tx) error {
			if err := boltcheck.Pages(tx, file, info.Size()); err != nil {
				return err
			}
			return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error { return walkBucket(bucket, sizes) })
		})
	})
	if err != nil {
		err = fmt.Errorf("it is damaged (%w); %s", err, rebuildAdvice)
	}
	return errors.Join(err, db.Close())
}

func walkBucket(bucket *bbolt.Bucket, sizes entrySizes) error {
	var previous []byte
	return bucket.ForEach(func(key, value []byte) error {
		if bytes.Compare(previous, key) >= 0 {
			return errors.New("its keys are out of order")
		}
		previous = key
		if len(key) == 8 { // an entry's index; the stable store has nothing large
			sizes.note(binary.BigEndian.Uint64(key), len(value))
		}
		return nil
	})
}

func wrapped[S any](store S, hook func(S) S) S {
	if hook == nil {
		return store
	}
	return hook(store)
}

func (s *storage) assemble(cfg Config, entries raft.LogStore, log *logger) error {
	files, err := raft.NewFileSnapshotStoreWithLogger(cfg.Dir, keptSnaps, log.forRaft())
	if err != nil {
		return err
	}
	cache, err := raft.NewLogCache(logCacheSize, entries)
	if err != nil {
		return err
	}
	s.stable = stableGuard{store: wrapped[raft.StableStore](s.bolt, cfg.Hooks.StableStore), failStop: s.failStop}
	s.snapshots = &snapshotGuard{
		store:    wrapped[raft.SnapshotStore](files, cfg.Hooks.SnapshotStore),
		dir:      filepath.Join(cfg.Dir, snapshotDir),
		stable:   s.stable,
		failStop: s.failStop,
		due:      make(chan struct{}, 1),
	}
	s.logs = &logGuard{store: wrapped[raft.LogStore](cache, cfg.Hooks.LogStore), failStop: s.failStop, snapshots: s.snapshots}
	s.machine = &machine{
		fsm:       cfg.FSM,
		failStop:  s.failStop,
		snapshots: s.snapshots,
		limit:     logSize{entries: cfg.SnapshotEntries, bytes: cfg.SnapshotBytes},
	}
	return errors.Join(sweep(cfg.Dir, spoolPrefix), sweep(s.snapshots.dir, ""), syncDir(cfg.Dir), syncDir(filepath.Dir(filepath.Clean(cfg.Dir))))
}

// sweep removes what a crash left unfinished in dir.
func sweep(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, prefix) && strings.HasSuffix(name, tmpSuffix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}

// syncDir makes the names in dir durable, which bolt does not do for a file that it creates.
func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if errors.Is(err, os.ErrPermission) {
		return nil // A parent that we cannot read is not one that we have just written to.
	}
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// load refuses a directory whose snapshot and log do not add up to all that it once had.
func (s *storage) load(wantID string) error {
	snapshot, reached, err := s.snapshots.inspect()
	if err != nil {
		return fmt.Errorf("%w; %s", err, rebuildAdvice)
	}
	server, err := get(s.stable, keyServerID)
	if err == nil && server == nil && snapshot != nil {
		return fmt.Errorf("it has snapshots, but its %s was lost; %s", logFile, rebuildAdvice)
	}
	s.identity, err = loadIdentity(s.stable, wantID)
	if err != nil {
		return err
	}
	s.logs.last, err = s.logs.LastIndex()
	if err != nil {
		return err
	}
	for index := s.snapshots.newestIndex() + 1; index <= s.logs.last && s.failStop.err() == nil; index++ {
		_ = s.logs.GetLog(index, new(raft.Log)) // A fault stops the node.
	}
	if err := s.failStop.err(); err != nil {
		return fmt.Errorf("%w; a snapshot is missing or the log is damaged: %s", err, rebuildAdvice)
	}
	if max(s.snapshots.newestIndex(), s.logs.last) < reached {
		return fmt.Errorf("its snapshot at index %d is missing; %s", reached, rebuildAdvice)
	}
	if snapshot == nil {
		return nil
	}
	_, data, err := s.snapshots.Open(snapshot.ID)
	if err != nil {
		return fmt.Errorf("%w; move it away to start from the older one, if the log reaches back that far, or %s", err, rebuildAdvice)
	}
	defer func() { _ = data.Close() }()
	if err := s.machine.Restore(data); err != nil {
		return s.snapshots.damaged(snapshot.ID, err)
	}
	return nil
}

// bootstrap makes an empty directory a cluster of one, and leaves any other alone.
//
// It writes what [raft.BootstrapCluster] would, and firstEntry in the same transaction. The log comes
// last, so after a crash the directory is either founded or can be founded again.
func (s *storage) bootstrap(self raft.Server, firstEntry []byte) error {
	term, _ := s.stable.GetUint64([]byte(keyTerm)) // It is missing, or the node is stopped.
	if s.logs.last > 0 || s.snapshots.newestIndex() > 0 || term > 1 {
		return nil
	}
	if err := s.identity.found(); err != nil {
		return err
	}
	members := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{self}})
	entries := []*raft.Log{{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: members}}
	if firstEntry != nil {
		entries = append(entries, &raft.Log{Index: 2, Term: 1, Type: raft.LogCommand, Data: firstEntry})
	}
	_ = s.stable.SetUint64([]byte(keyTerm), 1) // A failure stops the node, and so fails the next write.
	return s.logs.StoreLogs(entries)
}
