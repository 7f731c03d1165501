package agent

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// Watchdog resets the machine unless it keeps hearing from the agent. It must do so
// even if the agent's process is frozen or gone. Its methods are called one at a time.
type Watchdog interface {
	// Arm starts the countdown, or starts it again. Once it has returned nil, the
	// machine is reset within timeout, unless Arm or Disarm is called before.
	Arm(timeout time.Duration) error

	// Disarm stops the countdown, also one that an earlier process started.
	Disarm() error
}

// DeviceWatchdog returns the [Watchdog] of a Linux device such as /dev/watchdog. The
// device is open only while it is armed. It must support the "magic close", and its
// driver must not have the option nowayout, with which it could never be disarmed.
func DeviceWatchdog(path string) Watchdog {
	return &deviceWatchdog{path: path, configure: configureDevice}
}

type deviceWatchdog struct {
	path string

	// configure sets the timeout, and returns the one that the device chose. It fails
	// if the countdown would end with the process.
	configure func(device *os.File, seconds int) (int, error)

	device *os.File // nil while it is closed
}

// The device takes any byte as a sign of life. If the last before it is closed is magicClose, it stops.
const signOfLife, magicClose = ".", "V"

func (w *deviceWatchdog) Arm(timeout time.Duration) error {
	seconds := int(timeout / time.Second)
	if seconds < 1 {
		return fmt.Errorf("the watchdog %q counts in whole seconds, and cannot keep a timeout of %v", w.path, timeout)
	}
	if err := w.open(); err != nil {
		return err
	}
	chosen, err := w.configure(w.device, seconds)
	if err != nil {
		return fmt.Errorf("%q cannot be used as a watchdog: %w", w.path, err)
	}
	if chosen > seconds {
		return fmt.Errorf("the watchdog %q cannot keep a timeout of %d s; raise the timeout to %d s", w.path, seconds, chosen)
	}
	_, err = w.device.WriteString(signOfLife)
	return err
}

func (w *deviceWatchdog) Disarm() error {
	err := w.open()
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	_, err = w.device.WriteString(magicClose)
	err = errors.Join(err, w.device.Close())
	w.device = nil
	return err
}

func (w *deviceWatchdog) open() (err error) {
	if w.device == nil {
		w.device, err = os.OpenFile(w.path, os.O_WRONLY, 0)
	}
	return err
}
