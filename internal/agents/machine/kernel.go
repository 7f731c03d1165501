package machine

import (
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

// Kernel is the operating system. It is safe for concurrent use.
type Kernel interface {
	// BootID changes whenever the machine starts.
	BootID() (string, error)

	// HardwareID outlasts reboots and root disks. It is empty if the machine has none.
	HardwareID() string

	// MakeDir makes a directory if it is missing, and returns its absolute path without
	// links. If it is shared, every user can pass through what is made.
	MakeDir(path string, shared bool) (string, error)

	// IsLink and RemoveLink do not follow the link, and never hang.
	IsLink(path string) bool
	RemoveLink(path string) error

	// Inspect returns what path leads to now, if that has the given form. The error is
	// [ErrGone], wraps [ErrDead], or else leaves the matter open. It may hang for ever.
	Inspect(path string, form Form) (Mount, error)

	// Usage says how full the file system at path is. It may hang for ever.
	Usage(path string) (structs.Usage, error)

	// Occupied lists the mount points and links at or beneath dir. It may hang for ever.
	Occupied(dir string) []string

	// Hidden lists what is mounted at or beneath dir, and lies under a later mount of one of its parents,
	// where no plugin can reach it. RemoveHidden unmounts one of those, and does nothing to any other path.
	Hidden(dir string) []Mount
	RemoveHidden(path string) error

	// Clear unmounts what is at or beneath dir, unless it is busy, and removes the directories that are then empty. It may hang for ever.
	Clear(dir string) error

	// Seal makes the directory beneath the mount at path unwritable, even for root, or
	// lifts that. The seal outlasts the mount and the boot.
	Seal(path string, sealed bool) error

	// RemoveSealed removes the empty targets in dir, though they be sealed, unless they have a mount on them. Unless
	// the machine is known to have rebooted, it leaves those that have been used since the kernel started. It may hang for ever.
	RemoveSealed(dir string, rebooted bool)

	// Users returns who can still reach the storage of these mounts, each of which was once
	// inspected and may be gone since. It leaves out the agent's own process, whoever goes
	// through another mount that an agent has made, and whoever has only inherited a copy.
	Users(mounts []Mount) ([]User, error)

	// Blind says why Users cannot see every process, or is nil.
	Blind() error
}

// The verdicts of [Kernel].Inspect.
var (
	ErrGone = errors.New("nothing is mounted there")
	ErrDead = errors.New("the mount no longer works")
)

// Form is the way in which a plugin puts a volume at a path.
type Form string

// The forms.
const (
	FileSystem Form = "file-system" // a mount point
	Device     Form = "device"      // a block device: bound to the path, made there, or linked to
	Directory  Form = "directory"   // whatever a plugin without mounts puts there, or links to
)

// Mount is what a path leads to. It is kept in the journal.
type Mount struct {
	Path string `json:"path"`
	Form Form   `json:"form"`

	// Source names the storage. It is the same in every mount namespace.
	Source Source `json:"source"`

	// ID is the kernel's number for a mount point, which it reuses.
	ID uint64 `json:"id,omitempty"`

	ReadOnly bool `json:"-"`
}

// Source is a block device, a directory in a file system, or both.
type Source struct {
	Device string `json:"device,omitempty"` // as "8:16"
	Root   string `json:"root,omitempty"`
}

// User is what keeps a volume in use.
type User struct {
	// PID is zero for a mount in the agent's own namespace, which any process may be using.
	PID     int
	Command string

	// How completes a sentence, as in `has "/data/log" open`.
	How string
}

func (u User) String() string {
	if u.PID == 0 {
		return "the machine " + u.How
	}
	return fmt.Sprintf("process %d (%q) %s", u.PID, u.Command, u.How)
}
