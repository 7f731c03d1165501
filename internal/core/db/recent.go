package db

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"
)

// recent holds what one version of a tree was last asked for. The commands of
// a claim, and the watcher between them, ask for the same few keys again and again, and memdb
// takes twenty times as long to find one. It is safe for concurrent use.
type recent struct {
	links [1 << recentBits]atomic.Pointer[link]

	// order has the places of all rows by key, once they have been listed. A scheduler lists
	// the nodes for each placement, and their index changes only when one comes or goes.
	order atomic.Pointer[[]place]
}

const recentBits = 7

// slot returns the one place in which a key can be.
func (r *recent) slot(k Key) *atomic.Pointer[link] {
	const odd = 0x9e3779b97f4a7c15 // as in Fibonacci hashing
	var hash uint64
	for ; len(k) >= 8; k = k[8:] {
		hash = (hash ^ hash>>32 ^ binary.LittleEndian.Uint64(k)) * odd
	}
	for _, b := range k {
		hash = (hash ^ uint64(b)) * odd
	}
	return &r.links[hash>>(64-recentBits)]
}

// get returns the link that has a key, or nil if that is not here.
func (r *recent) get(k Key) *link {
	if l := r.slot(k).Load(); l != nil && bytes.Equal(l.key(), k) {
		return l
	}
	return nil
}

// after returns what is still true of r once its tree has had some edits.
func (r *recent) after(edits []edit) *recent {
	next := new(recent)
	for i := range r.links {
		if l := r.links[i].Load(); l != nil {
			next.links[i].Store(l)
		}
	}
	for _, e := range edits {
		if slot := next.slot(e.key()); e.deleted {
			slot.Store(nil)
		} else {
			slot.Store(e.link)
		}
	}
	return next
}
