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

// dirMode lets a workload that is not root reach its volume. What it may do there
// is up to the volume's own permissions.
const dirMode = 0o755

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
	parent := filepath.Dir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := makeDirs(parent); err != nil {
			return err
		}
		err = os.Mkdir(dir, dirMode)
	}
	if err == nil {
		err = os.Chmod(dir, dirMode) // whatever the umask
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot make the directory %q: %w", dir, errors.Unwrap(err))
	}
	return nil
}

// removeEmptyDir is the only way in which this package removes anything. Unlike
// os.Remove, rmdir cannot take a file or a link.
func removeEmptyDir(dir string) error {
	err := syscall.Rmdir(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.EBUSY):
		return errStillMounted
	default:
		return err
	}
}

// directories is shared by all clients, because mount roots are.
var directories = pinnedDirs{count: map[string]int{}}

// pinnedDirs keeps the teardown of one volume from pruning a directory that
// another's call has made, and that its plugin has yet to fill.
type pinnedDirs struct {
	mu    sync.Mutex
	count map[string]int
}

// pin protects dir and its ancestors until unpin is called.
func (p *pinnedDirs) pin(dir string) (unpin func()) {
	add := func(n int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for d := dir; d != filepath.Dir(d); d = filepath.Dir(d) {
			p.count[d] += n
			if p.count[d] == 0 {
				delete(p.count, d)
			}
		}
	}
	add(1)
	return func() { add(-1) }
}

// prune removes dir and its ancestors while they are empty and beneath root.
func (p *pinnedDirs) prune(dir, root string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for beneath(dir, root) && p.count[dir] == 0 {
		if err := removeEmptyDir(dir); err != nil {
			return
		}
		dir = filepath.Dir(dir)
	}
}
