package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
)

// The layout of a raft directory. It is read here by hand, since raft's own
// snapshot store writes a file to test its permissions.
const (
	logFile     = "raft.db"
	snapshotDir = "snapshots"
	metaFile    = "meta.json"
	stateFile   = "state.bin"
)

// Load returns the last state of what [Open] finds at path.
func Load(ctx context.Context, path string, cfg Config) (*state.Snapshot, error) {
	r, err := Open(ctx, path, cfg)
	if err != nil {
		return nil, err
	}
	step, err := r.Seek(ctx, r.LastIndex())
	return step.State, errors.Join(err, r.Close())
}

// Open opens one of these, which it tells apart by their content:
//
//   - a raft directory, with a raft-boltdb log in raft.db and file snapshots
//   - such a log under any name, with the snapshots in the same directory
//   - a backup, or the state.bin of one snapshot; it is read at once
//
// It creates and changes nothing. While a server holds the log it fails at once
// with [ErrDirInUse], and until [Replay.Close] no server can open it.
func Open(ctx context.Context, path string, cfg Config) (*Replay, error) {
	r, err := open(ctx, path, cfg)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", path, err)
	}
	return r, nil
}

func open(ctx context.Context, path string, cfg Config) (*Replay, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	if info.IsDir() {
		log := filepath.Join(path, logFile)
		if _, err := os.Stat(log); errors.Is(err, fs.ErrNotExist) {
			return nil, noLog(path)
		}
		return openLog(log, cfg)
	}
	file, size, err := openFile(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if isBolt(file) {
		return openLog(path, cfg)
	}
	snap, err := readSnapshot(ctx, file, size, cfg)
	if err != nil {
		return nil, err
	}
	loaded := func(context.Context, Config) (*state.Snapshot, error) { return snap, nil }
	return newReplay(nil, []snapshot{{name: path, index: snap.Index(), load: loaded}}, cfg)
}

// openFile refuses all but a regular file: opening a pipe could block for ever.
func openFile(path string) (_ *os.File, size int64, _ error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%q is not a regular file", filepath.Base(path))
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}

// noLog explains a directory without a log, and points at what was probably meant.
func noLog(dir string) error {
	for _, pattern := range []string{"*/" + logFile, stateFile, snapshotDir + "/*/" + stateFile} {
		if found, _ := fs.Glob(os.DirFS(dir), pattern); len(found) > 0 {
			meant := strings.TrimSuffix(found[len(found)-1], "/"+logFile)
			return fmt.Errorf("it has no %s, so it is not a raft directory; try %q", logFile, filepath.Join(dir, meant))
		}
	}
	return fmt.Errorf("it has no %s, so it is not a raft directory", logFile)
}

func openLog(path string, cfg Config) (*Replay, error) {
	log, err := openBolt(path)
	if err != nil {
		return nil, err
	}
	// With the log locked, no server is adding or removing snapshots.
	snapshots, err := listDir(filepath.Join(filepath.Dir(path), snapshotDir))
	if err != nil {
		return nil, errors.Join(err, log.close())
	}
	r, err := newReplay(log, snapshots, cfg)
	if err != nil {
		return nil, errors.Join(err, log.close())
	}
	r.release = log.close
	return r, nil
}

// listDir goes by the names that raft gives: term, index and time. Unlike raft,
// it thus does not pass over a snapshot whose description is damaged.
func listDir(dir string) (snapshots []snapshot, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		s, millis := snapshot{name: entry.Name()}, uint64(0)
		// A suffix marks one that is unfinished, or was set aside.
		if _, err := fmt.Sscanf(s.name+"\n", "%d-%d-%d\n", &s.term, &s.index, &millis); err != nil {
			continue
		}
		s.load = func(ctx context.Context, cfg Config) (*state.Snapshot, error) {
			return readSnapshotDir(ctx, filepath.Join(dir, s.name), s.index, cfg)
		}
		snapshots = append(snapshots, s)
	}
	return snapshots, nil
}

func readSnapshotDir(ctx context.Context, dir string, index uint64, cfg Config) (*state.Snapshot, error) {
	want, err := readChecksum(filepath.Join(dir, metaFile), index)
	if err != nil {
		return nil, err
	}
	file, size, err := openFile(filepath.Join(dir, stateFile))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	// Raft's checksum comes first, so that a host's unwrap function sees no damage.
	sum := crc64.New(crc64.MakeTable(crc64.ECMA))
	if _, err := io.Copy(sum, &meter{ctx: ctx, r: file}); err != nil {
		return nil, err
	}
	if !bytes.Equal(sum.Sum(nil), want) {
		return nil, fmt.Errorf("%w: bad checksum of its %s; move the snapshot away to replay without it", fsm.ErrCorrupt, stateFile)
	}
	return readSnapshot(ctx, io.NewSectionReader(file, 0, size), size, cfg)
}

func readChecksum(path string, index uint64) ([]byte, error) {
	file, _, err := openFile(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var meta struct {
		Index uint64
		CRC   []byte
	}
	if err := json.NewDecoder(io.LimitReader(file, 1<<20)).Decode(&meta); err != nil {
		return nil, fmt.Errorf("%w: its %s: %s", fsm.ErrCorrupt, metaFile, err.Error())
	}
	if meta.Index != index {
		return nil, fmt.Errorf("%w: its %s gives index %d", fsm.ErrCorrupt, metaFile, meta.Index)
	}
	return meta.CRC, nil
}
