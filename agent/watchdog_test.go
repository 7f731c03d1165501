package agent

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/agents/verb"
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

// fakeDevice is a file that sysfs seems to describe, and whose shortest timeout is 5 seconds.
func fakeDevice(t *testing.T, path, nowayout string) *deviceWatchdog {
	sysfs := t.TempDir()
	if nowayout != "" {
		require.NoError(t, os.WriteFile(filepath.Join(sysfs, "nowayout"), []byte(nowayout+"\n"), 0o600))
	}
	return &deviceWatchdog{
		path:     path,
		describe: func(string) (string, error) { return sysfs, nil },
		configure: func(device *os.File, seconds int) (int, error) {
			_, err := device.Seek(0, io.SeekEnd) // so that the file has all that was ever written
			return max(seconds, 5), err
		},
	}
}

func TestTheWatchdogIsTestedAtTheStart(t *testing.T) {
	for name, test := range map[string]struct {
		nowayout string
		timeout  time.Duration
		refusal  string
		written  string // nothing, if it was never opened
	}{
		"one that will do":          {"0", 8 * time.Second, "", ".V"},
		"a timeout that it refuses": {"0", 4 * time.Second, "raise the timeout to 5 s", "V"},
		"a fraction of a second":    {"0", time.Second / 2, "whole seconds", ""},
		"nowayout":                  {"1", 8 * time.Second, "nowayout=0", ""},
		"another kind of device":    {"", 8 * time.Second, "it is none", ""},
	} {
		t.Run(name, func(t *testing.T) {
			path, contents := plainFile(t)
			cfg, device := newFixture(t).cfg, fakeDevice(t, path, test.nowayout)
			cfg.Watchdog, cfg.WatchdogTimeout = device, test.timeout
			a, err := Start(cfg)
			assert.Equal(t, test.written, contents())
			if test.refusal == "" {
				require.NoError(t, err)
				require.NoError(t, a.Close())
			} else {
				assert.ErrorContains(t, err, test.refusal)
			}
			assert.Nil(t, device.device, "it was left open")

			cfg.Watchdog, cfg.WatchdogTimeout = nil, 0
			a, err = Start(cfg)
			require.NoError(t, err, "the journal does not take it to be running")
			require.NoError(t, a.Close())
		})
	}
}

func TestAFileIsNoWatchdog(t *testing.T) {
	path, contents := plainFile(t)
	cfg := newFixture(t).cfg
	for _, path := range []string{path, path + "-missing"} {
		cfg.Watchdog = DeviceWatchdog(path)
		_, err := Start(cfg)
		assert.ErrorContains(t, err, "cannot be used as a watchdog")
	}
	assert.Empty(t, contents())
}

func TestAnAgentThatClosesLeavesTheDeviceRunningAndFree(t *testing.T) {
	path, contents := plainFile(t)
	f, device := newFixture(t), fakeDevice(t, path, "0")
	f.cfg.Watchdog = device
	f.start()
	f.must(verb.Mount.Name, f.request("db"))
	require.NoError(t, f.agent.Close())
	assert.Nil(t, device.device)
	assert.Regexp(t, `^\.V\.+$`, contents())

	f.cfg.Watchdog = fakeDevice(t, path, "0")
	f.start()
	f.must(verb.Mount.Name, f.request("db"))
	require.NoError(t, f.agent.Close())
	assert.Regexp(t, `^\.V\.\.+$`, contents(), "the second agent's test must not stop it")
}

func TestALostJournalDoesNotLeaveTheWatchdogUnfed(t *testing.T) {
	f, w := newFixture(t), new(fakeWatchdog)
	f.cfg.Watchdog = w
	f.start()
	f.must(verb.Mount.Name, f.request("db"))
	require.NoError(t, f.agent.Close())
	require.NoError(t, os.Remove(filepath.Join(f.cfg.Dir, "journal.json")))

	feeds := w.feeds
	f.start() // and the leader repeats no mount, as in maintenance
	require.NoError(t, f.agent.Close())
	assert.True(t, w.armed)
	assert.Greater(t, w.feeds, feeds)

	f.cfg.CheckInterval = shortestTime
	f.start()
	f.must(verb.Unmount.Name, f.request("db"))
	require.Eventually(t, func() bool { return len(f.agent.strangers()) == 0 }, patience, time.Millisecond)
	require.NoError(t, f.agent.Close())
	assert.False(t, w.armed)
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
		dir, err := machine.OpenDir(t.TempDir())
		require.NoError(t, err)
		defer func() { require.NoError(t, dir.Close()) }()
		j, err := journal.Open(dir, "boot")
		require.NoError(t, err)
		put := func(mode structs.AccessMode) {
			m := journal.Mount{Request: structs.NodeRequest{Attachment: structs.Attachment{Capability: structs.Capability{Mode: mode}}, TargetPath: "/m"}}
			require.NoError(t, j.Update(func(s *journal.State) { s.Put(m) }))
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
		assert.False(t, g.mustFence())
		time.Sleep(cfg.WatchdogTimeout / 2)
		assert.True(t, g.mustFence(), "the writers stop before a watchdog that cannot be fed runs out")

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

		require.NoError(t, j.Update(func(s *journal.State) { s.Remove("/m") }))
		require.NoError(t, g.tend())
		assert.False(t, w.armed)
	})
}
