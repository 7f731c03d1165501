package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
// [Start] refuses one that will not do.
func DeviceWatchdog(path string) Watchdog {
	return &deviceWatchdog{path: path, describe: describeDevice, configure: configureDevice}
}

type deviceWatchdog struct {
	path string

	// describe returns the directory in sysfs that tells of the device, without opening that.
	describe func(path string) (string, error)

	// configure sets the timeout, and returns the one that the device chose. It fails
	// if the countdown would end with the process.
	configure func(device *os.File, seconds int) (int, error)

	device *os.File // nil while it is closed
}

// The device takes any byte as a sign of life. If the last before it is closed is magicClose, it stops.
const signOfLife, magicClose = ".", "V"

// vet finds the faults that show without opening the device, which starts its countdown.
func (w *deviceWatchdog) vet(timeout time.Duration) error {
	if timeout < time.Second {
		return fmt.Errorf("the watchdog %q counts in whole seconds, and cannot keep a timeout of %v", w.path, timeout)
	}
	dir, err := w.describe(w.path)
	if err != nil {
		return fmt.Errorf("%q cannot be used as a watchdog: %w", w.path, err)
	}
	switch nowayout, err := os.ReadFile(filepath.Join(dir, "nowayout")); {
	case err != nil:
		return fmt.Errorf("%q cannot be used as a watchdog: it is none, or sysfs does not say whether it can be stopped: %w", w.path, err)
	case strings.TrimSpace(string(nowayout)) != "0":
		return fmt.Errorf("the watchdog %q could never be stopped; load its driver with nowayout=0", w.path)
	}
	return nil
}

func (w *deviceWatchdog) Arm(timeout time.Duration) error {
	if err := w.open(timeout); err != nil {
		return err
	}
	seconds := int(timeout / time.Second)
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
	if err := w.open(time.Second); err != nil {
		return err
	}
	_, err := w.device.WriteString(magicClose)
	return errors.Join(err, w.close())
}

func (w *deviceWatchdog) open(timeout time.Duration) (err error) {
	if w.device != nil {
		return nil
	}
	if err := w.vet(timeout); err != nil {
		return err
	}
	w.device, err = os.OpenFile(w.path, os.O_WRONLY, 0)
	return err
}

// close leaves the countdown as it is. The device has one opener at a time.
func (w *deviceWatchdog) close() (err error) {
	if w.device != nil {
		w.device, err = nil, w.device.Close()
	}
	return err
}
