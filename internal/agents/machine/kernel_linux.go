package machine

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volclaim/volclaim/internal/agents/mountdir"
)

// linux is the real [Kernel]. It needs Linux 5.8, whose statx tells one mount from another.
type linux struct{}

func realKernel() Kernel { return linux{} }

func (linux) BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

func (linux) HardwareID() string {
	id, _ := os.ReadFile("/sys/class/dmi/id/product_uuid") // many machines have none, and only root may read it
	return hardwareID(string(id))
}

// hardwareID drops the placeholders that some makers give to all of their boards.
func hardwareID(uuid string) string {
	uuid = strings.ToLower(strings.TrimSpace(uuid))
	switch uuid {
	case "03000200-0400-0500-0006-000700080009", "00020003-0004-0005-0006-000700080009",
		"12345678-1234-5678-90ab-cddeefaabbcc", "4c4c4544-0000-2010-8020-80c04f202020":
		return ""
	}
	if uuid == "" || strings.Trim(uuid, "-"+uuid[:1]) == "" { // one digit throughout
		return ""
	}
	return uuid
}

func (linux) MakeDir(path string, shared bool) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if shared {
		err = mountdir.Make(path)
	} else {
		err = os.MkdirAll(path, 0o700)
	}
	if err != nil {
		return "", err
	}
	if stat, err := cachedStat(unix.AT_FDCWD, path, 0); err != nil || stat.Mask&unix.STATX_MNT_ID == 0 {
		return "", errors.Join(errors.New("an agent needs the statx call of Linux 5.8 or later"), err)
	}
	return filepath.EvalSymlinks(path)
}

func (linux) IsLink(path string) bool {
	_, err := os.Readlink(path) // Lstat can hang on a mount whose server is gone
	return err == nil
}

func (linux) RemoveLink(path string) error {
	return os.NewSyscallError("unlink", unix.Unlink(path))
}

// cachedStat returns what the kernel knows of a file without asking its file system.
func cachedStat(dir int, path string, flags int) (stat unix.Statx_t, _ error) {
	err := unix.Statx(dir, path, flags|unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_MNT_ID, &stat)
	return stat, err
}

func isMountRoot(stat unix.Statx_t) bool { return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

func isType(stat unix.Statx_t, fileType uint16) bool { return stat.Mode&unix.S_IFMT == fileType }

// within reports whether the clean path is dir, or lies inside it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}

// syncData leaves out the file's times, which would cost a commit of the file system's own journal.
func syncData(file *os.File) error { return unix.Fdatasync(int(file.Fd())) }
