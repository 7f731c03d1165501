package db

import (
	"encoding/binary"
	"unsafe"
)

// link is what a tree holds. It leads from a key to the place of a row.
//
// The key follows these fields in memory. A claim with its volume has eight links, so a slice
// in each would take a thirtieth of the store's memory, and give the collector that much more to follow.
type link struct{ at, keySize [4]byte }

const linkSize = int(unsafe.Sizeof(link{}))

// newLink copies the key.
func newLink(k Key, p place) *link {
	memory := make([]byte, linkSize+len(k))
	copy(memory[linkSize:], k)
	l := (*link)(unsafe.Pointer(&memory[0]))
	binary.LittleEndian.PutUint32(l.at[:], uint32(p))
	binary.LittleEndian.PutUint32(l.keySize[:], uint32(len(k)))
	return l
}

func (l *link) place() place { return place(binary.LittleEndian.Uint32(l.at[:])) }

func (l *link) key() Key {
	return unsafe.Slice((*byte)(unsafe.Pointer(l)), linkSize+int(binary.LittleEndian.Uint32(l.keySize[:])))[linkSize:]
}
