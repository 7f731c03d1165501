package agent

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/structs"
)

// plainFile stands in for the device, which no test may open.
func plainFile(t *testing.T) (path string, contents func() string) {
	path = filepath.Join(t.TempDir(), "watchdog")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	return path, func() string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}
}

func TestTheDevicesProtocol(t *testing.T) {
	path, contents := plainFile(t)
	w := &deviceWatchdog{path: path, configure: func(_ *os.File, seconds int) (int, error) { return max(seconds, 5), nil }}
	require.NoError(t, w.Arm(8*time.Second))
	require.NoError(t, w.Arm(8*time.Second))
	assert.ErrorContains(t, w.Arm(4*time.Second), "raise the timeout to 5 s")
	assert.ErrorContains(t, w.Arm(time.Millisecond), "whole seconds")
	require.NoError(t, w.Disarm())
	assert.Equal(t, "..V", contents())
}

func TestAFileIsNoWatchdog(t *testing.T) {
	path, contents := plainFile(t)
	w := DeviceWatchdog(path)
	assert.ErrorContains(t, w.Arm(8*time.Second), "cannot be used as a watchdog")
	require.NoError(t, w.Disarm())
	assert.Equal(t, "V", contents())

	missing := DeviceWatchdog(path + "-missing")
	assert.ErrorIs(t, missing.Arm(8*time.Second), os.ErrNotExist)
	assert.NoError(t, missing.Disarm(), "a device that is not there does not run")
}

type fakeWatchdog struct {
	feeds   int
	armed   bool
	onArm   func()
	failure error
}

func (w *fakeWatchdog) Arm(time.Duration) error {
	if w.onArm != nil {
		w.onArm()
	}
	if w.failure == nil {
		w.feeds, w.armed = w.feeds+1, true
	}
	return w.failure
}

func (w *fakeWatchdog) Disarm() error {
	w.armed = false
	return nil
}

func TestTheWatchdogIsFedOnlyUnderALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, err := journal.Open(t.TempDir(), "boot")
		require.NoError(t, err)
		defer func() { require.NoError(t, j.Close()) }()
		put := func(mode structs.AccessMode) {
			m := journal.Mount{Request: structs.NodeRequest{Attachment: structs.Attachment{Capability: structs.Capability{Mode: mode}}}}
			require.NoError(t, j.Update(func(s *journal.State) { s.Mounts["/m"] = m }))
		}
		w := new(fakeWatchdog)
		cfg := Config{Watchdog: w, Lease: defaultLease, WatchdogTimeout: defaultWatchdogTimeout}
		g := newGuard(cfg, j)

		g.renew(time.Now())
		put(structs.MultiNodeReaderOnly)
		require.NoError(t, g.tend())
		assert.False(t, w.armed, "a reader needs none")

		put(structs.SingleNodeWriter)
		w.failure = errors.New("busy")
		assert.ErrorContains(t, g.permitWriter(), "busy")
		assert.False(t, g.guarding())

		w.failure, w.onArm = nil, func() { time.Sleep(cfg.Lease) }
		assert.ErrorContains(t, g.permitWriter(), "no lease", "the process froze before the watchdog ran")
		w.onArm = nil

		g.renew(time.Now().Add(-cfg.Lease))
		assert.True(t, g.mustFence(), "a grant that comes late is worth nothing")
		g.renew(time.Now())
		require.NoError(t, g.permitWriter())
		assert.True(t, g.guarding())

		time.Sleep(cfg.Lease)
		feeds := w.feeds
		require.NoError(t, g.tend())
		assert.True(t, g.mustFence())

		g = newGuard(cfg, j) // a restart
		require.NoError(t, g.tend())
		assert.False(t, g.mustFence())
		time.Sleep(cfg.WatchdogTimeout/2 + 1)
		assert.True(t, g.mustFence())
		assert.Equal(t, feeds, w.feeds)
		assert.True(t, w.armed)

		require.NoError(t, j.Update(func(s *journal.State) { clear(s.Mounts) }))
		require.NoError(t, g.tend())
		assert.False(t, w.armed)
	})
}
