package csi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const dirMode = 0o750

var errStillMounted = errors.New("still a mount point")

// plainPath reports whether path means the same to us as to the plugin.
func plainPath(path string) bool {
	return filepath.IsAbs(path) && !slices.Contains(strings.Split(path, "/"), "..")
}

// beneath reports whether the clean path lies inside dir.
func beneath(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// makeDirs is os.MkdirAll without its stat, which fails or hangs on a staging
// directory whose mount has gone stale. That is for the plugin to mend.
func makeDirs(dir string) error {
	err := os.Mkdir(dir, dirMode)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := makeDirs(parent); err != nil {
			return err
		}
		err = os.Mkdir(dir, dirMode)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot make the directory %q: %w", dir, errors.Unwrap(err))
	}
	return nil
}

// removeEmptyDir is the only way in which this package removes anything. Unlike
// os.Remove, rmdir cannot take a file or a link.
func removeEmptyDir(dir string) error {
	switch err := syscall.Rmdir(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.EBUSY):
		return errStillMounted
	default:
		return err
	}
}

// directories is shared by all clients, because mount roots are.
var directories = heldDirs{count: map[string]int{}}

// heldDirs keeps the teardown of one volume from pruning a directory that
// another's call has made, and that its plugin has yet to fill.
type heldDirs struct {
	mu    sync.Mutex
	count map[string]int
}

// hold protects dir and its ancestors until release is called.
func (h *heldDirs) hold(dir string) (release func()) {
	add := func(n int) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for d := dir; d != filepath.Dir(d); d = filepath.Dir(d) {
			if h.count[d] += n; h.count[d] == 0 {
				delete(h.count, d)
			}
		}
	}
	add(1)
	return func() { add(-1) }
}

// prune removes dir and its ancestors while they are empty and beneath root.
func (h *heldDirs) prune(dir, root string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for beneath(dir, root) && h.count[dir] == 0 && removeEmptyDir(dir) == nil {
		dir = filepath.Dir(dir)
	}
}
