package nomad

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// A real snapshot unpacks to some ten times its size, and only a small part of
// that is kept. The ratios hold time and memory in proportion to the file.
const (
	maxStateBytes = 32 << 30
	maxKeptBytes  = 2 << 30
	maxSmallFile  = 1 << 20 // meta.json and SHA256SUMS
	maxFiles      = 16      // in a tar archive
	maxZipFiles   = 1000
	maxLayers     = 3 // of gzip
	maxDepth      = 64
	maxStringSize = 4096 // of a string that is kept

	freeBytes    = 16 << 20 // no ratio applies below this
	maxExpansion = 200      // bytes unpacked per byte of the file
	maxRetention = 64       // bytes kept per byte of the file
)

// ErrLimit says that a file asks for more time or memory than a snapshot would.
var ErrLimit = errors.New("over a limit")

// budget counts what a file has cost against how much of it has been read.
type budget struct {
	ctx        context.Context
	read, kept int64

	// progress may be nil, and size, which is only for it, zero.
	progress func(done, total uint64)
	size     int64
}

func (b *budget) add(read int) {
	b.read += int64(read)
	if b.progress != nil {
		b.progress(uint64(b.read), uint64(max(b.size, 0)))
	}
}

// count returns file, whose bytes add to the budget.
func (b *budget) count(file io.Reader) io.Reader { return b.limit(counted{b, file}) }

type counted struct {
	budget *budget
	file   io.Reader
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.file.Read(p)
	c.budget.add(n)
	return n, err
}

type countedAt struct {
	budget *budget
	file   io.ReaderAt
}

func (c countedAt) ReadAt(p []byte, offset int64) (int, error) {
	n, err := c.file.ReadAt(p, offset)
	c.budget.add(n)
	return n, err
}

func (b *budget) keep(size int) error {
	b.kept += int64(size)
	if limit := min(freeBytes+maxRetention*b.read, maxKeptBytes); b.kept > limit {
		return fmt.Errorf("%w: its records take more than %d MiB of memory", ErrLimit, limit>>20)
	}
	return nil
}

// limit returns r, which unpacks the file, held to the budget.
func (b *budget) limit(r io.Reader) io.Reader { return &unpacker{budget: b, r: r} }

type unpacker struct {
	budget   *budget
	r        io.Reader
	unpacked int64
}

func (u *unpacker) Read(p []byte) (int, error) {
	if err := u.budget.ctx.Err(); err != nil {
		return 0, err
	}
	if u.unpacked > freeBytes+maxExpansion*u.budget.read {
		return 0, fmt.Errorf("%w: it unpacks to more than %d times its size", ErrLimit, maxExpansion)
	}
	if u.unpacked > maxStateBytes {
		return 0, fmt.Errorf("%w: it unpacks to more than %d GiB", ErrLimit, maxStateBytes>>30)
	}
	n, err := u.r.Read(p)
	u.unpacked += int64(n)
	return n, err
}
