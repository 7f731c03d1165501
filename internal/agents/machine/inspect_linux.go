package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Occupied looks this far down. Ceph RBD stages one level beneath the staging path,
// and a target is three beneath the mount root.
const maxDepth = 3

func (linux) Inspect(path string, form Form) (Mount, error) {
	if form == Directory {
		return inspectDirectory(path)
	}
	flags := unix.O_PATH | unix.O_CLOEXEC
	if form == FileSystem {
		flags |= unix.O_NOFOLLOW
	}
	// All that follows is about one mount, even if the path changes meanwhile.
	fd, err := unix.Open(path, flags, 0)
	if err != nil {
		return Mount{}, verdict(err)
	}
	defer func() { _ = unix.Close(fd) }()
	stat, err := cachedStat(fd, "", unix.AT_EMPTY_PATH)
	switch {
	case errors.Is(err, unix.EIO): // with no server asked, so the file system has shut down
		return Mount{}, fmt.Errorf("%w: %w", ErrDead, err)
	case errors.Is(err, unix.EACCES): // FUSE keeps out all but its own user, and tells others only which mount it is
		err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &stat)
	}
	if err != nil {
		return Mount{}, verdict(err)
	}
	if isType(stat, unix.S_IFBLK) {
		return Mount{Path: path, Form: Device, Source: Source{Device: deviceName(stat.Rdev_major, stat.Rdev_minor)}, ID: stat.Mnt_id}, nil
	}
	if !isMountRoot(stat) {
		return Mount{}, ErrGone
	}

	m := Mount{Path: path, Form: FileSystem, ID: stat.Mnt_id}
	if m.Source, err = sourceOf(fd, stat.Mnt_id); err != nil {
		return Mount{}, err
	}
	if strings.HasSuffix(m.Source.Root, "//deleted") {
		return m, fmt.Errorf("%w: its directory was deleted", ErrDead)
	}
	var fs unix.Statfs_t
	err = unix.Fstatfs(fd, &fs) // unlike stat, this always reaches the server
	m.ReadOnly = fs.Flags&unix.ST_RDONLY != 0 || fs.Type == unix.EXT4_SUPER_MAGIC && ext4RefusesWrites(m.Source.Device)
	if errors.Is(err, unix.ENOENT) {
		err = unix.ESTALE // as NFS and SMB say of an export that was removed
	}
	return m, verdict(err)
}

func inspectDirectory(path string) (Mount, error) {
	resolved, err := filepath.EvalSymlinks(path)
	m := Mount{Path: path, Form: Directory, Source: Source{Root: resolved}}
	if err != nil {
		return m, verdict(err)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(resolved, &fs); err != nil {
		return m, verdict(err)
	}
	stat, err := cachedStat(unix.AT_FDCWD, resolved, 0)
	switch {
	case err != nil:
	case fs.Flags&unix.ST_RDONLY != 0:
		// A plugin may well bind its directory read-only into the agent's namespace, so only the file system's own flag counts.
		t, _ := ownTable()
		mount := t.byID[int(stat.Mnt_id)]
		m.ReadOnly = mount != nil && slices.Contains(strings.Split(mount.VFSOptions, ","), "ro")
	case fs.Type == unix.EXT4_SUPER_MAGIC:
		m.ReadOnly = ext4RefusesWrites(deviceName(stat.Dev_major, stat.Dev_minor))
	}
	return m, nil
}

// verdict says what an error from a path means for its mount.
func verdict(err error) error {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOENT, unix.ENOTDIR:
		return ErrGone
	case unix.ENOTCONN, unix.ECONNABORTED, unix.ESTALE:
		return fmt.Errorf("%w: %w", ErrDead, errno)
	case unix.ENOSYS, unix.EOPNOTSUPP:
		return nil // it has answered
	}
	return err
}

// ext4Sound has the time when each device was last found sound, which its mounts share within a round of checks.
var ext4Sound sync.Map

// ext4RefusesWrites covers Linux 6.15 and later, where ext4 stops writing after an
// error and no longer sets the read-only flag.
func ext4RefusesWrites(device string) bool {
	if v, ok := ext4Sound.Load(device); ok && time.Since(v.(time.Time)) < 100*time.Millisecond {
		return false
	}
	link, _ := os.Readlink("/sys/dev/block/" + device)
	options, _ := os.ReadFile(filepath.Join("/proc/fs/ext4", filepath.Base(link), "options"))
	refuses := slices.ContainsFunc(strings.Fields(string(options)), func(o string) bool { return o == "emergency_ro" || o == "shutdown" })
	if !refuses {
		ext4Sound.Store(device, time.Now())
	}
	return refuses
}

func deviceName(major, minor uint32) string {
	return strconv.Itoa(int(major)) + ":" + strconv.Itoa(int(minor))
}

func deviceNumber(name string) uint64 {
	var major, minor uint32
	_, _ = fmt.Sscanf(name, "%d:%d", &major, &minor) // deviceName has made it
	return unix.Mkdev(major, minor)
}

func (linux) Occupied(dir string) []string { return occupied(dir, maxDepth) }

func occupied(path string, depth int) (found []string) {
	stat, err := cachedStat(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case errors.Is(verdict(err), ErrGone):
		return nil
	case err != nil, isMountRoot(stat), isType(stat, unix.S_IFLNK): // only a mount can fail to say what it is
		return []string{path}
	case depth == 0 || !isType(stat, unix.S_IFDIR):
		return nil
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		found = append(found, occupied(filepath.Join(path, entry.Name()), depth-1)...)
	}
	return found
}
