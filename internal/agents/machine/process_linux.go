package machine

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// firstPIDNamespace is how /proc names the namespace that has every process. The number is a constant of the kernel.
const firstPIDNamespace = "pid:[4026531836]"

func (linux) Blind() error {
	if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace != firstPIDNamespace {
		return errors.New("it runs in a PID namespace of its own")
	}
	var sets [2]unix.CapUserData
	const needed = 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_DAC_READ_SEARCH
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	users, _ := os.Readlink("/proc/self/ns/user")
	if err != nil || sets[0].Effective&needed != needed || users != "" && users != "user:[4026531837]" {
		return errors.New("it may not look into other users' processes, which takes CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH on the whole machine")
	}
	return nil
}

// mountNamespace is a mount namespace, and the processes that run in it.
type mountNamespace struct {
	table
	processes []process
}

// census is the mount namespaces of all processes that can be seen, but for this one.
type census struct {
	own    mountNamespace
	others []mountNamespace

	// detached looks into every process, once.
	detached func() []openFile
}

// openFile is a file that a process holds, by its link in /proc.
type openFile struct {
	holder process
	link   string
	stat   unix.Statx_t
}

// latest lets the releases that are under way together share a census.
var latest struct {
	sync.Mutex
	next func() (census, error) // the one that has yet to begin

	taking sync.Mutex
}

// freshCensus returns a census that began after the call did.
func freshCensus() (census, error) {
	latest.Lock()
	if latest.next == nil {
		latest.next = sync.OnceValues(func() (census, error) {
			latest.taking.Lock()
			defer latest.taking.Unlock()
			latest.Lock()
			latest.next = nil
			latest.Unlock()
			return takeCensus()
		})
	}
	next := latest.next
	latest.Unlock()
	return next()
}

// takeCensus costs one system call for each process, and one table for each namespace.
func takeCensus() (c census, _ error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return c, err
	}
	defer func() { _ = proc.Close() }()
	names, err := proc.Readdirnames(0)
	if err != nil {
		return c, err
	}
	self, _ := os.Readlink("/proc/self")
	members := map[string][]process{}
	var link [32]byte
	for _, name := range names {
		if name[0] > '9' || name == self {
			continue
		}
		// It fails for a process that has ended, and for one that may not be seen.
		if n, err := unix.Readlinkat(int(proc.Fd()), name+"/ns/mnt", link[:]); err == nil {
			members[string(link[:n])] = append(members[string(link[:n])], process(name))
		}
	}

	ours, _ := os.Readlink("/proc/self/ns/mnt")
	c.own.processes = members[ours]
	delete(members, ours)
	for _, processes := range members {
		for i, p := range processes { // the first may have ended since
			if t, err := readTable(p.file("mountinfo")); err == nil {
				c.others = append(c.others, mountNamespace{t, processes[i:]})
				break
			}
		}
	}
	c.own.table, err = ownTable()
	c.detached = sync.OnceValue(c.findDetached)
	return c, err
}

// findDetached returns the files that are held through a mount which no namespace has, as after "umount -l".
// Nothing else in the kernel tells of such a mount.
func (c census) findDetached() (found []openFile) {
	listed := map[uint64]bool{}
	for _, n := range append([]mountNamespace{c.own}, c.others...) {
		for id := range n.byID {
			listed[uint64(id)] = true
		}
	}
	for _, p := range c.everyone() {
		for link := range p.links(false) {
			stat, err := cachedStat(unix.AT_FDCWD, link, 0)
			if err == nil && !listed[stat.Mnt_id] && (isType(stat, unix.S_IFREG) || isType(stat, unix.S_IFDIR)) {
				found = append(found, openFile{p, link, stat})
			}
		}
	}
	return found
}

// process is an ID, as /proc spells it.
type process string

func (p process) file(name string) string { return "/proc/" + string(p) + "/" + name }

func (p process) user(format string, args ...any) User {
	pid, _ := strconv.Atoi(string(p))
	command, _ := os.ReadFile(p.file("comm"))
	return User{PID: pid, Command: strings.TrimSpace(string(command)), How: fmt.Sprintf(format, args...)}
}

func (p process) holding(link string) User {
	name, _ := os.Readlink(link)
	return p.user("has %.200q open", name)
}

// links yields a link in /proc for each file that the process holds. Those that it has
// mapped into memory are many, and are included only on request.
func (p process) links(mapped bool) iter.Seq[string] {
	dirs := []string{"fd"}
	if mapped {
		dirs = append(dirs, "map_files")
	}
	return func(yield func(string) bool) {
		if !yield(p.file("cwd")) || !yield(p.file("root")) || !yield(p.file("exe")) {
			return
		}
		for _, name := range dirs {
			dir, err := os.Open(p.file(name))
			if err != nil {
				return
			}
			entries, _ := dir.Readdirnames(0)
			_ = dir.Close()
			for _, entry := range entries {
				if !yield(dir.Name() + "/" + entry) {
					return
				}
			}
		}
	}
}

// holders returns those of processes that hold a file which matches.
func holders(processes []process, mapped bool, match func(link string) bool) (found []User) {
	for _, p := range processes {
		for link := range p.links(mapped) {
			if match(link) {
				found = append(found, p.holding(link))
				break
			}
		}
	}
	return found
}

func (c census) everyone() []process {
	all := append([]process(nil), c.own.processes...)
	for _, n := range c.others {
		all = append(all, n.processes...)
	}
	return all
}

// lists reports whether any namespace has a mount.
func (c census) lists(id uint64) bool {
	for _, n := range c.others {
		if n.byID[int(id)] != nil {
			return true
		}
	}
	return c.own.byID[int(id)] != nil
}
