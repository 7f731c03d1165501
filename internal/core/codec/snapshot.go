package codec

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"iter"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
)

// SnapshotMagic begins every snapshot. The format level follows in one byte,
// and then frames: a kind, a 32-bit length, that many bytes of CBOR rows, and
// the CRC-32C of all three. The last frame holds the SHA-256 of all before it.
// Every length is known in advance, so a reader never passes the end.
const SnapshotMagic = "volclaim snapshot\n"

// The kinds of frame are these two, and the numbers of the tables' sections.
const (
	frameMeta uint8 = 1
	frameEnd  uint8 = 8
)

var sections = tables.Sections()

// frameOrder is the order in which frames are written. An empty table has none.
var frameOrder = func() []uint8 {
	order := []uint8{frameMeta}
	for _, s := range sections {
		order = append(order, s.Number())
	}
	return append(order, frameEnd)
}()

const (
	frameHeader   = 5
	frameBytes    = 64 << 10  // a frame is closed once it is this long
	maxFrameBytes = 256 << 20 // but one row is never split
)

// ErrNoSnapshot is the error for a stream that ends before its first byte.
var ErrNoSnapshot = errors.New("the stream holds no volclaim snapshot")

// WriteSnapshot streams t to w.
func WriteSnapshot(w io.Writer, t *tables.Tables) error {
	sum := sha256.New()
	f := frameWriter{w: io.MultiWriter(w, sum)}
	_, f.err = f.w.Write(append([]byte(SnapshotMagic), byte(t.Level)))
	f.writeTables(t, t.Meta)
	f.rows.Write(sum.Sum(nil))
	f.flush(frameEnd)
	return f.err
}

// Digest hashes the rows of t and its meta. It leaves out the index and time of
// the last entry, so that an entry that changed nothing leaves it as it was.
func Digest(t *tables.Tables) []byte {
	sum, meta := sha256.New(), t.Meta
	meta.Index, meta.Now = 0, 0
	f := frameWriter{w: sum}
	f.writeTables(t, meta) // a hash takes all, and every row can be encoded
	return sum.Sum(nil)
}

type frameWriter struct {
	w    io.Writer
	rows bytes.Buffer
	err  error
}

func (f *frameWriter) writeTables(t *tables.Tables, meta tables.Meta) {
	f.writeRows(frameMeta, slices.Values([]any{&meta}))
	for _, s := range sections {
		f.writeRows(s.Number(), s.Rows(t))
	}
}

func (f *frameWriter) writeRows(kind uint8, rows iter.Seq[any]) {
	for row := range rows {
		if f.err != nil {
			return
		}
		f.err = encoder.MarshalToBuffer(row, &f.rows)
		if f.rows.Len() >= frameBytes {
			f.flush(kind)
		}
	}
	f.flush(kind)
}

func (f *frameWriter) flush(kind uint8) {
	defer f.rows.Reset()
	if f.rows.Len() > maxFrameBytes {
		f.err = fmt.Errorf("a row of %d bytes is too large for a snapshot", f.rows.Len())
	}
	if f.err != nil || f.rows.Len() == 0 {
		return
	}
	frame := make([]byte, 0, frameHeader+f.rows.Len()+crc32.Size)
	frame = append(binary.BigEndian.AppendUint32(append(frame, kind), uint32(f.rows.Len())), f.rows.Bytes()...)
	_, f.err = f.w.Write(binary.BigEndian.AppendUint32(frame, crc32.Checksum(frame, castagnoli)))
}

// ReadSnapshot reads one snapshot from r, and not a byte more.
func ReadSnapshot(r io.Reader) (*tables.Tables, error) {
	f := frameReader{sum: sha256.New()}
	f.r = io.TeeReader(r, f.sum)
	level, err := f.readHeader()
	if err != nil {
		return nil, err
	}
	var l loader
	err = f.readFrames(l.load)
	err = cmp.Or(l.await(0), err) // the fault that comes first in the stream
	if err != nil {
		return nil, err
	}
	return l.finish(level)
}

type frameReader struct {
	r     io.Reader
	sum   hash.Hash
	frame bytes.Buffer
}

func (f *frameReader) readHeader() (level int, err error) {
	err = f.read(len(SnapshotMagic) + 1)
	header := f.frame.Bytes()
	switch n := min(len(header), len(SnapshotMagic)); {
	case n == 0 && errors.Is(err, ErrCorrupt):
		return 0, ErrNoSnapshot
	case string(header[:n]) != SnapshotMagic[:n]:
		return 0, fmt.Errorf("%w as a snapshot does", ErrForeign)
	case err != nil:
		return 0, err
	}
	level = int(header[len(SnapshotMagic)])
	return level, checkLevel(level)
}

// readFrames gives each frame to load, which may keep its bytes.
func (f *frameReader) readFrames(load func(kind uint8, rows []byte) error) error {
	for last := uint8(0); ; {
		want := f.sum.Sum(nil)
		kind, rows, err := f.readFrame()
		switch {
		case err != nil:
			return err
		case slices.Index(frameOrder, kind) < max(slices.Index(frameOrder, last), 0) || (last == 0) != (kind == frameMeta):
			return corrupt("a frame of kind %d follows one of kind %d", kind, last)
		case kind == frameEnd && !bytes.Equal(rows, want):
			return corrupt("bad checksum over the whole snapshot")
		case kind == frameEnd:
			return nil
		}
		if err := load(kind, bytes.Clone(rows)); err != nil {
			return err
		}
		last = kind
	}
}

func (f *frameReader) readFrame() (kind uint8, rows []byte, err error) {
	f.frame.Reset()
	if err := f.read(frameHeader); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(f.frame.Bytes()[1:])
	if size > maxFrameBytes {
		return 0, nil, corrupt("a frame of %d bytes is over the limit of %d", size, maxFrameBytes)
	}
	if err := f.read(int(size) + crc32.Size); err != nil {
		return 0, nil, err
	}
	frame, end := f.frame.Bytes(), frameHeader+int(size)
	if crc32.Checksum(frame[:end], castagnoli) != binary.BigEndian.Uint32(frame[end:]) {
		return 0, nil, corrupt("bad checksum in a frame")
	}
	return frame[0], frame[frameHeader:end], nil
}

// read appends n bytes to the frame, which grows only as they arrive.
func (f *frameReader) read(n int) error {
	_, err := io.CopyN(&f.frame, f.r, int64(n))
	if errors.Is(err, io.EOF) {
		return corrupt("the snapshot is cut short")
	}
	return err
}
