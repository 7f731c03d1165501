package agenttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

const (
	writeInterval = 10 * time.Millisecond
	dataFile      = "writers"
)

// writers notes who has each volume open for writing.
type writers struct {
	mu       sync.Mutex
	open     map[structs.VolumeKey][]string
	overlaps []string
}

// write appends the allocation's name to a file on the volume until ctx ends. Like a
// real process, it keeps the file open, and so notices neither an unmount nor a detach.
func (w *writers) write(ctx context.Context, allocation string, mount structs.Mount, written *atomic.Int64) {
	file, err := os.OpenFile(filepath.Join(mount.Path, dataFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer w.enter(mount.Claim.Volume, allocation)()
	defer func() { _ = file.Close() }()
	ticker := time.NewTicker(writeInterval)
	defer ticker.Stop()
	for {
		if _, err := fmt.Fprintln(file, allocation); err == nil {
			written.Add(1)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (w *writers) enter(volume structs.VolumeKey, allocation string) (leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == nil {
		w.open = map[structs.VolumeKey][]string{}
	}
	for _, other := range w.open[volume] {
		w.overlaps = append(w.overlaps, fmt.Sprintf("%s began to write to %s beside %s", allocation, volume, other))
	}
	w.open[volume] = append(w.open[volume], allocation)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open[volume] = slices.DeleteFunc(w.open[volume], func(a string) bool { return a == allocation })
	}
}

// turns returns who has written to a volume, in order, and checks that none wrote again after another.
func turns(t testing.TB, mount structs.Mount) []string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(mount.Path, dataFile))
	require.NoError(t, err)
	whole := string(data[:strings.LastIndexByte(string(data), '\n')+1])
	turns := slices.Compact(strings.Fields(whole))
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(turns))), len(turns), "writers took turns: %v", turns)
	return turns
}
