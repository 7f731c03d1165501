package raftnode

import (
	"maps"
	"sync"

	"github.com/hashicorp/raft"
)

// largeEntry is the size above which the bolt store no longer reads an entry in one piece.
const largeEntry = 256 << 10

// presizedLog makes reading a large entry cost its size. The bolt store copies
// it anew for each 256 KiB, unless it is given a buffer that fits.
type presizedLog struct {
	raft.LogStore

	mu    sync.Mutex
	sizes entrySizes
}

// entrySizes has, by index, an upper bound on the size of each large entry.
type entrySizes map[uint64]int

func (s entrySizes) note(index uint64, size int) {
	if size > largeEntry {
		s[index] = size
	}
}

func (l *presizedLog) GetLog(index uint64, entry *raft.Log) error {
	l.mu.Lock()
	size, large := l.sizes[index]
	l.mu.Unlock()
	if large {
		entry.Data = make([]byte, 0, size)
	}
	return l.LogStore.GetLog(index, entry)
}

func (l *presizedLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *presizedLog) StoreLogs(entries []*raft.Log) error {
	l.mu.Lock()
	for _, entry := range entries {
		l.sizes.note(entry.Index, len(entry.Data))
	}
	l.mu.Unlock()
	return l.LogStore.StoreLogs(entries)
}

func (l *presizedLog) DeleteRange(first, last uint64) error {
	l.mu.Lock()
	maps.DeleteFunc(l.sizes, func(index uint64, _ int) bool { return first <= index && index <= last })
	l.mu.Unlock()
	return l.LogStore.DeleteRange(first, last)
}
