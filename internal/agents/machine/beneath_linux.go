package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// immutable is FS_IMMUTABLE_FL, the flag of chattr +i.
const immutable = 0x10

func (linux) Seal(path string, sealed bool) error {
	// A copy of the parent's mount comes without the mounts on it, and so shows what they cover.
	parent, err := unix.OpenTree(unix.AT_FDCWD, filepath.Dir(path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		err = setImmutable(parent, filepath.Base(path), sealed)
		_ = unix.Close(parent)
	}
	switch {
	case err == nil, !sealed && errors.Is(verdict(err), ErrGone):
		return nil
	case errors.Is(err, unix.EPERM):
		return errors.New("that takes the capabilities CAP_SYS_ADMIN and CAP_LINUX_IMMUTABLE")
	case errors.Is(err, unix.ENOTTY), errors.Is(err, unix.EOPNOTSUPP):
		return errors.New("the file system of the mount root has no immutable directories")
	}
	return err
}

func setImmutable(parent int, name string, on bool) error {
	dir, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(dir) }()
	flags, err := unix.IoctlGetUint32(dir, unix.FS_IOC_GETFLAGS)
	if err != nil || on == (flags&immutable != 0) {
		return err
	}
	return unix.IoctlSetPointerInt(dir, unix.FS_IOC_SETFLAGS, int(flags^immutable))
}

func (linux) RemoveSealed(dir string, rebooted bool) {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every kernel that an agent runs on has it
	booted := time.Now().UnixNano() - uptime.Nano()

	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		outer := filepath.Join(dir, entry.Name())
		if !entry.IsDir() || isMountPoint(outer) {
			continue
		}
		var stat unix.Stat_t // each mount changes the directory
		if !rebooted && (unix.Lstat(outer, &stat) != nil || stat.Ctim.Nano() >= booted) {
			continue
		}
		// A target is the directory itself or, from format level 3 on, "v" in it.
		for _, path := range []string{filepath.Join(outer, "v"), outer} {
			if !isMountPoint(path) && setImmutable(unix.AT_FDCWD, path, false) == nil {
				_ = unix.Rmdir(path) // which leaves one that has anything in it
			}
		}
	}
}

func (linux) Clear(dir string) error {
	for _, path := range occupied(dir, maxDepth) {
		for isMountPoint(path) {
			if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); err != nil {
				return err
			}
		}
		for ; path != dir; path = filepath.Dir(path) {
			_ = unix.Rmdir(path)
		}
	}
	_ = unix.Rmdir(dir)
	return nil
}

func (linux) Hidden(dir string) (hidden []Mount) {
	if isMountPoint(dir) {
		return nil // whatever is mounted within a volume is its workload's
	}
	t, _ := ownTable()
	for _, m := range t.mounts {
		if within(m.Mountpoint, dir) && !isMountPoint(m.Mountpoint) {
			hidden = append(hidden, Mount{Path: m.Mountpoint, Form: FileSystem, Source: sourceIn(m), ID: uint64(m.ID)})
		}
	}
	return hidden
}

// RemoveHidden has no path by which to unmount. But to remove a directory takes away
// whatever other namespaces have mounted on it, so it does that from a new namespace.
func (linux) RemoveHidden(path string) error {
	if isMountPoint(path) {
		return nil
	}
	if t, err := ownTable(); err != nil || t.at(path) == nil {
		return err
	}
	err := inNewNamespace(func() error {
		for dir := filepath.Dir(path); !isMountPoint(path); {
			if dir == "/" {
				return errors.New("what covers it cannot be found")
			}
			if unmount(dir) != nil {
				dir = filepath.Dir(dir)
			}
		}
		for isMountPoint(path) {
			if err := unmount(path); err != nil {
				return err
			}
		}
		_ = setImmutable(unix.AT_FDCWD, path, false) // if that matters, the removal fails
		if err := unix.Rmdir(path); !errors.Is(err, unix.ENOTDIR) {
			return err
		}
		return unix.Unlink(path) // the file that a device was bound to
	})
	if err != nil {
		return fmt.Errorf("a later mount hides the one at %q, which cannot be removed; unmount the later one: %w", path, err)
	}
	return nil
}

func isMountPoint(path string) bool {
	stat, err := cachedStat(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return !errors.Is(verdict(err), ErrGone) // only a mount can fail to say what it is, as one that has shut down does
	}
	return isMountRoot(stat)
}

func unmount(path string) error { return unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }

// inNewNamespace runs do where its unmounts reach nobody else.
func inNewNamespace(do func() error) error {
	return onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return err
		}
		return do()
	})
}

// onOwnThread runs do on a thread that ends with it, so that it may change namespaces.
func onOwnThread(do func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- do()
			return
		}
		// The main thread cannot end, and /proc/self shows its namespace. While it is held here, another is taken.
		defer runtime.UnlockOSThread()
		result <- onOwnThread(do)
	}()
	return <-result
}
