//go:build unix

package machine

import (
	"os"

	"golang.org/x/sys/unix"
)

// lock holds until the file is closed, or the process ends.
func lock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }
