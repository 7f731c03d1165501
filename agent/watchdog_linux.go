package agent

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func describeDevice(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return "", errors.New("it is not a character device")
	}
	number := fmt.Sprintf("%d:%d", unix.Major(uint64(stat.Rdev)), unix.Minor(uint64(stat.Rdev))) //nolint:unconvert // its type varies
	if number == "10:130" {
		return "/sys/class/watchdog/watchdog0", nil // /dev/watchdog is the old name of the first
	}
	return "/sys/dev/char/" + number, nil
}

func configureDevice(device *os.File, seconds int) (int, error) {
	fd := int(device.Fd())
	info, err := unix.IoctlGetWatchdogInfo(fd)
	if err != nil {
		return 0, err
	}
	if info.Options&unix.WDIOF_MAGICCLOSE == 0 {
		return 0, errors.New("it lacks the magic close, so it would stop when the agent is killed")
	}
	if err := unix.IoctlSetPointerInt(fd, unix.WDIOC_SETTIMEOUT, seconds); err != nil {
		return 0, err
	}
	chosen, err := unix.IoctlGetUint32(fd, unix.WDIOC_GETTIMEOUT)
	return int(chosen), err
}
