// Package mountdir makes the directories that lead to a mount, and closes them to other users.
package mountdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// mode lets a workload that is not root pass through, as far as a directory that was closed.
const mode = 0o755

// Make makes dir and its parents, whatever the umask, so that any user can pass through
// them. One that exists keeps its mode. Unlike os.MkdirAll it does no stat, which fails
// or hangs on a staging directory whose mount has gone stale. That is for the plugin to mend.
func Make(dir string) error {
	err := os.Mkdir(dir, mode)
	parent := filepath.Dir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := Make(parent); err != nil {
			return err
		}
		err = os.Mkdir(dir, mode)
	}
	if err == nil {
		err = os.Chmod(dir, mode)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot make the directory %q: %w", dir, errors.Unwrap(err))
	}
	return nil
}

// madeUp matches the staging and target paths that the store makes up.
var madeUp = regexp.MustCompile(`^(/.+?)/(stage|mount)/\w+-[0-9a-f]{28}\b`)

// RootOf returns the mount root of a path that is, or lies beneath, one that the store has made up.
func RootOf(path string) (root string, ok bool) {
	match := madeUp.FindStringSubmatch(path)
	if match == nil || path != filepath.Clean(path) {
		return "", false
	}
	return match[1], true
}
