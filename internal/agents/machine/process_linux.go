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

	holdings map[process]*holdings
}

// latest lets the releases that are under way together share a census.
var latest struct {
	sync.Mutex
	next func() (census, error) // the one that has yet to begin

	taking   sync.Mutex
	holdings map[process]*holdings // of the last one; guarded by taking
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
			c, err := takeCensus(latest.holdings)
			latest.holdings = c.holdings
			return c, err
		})
	}
	next := latest.next
	latest.Unlock()
	return next()
}

// takeCensus costs one system call for each process that has slept since the last, and one table for each namespace.
func takeCensus(earlier map[process]*holdings) (c census, _ error) {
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
	var all []process
	for _, name := range names {
		if name[0] <= '9' && name != self {
			all = append(all, process(name))
		}
	}
	members := map[string][]process{}
	c.holdings = make(map[process]*holdings, len(all))
	for i, h := range holdingsOf(int(proc.Fd()), all, earlier, self == strconv.Itoa(os.Getpid())) {
		if h.namespace != "" {
			c.holdings[all[i]], members[h.namespace] = h, append(members[h.namespace], all[i])
		}
	}

	ours, _ := os.Readlink("/proc/self/ns/mnt")
	c.own.processes = members[ours]
	delete(members, ours)
	for _, processes := range members {
		c.others = append(c.others, c.namespaceOf(processes))
	}
	c.own.table, err = ownTable()
	return c, err
}

// namespaceOf reads the table of some processes' namespace. A process is shown only the mounts beneath
// its own root, so this takes the view of the one that sees most, and puts that one first.
func (c census) namespaceOf(processes []process) mountNamespace {
	n, seen := mountNamespace{processes: processes}, map[inode]bool{}
	for i, p := range processes {
		root := c.holdings[p].root
		if seen[root] {
			continue
		}
		t, err := readTable(p.file("mountinfo"))
		seen[root] = err == nil // it may have ended since
		if err == nil && len(t.mounts) > len(n.mounts) {
			n.table, processes[0], processes[i] = t, p, processes[0]
		}
	}
	return n
}

// process is an ID, as /proc spells it.
type process string

func (p process) file(name string) string { return "/proc/" + string(p) + "/" + name }

func (p process) user(format string, args ...any) User {
	pid, _ := strconv.Atoi(string(p))
	command, _ := os.ReadFile(p.file("comm"))
	return User{PID: pid, Command: strings.TrimSpace(string(command)), How: fmt.Sprintf(format, args...)}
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
				name, _ := os.Readlink(link)
				found = append(found, p.user("has %.200q open", name))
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
