package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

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
