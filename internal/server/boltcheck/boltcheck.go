// Package boltcheck looks for the damage to a bolt file that cannot be recovered
// from: one flipped bit can send bolt down its tree until it is out of memory.
package boltcheck

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/bbolt"
)

var errNotATree = errors.New("its pages do not form a tree")

// Pages checks the file of size bytes that tx reads, and its top-level buckets.
// Bolt may still panic on other damage, here and later.
func Pages(tx *bbolt.Tx, file io.ReaderAt, size int64) error {
	if tx.Size() > size {
		return fmt.Errorf("it is cut short, at %d of its %d bytes", size, tx.Size())
	}
	p := pages{file: file, size: int64(tx.DB().Info().PageSize)}
	p.left = tx.Size() / p.size
	if p.malformed(uint64(tx.Cursor().Bucket().Root()), 0) {
		return errNotATree
	}
	return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
		if bucket != nil && bucket.Root() != 0 && p.malformed(uint64(bucket.Root()), 0) { // a small bucket has no page
			return errNotATree
		}
		return nil
	})
}

type pages struct {
	file io.ReaderAt
	size int64 // of a page
	left int64 // a tree has each branch once, so no more than the file has pages
}

// malformed reports whether the pages from id down hold a loop, or a page that
// bolt would take for a branch although it has no links.
func (p *pages) malformed(id uint64, depth int) bool {
	const branch, meta, freelist, maxDepth = 0x01, 0x04, 0x10, 32
	var item [16]byte // a page's header, and then each of its links
	at := int64(id) * p.size
	if _, err := p.file.ReadAt(item[:], at); err != nil {
		return false
	}
	kind, links := binary.NativeEndian.Uint16(item[8:]), int64(binary.NativeEndian.Uint16(item[10:]))
	if kind != branch {
		return kind == meta || kind == freelist // on any other but a leaf it panics
	}
	p.left--
	if links == 0 || p.left < 0 || depth > maxDepth {
		return true
	}
	for i := range links {
		if _, err := p.file.ReadAt(item[:], at+16*(i+1)); err == nil && p.malformed(binary.NativeEndian.Uint64(item[8:]), depth+1) {
			return true
		}
	}
	return false
}
