package replay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/boltcheck"
)

// isBolt looks for bolt's magic number, which follows the first page's header.
func isBolt(file io.ReaderAt) bool {
	var magic [4]byte
	_, err := file.ReadAt(magic[:], 16)
	return err == nil && binary.NativeEndian.Uint32(magic[:]) == 0xED0CDAED
}

// boltLog reads the file of raft-boltdb, in one transaction. That package would
// not notice a file that is cut short, and panics on one that is damaged.
type boltLog struct {
	name    string
	db      *bbolt.DB
	tx      *bbolt.Tx
	entries *bbolt.Bucket // raft.Log in msgpack, by big-endian index
	msgpack codec.MsgpackHandle
}

func openBolt(path string) (*boltLog, error) {
	file, size, err := openFile(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	l := &boltLog{name: filepath.Base(path)}
	if !isBolt(file) {
		return nil, l.damaged("it is not a bolt file")
	}
	// The timeout makes bolt try its shared lock once. By default it waits for ever.
	l.db, err = bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%w; stop it, or use a backup or a copy of the directory", ErrDirInUse)
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read: %w", l.name, err)
	}
	if err := l.guard(func() error { return l.begin(file, size) }); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *boltLog) begin(file io.ReaderAt, size int64) (err error) {
	l.tx, err = l.db.Begin(false)
	if err != nil {
		return err
	}
	if err := boltcheck.Pages(l.tx, file, size); err != nil {
		return l.damaged("%v", err)
	}
	l.entries = l.tx.Bucket([]byte("logs"))
	if l.entries == nil {
		return l.damaged("it holds no raft log")
	}
	return nil
}

func (l *boltLog) close() error {
	if l.tx != nil {
		_ = l.tx.Rollback() // fails only the second time
	}
	l.tx = nil
	return l.db.Close()
}

func (l *boltLog) damaged(format string, args ...any) error {
	return fmt.Errorf("%s is %w: %s", l.name, fsm.ErrCorrupt, fmt.Sprintf(format, args...))
}

// guard turns bolt's answer to a damaged page, a panic or a fault in its memory
// map, into an error.
func (l *boltLog) guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = l.damaged("a bad page (%.200v)", fmt.Sprint(cause))
		}
	}()
	return read()
}

func (l *boltLog) FirstIndex() (uint64, error) { return l.end((*bbolt.Cursor).First) }
func (l *boltLog) LastIndex() (uint64, error)  { return l.end((*bbolt.Cursor).Last) }

func (l *boltLog) end(move func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = l.guard(func() error {
		if key, _ := move(l.entries.Cursor()); key != nil {
			index = binary.BigEndian.Uint64(key)
		}
		return nil
	})
	return index, err
}

func (l *boltLog) GetLog(index uint64, log *raft.Log) error {
	if l.tx == nil {
		return errors.New("the replay is closed")
	}
	return l.guard(func() error {
		value := l.entries.Get(binary.BigEndian.AppendUint64(nil, index))
		if value == nil {
			return raft.ErrLogNotFound
		}
		// The decoder's error could quote the entry, and so mount flags.
		if codec.NewDecoderBytes(value, &l.msgpack).Decode(log) != nil {
			return l.damaged("what it holds there is not a raft entry")
		}
		return nil
	})
}
