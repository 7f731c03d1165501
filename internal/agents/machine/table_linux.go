package machine

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// table is the mounts of one namespace, in the kernel's order: the older first.
type table struct {
	mounts []*mountinfo.Info
	byID   map[int]*mountinfo.Info
}

func readTable(path string) (table, error) {
	file, err := os.Open(path)
	if err != nil {
		return table{}, err
	}
	defer func() { _ = file.Close() }()
	t := table{byID: map[int]*mountinfo.Info{}}
	t.mounts, err = mountinfo.GetMountsFromReader(file, nil)
	for _, m := range t.mounts {
		t.byID[m.ID] = m
	}
	return t, err
}

// own is the table of this process, as last read.
var own struct {
	sync.Mutex
	table

	// changes polls as ready once after each change. It is no [os.File], whose poller would take the event.
	changes int
}

// ownTable reads the table again only if it has changed.
func ownTable() (_ table, err error) {
	const path = "/proc/self/mountinfo"
	own.Lock()
	defer own.Unlock()
	if own.changes <= 0 {
		if own.changes, err = unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return table{}, err
		}
	}
	if changed, err := unix.Poll([]unix.PollFd{{Fd: int32(own.changes), Events: unix.POLLPRI}}, 0); changed == 0 && err == nil && own.byID != nil {
		return own.table, nil
	}
	t, err := readTable(path)
	own.table = table{}
	if err == nil {
		own.table = t
	}
	return t, err
}

func sourceIn(m *mountinfo.Info) Source {
	source := Source{Device: deviceName(uint32(m.Major), uint32(m.Minor)), Root: m.Root}
	if strings.HasPrefix(m.FSType, "nfs") {
		source.Root = m.Source // NFS gives every mount the root "/", and names the directory here
	}
	return source
}

// sourceOf returns the source of an open mount.
func sourceOf(fd int, id uint64) (Source, error) {
	if source, ok := statmount(fd); ok {
		return source, nil
	}
	t, err := ownTable()
	if m := t.byID[int(id)]; m != nil {
		return sourceIn(m), nil
	}
	if err == nil {
		err = unix.EAGAIN // it was unmounted just now, or the table changed as it was read
	}
	return Source{}, err
}

// statmount asks Linux 6.8 and later about one mount. The table changes with each call
// to a plugin, so reading that would make each cost more the more mounts there are.
func statmount(fd int) (_ Source, ok bool) {
	const superblock, mountRoot = 0x1, 0x8
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID_UNIQUE, &stat)
	if err != nil || stat.Mask&unix.STATX_MNT_ID_UNIQUE == 0 {
		return Source{}, false
	}
	// These are struct mnt_id_req and struct statmount, of linux/mount.h.
	request := struct {
		size, _     uint32
		mount, mask uint64
	}{size: 24, mount: stat.Mnt_id, mask: superblock | mountRoot}
	var answer struct {
		_            [16]byte
		major, minor uint32
		magic        uint64
		_            [72]byte
		root         uint32
		_            [404]byte
		text         [512]byte // a longer root is left to the table
	}
	_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&answer)), unsafe.Sizeof(answer), 0, 0, 0)
	if errno != 0 || answer.magic == unix.NFS_SUPER_MAGIC {
		return Source{}, false
	}
	return Source{Device: deviceName(answer.major, answer.minor), Root: unix.ByteSliceToString(answer.text[answer.root:])}, true
}

// ground returns the directory that a mount stands on. A copy of the mount in another
// namespace stands on the same one, wherever that shows there. It is zero if t does not say.
func (t table) ground(m *mountinfo.Info) Source {
	parent := t.byID[m.Parent]
	for range t.mounts {
		if parent == nil || parent.Mountpoint != m.Mountpoint {
			break
		}
		parent = t.byID[parent.Parent] // m is stacked on it
	}
	if parent == nil {
		return Source{}
	}
	return directoryIn(parent, m.Mountpoint)
}

// directoryIn returns what a path within a mount leads to.
func directoryIn(m *mountinfo.Info, path string) Source {
	source := sourceIn(m)
	source.Root = filepath.Join(source.Root, strings.TrimPrefix(path, m.Mountpoint))
	return source
}

// at returns the latest mount at path, even one that is hidden, or nil.
func (t table) at(path string) (found *mountinfo.Info) {
	for _, m := range t.mounts {
		if m.Mountpoint == path {
			found = m
		}
	}
	return found
}

// groundAt is [table.ground] for the mount that is, or was, at path.
func (t table) groundAt(path string) Source {
	if m := t.at(path); m != nil {
		return t.ground(m)
	}
	return t.directoryAt(path)
}

// directoryAt returns what a path without links leads to.
func (t table) directoryAt(path string) Source {
	for dir := path; ; dir = filepath.Dir(dir) {
		if m := t.at(dir); m != nil {
			return directoryIn(m, path)
		}
		if dir == "/" {
			return Source{}
		}
	}
}
