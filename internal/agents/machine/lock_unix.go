//go:build unix

package machine

import (
	"os"

	"golang.org/x/sys/unix"
)

// lock holds until unlock, or the process ends.
func lock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// unlock is needed although the file is then closed: a child that is being started has a copy of it.
func unlock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }
