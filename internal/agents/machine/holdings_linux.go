package machine

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// holdings is what a look into a process has found. Such a look takes a dozen system calls, and one
// more for each open file. But a process has to run to open a file or to enter a namespace, and most
// are asleep. So they are looked into again only once their processor time has changed. That lags by
// a tick for one that is running, so what it has opened in those milliseconds counts as opened after the look.
type holdings struct {
	ran       unix.Timespec // before the look; zero if it is not known
	namespace string        // empty for a process that has ended, or may not be seen
	root      inode
	files     []heldFile
}

type inode struct{ mount, number uint64 }

// heldFile stands for all files of one kind that a process holds in one place.
type heldFile struct {
	mount  uint64
	device uint64 // that the file is on or, for a block device, that it is
	block  bool
}

// holdingsOf looks into the processes in /proc, but for those of which earlier is still true.
func holdingsOf(proc int, processes []process, earlier map[process]*holdings, ourPIDs bool) []*holdings {
	all := make([]*holdings, len(processes))
	var next atomic.Int64
	var lookers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxLookers, 1+len(processes)/processesPerLooker) {
		lookers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(all); i = int(next.Add(1)) - 1 {
				var ran unix.Timespec
				if ourPIDs {
					ran = processes[i].processorTime()
				}
				if all[i] = earlier[processes[i]]; all[i] == nil || all[i].ran != ran || ran == (unix.Timespec{}) {
					all[i] = processes[i].look(proc, ran)
				}
			}
		})
	}
	lookers.Wait()
	return all
}

// The work is shared among a few threads on a machine that has enough of it.
const maxLookers, processesPerLooker = 4, 200

// processorTime counts nanoseconds, of all threads. It is zero if the kernel does not say.
func (p process) processorTime() (ran unix.Timespec) {
	pid, _ := strconv.Atoi(string(p))
	clock := ^int32(pid)<<3 | 2 // as clock_getcpuclockid(3) makes it
	_ = unix.ClockGettime(clock, &ran)
	return ran
}

func (p process) look(proc int, ran unix.Timespec) *holdings {
	var namespace [32]byte
	n, err := unix.Readlinkat(proc, string(p)+"/ns/mnt", namespace[:])
	if err != nil {
		return new(holdings)
	}
	h := &holdings{ran: ran, namespace: string(namespace[:n])}
	note := func(dir int, link string) inode {
		stat, err := cachedStat(dir, link, 0)
		file := heldFile{mount: stat.Mnt_id, device: unix.Mkdev(stat.Dev_major, stat.Dev_minor)}
		switch {
		case err != nil:
			return inode{}
		case isType(stat, unix.S_IFBLK):
			file.device, file.block = unix.Mkdev(stat.Rdev_major, stat.Rdev_minor), true
		case !isType(stat, unix.S_IFREG) && !isType(stat, unix.S_IFDIR):
			return inode{}
		}
		if !slices.Contains(h.files, file) {
			h.files = append(h.files, file)
		}
		return inode{stat.Mnt_id, stat.Ino}
	}
	h.root = note(proc, string(p)+"/root")
	note(proc, string(p)+"/cwd")
	note(proc, string(p)+"/exe")
	fd, err := unix.Openat(proc, string(p)+"/fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		h.ran = unix.Timespec{} // so that the next census tries again
		return h
	}
	dir := os.NewFile(uintptr(fd), "fd")
	defer func() { _ = dir.Close() }()
	links, err := dir.Readdirnames(0)
	if err != nil {
		h.ran = unix.Timespec{}
	}
	for _, link := range links {
		note(fd, link)
	}
	return h
}

// holdersOn returns the processes that held a file on a device, or that device itself, for which keep is true.
func (c census) holdersOn(device string, keep func(heldFile) bool) (found []process) {
	number := deviceNumber(device)
	for p, h := range c.holdings {
		if slices.ContainsFunc(h.files, func(f heldFile) bool { return f.device == number && keep(f) }) {
			found = append(found, p)
		}
	}
	return found
}
