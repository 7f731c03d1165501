package csi

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

var errStillMounted = errors.New("still a mount point")

// plainPath reports whether path means the same to us as to the plugin.
func plainPath(path string) bool {
	return filepath.IsAbs(path) && !slices.Contains(strings.Split(path, "/"), "..")
}

// beneath reports whether the clean path lies inside dir.
func beneath(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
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
