package machine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/volclaim/volclaim/internal/agents/mountdir"
)

func isAgents(m *mountinfo.Info) bool {
	_, madeUp := mountdir.RootOf(m.Mountpoint)
	return madeUp
}

func (linux) Users(mounts []Mount) ([]User, error) {
	c, err := freshCensus()
	if err != nil {
		return nil, fmt.Errorf("cannot list the machine's processes: %w", err)
	}
	var users []User
	for _, m := range mounts {
		switch m.Form {
		case FileSystem:
			users = append(users, c.usersOfFileSystem(m, mounts)...)
		case Device:
			users = append(users, c.usersOfDevice(m, mounts)...)
		case Directory:
			users = append(users, c.usersOfDirectory(m, mounts)...)
		}
	}
	slices.SortStableFunc(users, func(a, b User) int { return cmp.Compare(a.PID, b.PID) })
	return slices.CompactFunc(users, func(a, b User) bool { return a.PID == b.PID }), nil
}

func (c census) usersOfFileSystem(m Mount, ours []Mount) []User {
	users, copies := c.mountersOf(m.Source, ours)

	// Only the files that are held through it tell of a mount which no namespace has, as after "umount -l".
	suspects := c.holdersOn(m.Source.Device, func(f heldFile) bool { return !f.block && !c.lists(f.mount) })
	users = append(users, holders(suspects, false, func(link string) bool {
		stat, err := cachedStat(unix.AT_FDCWD, link, 0)
		return err == nil && !c.lists(stat.Mnt_id) && m.has(link, stat)
	})...)

	here := c.own.at(m.Path)
	gone := here == nil || sourceIn(here) != m.Source
	if !gone && !slices.ContainsFunc(copies, mountCopy.mayBeBusy) {
		return users
	}
	through := func(link string) bool {
		stat, err := cachedStat(unix.AT_FDCWD, link, 0)
		isCopy := slices.ContainsFunc(copies, func(c mountCopy) bool { return uint64(c.ID) == stat.Mnt_id })
		return err == nil && (isCopy || !c.lists(stat.Mnt_id) && m.has(link, stat))
	}
	if users = append(users, holders(c.everyone(), false, through)...); len(users) > 0 {
		return users
	}
	return holders(slices.DeleteFunc(c.everyone(), func(p process) bool { return !p.maps(m.Source.Device) }), true, through)
}

// has reports whether a file that is held through a detached mount is part of the volume.
func (m Mount) has(link string, file unix.Statx_t) bool {
	if deviceName(file.Dev_major, file.Dev_minor) != m.Source.Device {
		return false
	}
	if m.Source.Root == "/" || file.Mnt_id == m.ID {
		return true // the volume is all that is on the device, or this was the agent's own mount
	}
	name, _ := os.Readlink(link) // which begins at the root of that mount
	ours, err := cachedStat(unix.AT_FDCWD, m.Path+name, unix.AT_SYMLINK_NOFOLLOW)
	return err == nil && ours.Ino == file.Ino && ours.Dev_major == file.Dev_major && ours.Dev_minor == file.Dev_minor
}

// mountCopy is one of the agent's mounts, as one namespace has it.
type mountCopy struct {
	*mountinfo.Info
	member process // of that namespace; empty for the agent's own
}

// mayBeBusy is false if the kernel vouches that nobody holds a file through the mount.
func (c mountCopy) mayBeBusy() bool {
	// A first request to expire a mount only marks it, and fails with EBUSY if it is in use. The
	// next would unmount it, but any use of the mount clears the mark, as this stat does.
	expire := func() error {
		stat, err := cachedStat(unix.AT_FDCWD, c.Mountpoint, unix.AT_SYMLINK_NOFOLLOW)
		if err != nil || !isMountRoot(stat) || stat.Mnt_id != uint64(c.ID) {
			return ErrGone
		}
		return unix.Unmount(c.Mountpoint, unix.MNT_EXPIRE|unix.UMOUNT_NOFOLLOW)
	}
	if c.member == "" {
		return !errors.Is(expire(), unix.EAGAIN)
	}
	idle := false
	_ = onOwnThread(func() error {
		err := c.member.enterMounts()
		idle = err == nil && errors.Is(expire(), unix.EAGAIN)
		return err
	})
	return !idle
}

// enterMounts moves the thread into the process's mount namespace.
func (p process) enterMounts() error {
	namespace, err := os.Open(p.file("ns/mnt"))
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)
}

// maps reports whether the process has mapped a file of the device into its memory.
func (p process) maps(device string) bool {
	number := deviceNumber(device)
	maps, _ := os.ReadFile(p.file("maps"))
	return strings.Contains(string(maps), fmt.Sprintf(" %02x:%02x ", unix.Major(number), unix.Minor(number)))
}

// mountersOf sorts out all mounts of a source. One that somebody made to use the volume, as for a
// container, is a use in itself. A copy that a namespace has inherited is not, since it goes when
// its directory is removed. It returns those too, and the agent's own.
func (c census) mountersOf(source Source, ours []Mount) (users []User, copies []mountCopy) {
	ourGrounds := map[Source]bool{}
	for _, m := range ours {
		ourGrounds[c.own.groundAt(m.Path)] = true
	}
	delete(ourGrounds, Source{})
	of := func(m *mountinfo.Info, source Source) bool {
		has := sourceIn(m)
		return has.Device == source.Device && within(has.Root, source.Root)
	}
	// older returns the mounts of the source that a table has before any of ours. That is where the plugin took it from.
	older := func(t table) (found []*mountinfo.Info, hasOurs bool) {
		for _, m := range t.mounts {
			if of(m, source) && ourGrounds[t.ground(m)] {
				return found, true
			} else if of(m, source) {
				found = append(found, m)
			}
		}
		return found, false
	}

	// Another volume may lie within this one, or be the same share. Its own teardown sees to its users.
	var neighbours []Source
	for _, m := range c.own.mounts {
		if of(m, source) && isAgents(m) && !ourGrounds[c.own.ground(m)] {
			neighbours = append(neighbours, sourceIn(m))
		}
	}
	originGrounds := map[Source]bool{}
	origins, _ := older(c.own.table)
	for _, m := range origins {
		originGrounds[c.own.ground(m)] = true
	}
	delete(originGrounds, Source{})

	for i, n := range append([]mountNamespace{c.own}, c.others...) {
		isOwn := i == 0
		origins, hasOurs := older(n.table)
		for _, m := range n.mounts {
			switch {
			case !of(m, source):
			case ourGrounds[n.ground(m)] && isOwn:
				copies = append(copies, mountCopy{m, ""})
			case ourGrounds[n.ground(m)]:
				copies = append(copies, mountCopy{m, n.processes[0]})
			case originGrounds[n.ground(m)], (hasOurs || isOwn) && slices.Contains(origins, m):
			case slices.ContainsFunc(neighbours, func(s Source) bool { return of(m, s) }):
			case isOwn:
				users = append(users, User{How: fmt.Sprintf("has it mounted at %.200q too", m.Mountpoint)})
			default:
				users = append(users, n.processes[0].user("has it mounted at %.200q, in a mount namespace of its own", m.Mountpoint))
			}
		}
	}
	return users, copies
}

// usersOfDevice has to go by what processes hold: the kernel does not say whether a device is open.
func (c census) usersOfDevice(m Mount, ours []Mount) []User {
	// The server of a network block device keeps it open until the plugin ends it.
	server, _ := os.ReadFile("/sys/dev/block/" + m.Source.Device + "/pid")
	suspects := c.holdersOn(m.Source.Device, func(f heldFile) bool { return f.block })
	suspects = slices.DeleteFunc(suspects, func(p process) bool { return string(p) == strings.TrimSpace(string(server)) })
	users := holders(suspects, false, func(link string) bool {
		stat, err := cachedStat(unix.AT_FDCWD, link, 0)
		return err == nil && isType(stat, unix.S_IFBLK) && deviceName(stat.Rdev_major, stat.Rdev_minor) == m.Source.Device
	})
	// A container may have the device bound into it, and a workload may have mounted a file system from it.
	if bound := c.own.at(m.Path); bound != nil {
		mounters, _ := c.mountersOf(sourceIn(bound), ours)
		users = append(users, mounters...)
	}
	for _, n := range c.others {
		if i := slices.IndexFunc(n.mounts, func(fs *mountinfo.Info) bool { return sourceIn(fs).Device == m.Source.Device }); i >= 0 {
			users = append(users, n.processes[0].user("has a file system on it mounted at %.200q", n.mounts[i].Mountpoint))
		}
	}
	return users
}

// usersOfDirectory finds the users of a volume that has no mount of its own.
func (c census) usersOfDirectory(m Mount, ours []Mount) []User {
	users, _ := c.mountersOf(c.own.directoryAt(m.Source.Root), ours)
	return append(users, holders(c.everyone(), false, func(link string) bool {
		name, err := os.Readlink(link)
		return err == nil && within(name, m.Source.Root)
	})...)
}
