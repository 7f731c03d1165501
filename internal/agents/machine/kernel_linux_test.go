package machine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volclaim/volclaim/internal/test/namespace"
)

func TestAPlaceholderIsNoHardwareID(t *testing.T) {
	assert.Equal(t, "ec2b4f1a-77c0-09de-5b1e-3a90c1d2e4f6", hardwareID("EC2B4F1A-77C0-09DE-5B1E-3A90C1D2E4F6\n"))
	for _, id := range []string{"", "00000000-0000-0000-0000-000000000000\n", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", "03000200-0400-0500-0006-000700080009"} {
		assert.Empty(t, hardwareID(id), id)
	}
}

// bound binds a new directory to another, and returns both.
func bound(t testing.TB) (source, target string) {
	source, target = filepath.Join(t.TempDir(), "a disk"), t.TempDir()
	require.NoError(t, os.Mkdir(source, 0o700))
	require.NoError(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(target, unix.MNT_DETACH)) })
	return source, target
}

// sleeper starts a process that does nothing.
func sleeper(t testing.TB, adjust func(*exec.Cmd)) (pid int, end func()) {
	cmd := exec.Command("sleep", "1000")
	adjust(cmd)
	require.NoError(t, cmd.Start())
	end = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	t.Cleanup(end)
	return cmd.Process.Pid, end
}

func TestAMountIsAsTheTableHasItUntilItsDirectoryIsDeleted(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	for range 2 { // the second time, the table has to be read again
		source, target := bound(t)
		m, err := linux{}.Inspect(target, FileSystem)
		require.NoError(t, err)
		table, err := ownTable()
		require.NoError(t, err)
		require.NotNil(t, table.at(target))
		assert.Equal(t, Mount{Path: target, Form: FileSystem, Source: sourceIn(table.at(target)), ID: uint64(table.at(target).ID)}, m)

		_, err = linux{}.Inspect(source, FileSystem)
		assert.ErrorIs(t, err, ErrGone)
		require.NoError(t, os.Remove(source))
		_, err = linux{}.Inspect(target, FileSystem)
		assert.ErrorIs(t, err, ErrDead)
	}
}

func TestAnOpenBlockDeviceHasAUser(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	// No driver has this number, and the test only takes hold of the path.
	dir, number := t.TempDir(), int(unix.Mkdev(4095, 7))
	target, other := filepath.Join(dir, "target"), filepath.Join(dir, "another name")
	if err := unix.Mknod(target, unix.S_IFBLK|0o600, number); err != nil {
		t.Skip("this test needs the right to make a device node:", err)
	}
	require.NoError(t, unix.Mknod(other, unix.S_IFBLK|0o600, number))
	m, err := linux{}.Inspect(target, Device)
	require.NoError(t, err)
	assert.Equal(t, Source{Device: "4095:7"}, m.Source)

	held, err := os.OpenFile(other, unix.O_PATH, 0)
	require.NoError(t, err)
	pid, end := sleeper(t, func(cmd *exec.Cmd) { cmd.ExtraFiles = []*os.File{held} })
	require.NoError(t, held.Close())
	users, err := linux{}.Users([]Mount{m})
	require.NoError(t, err)
	assert.Equal(t, []User{{PID: pid, Command: "sleep", How: fmt.Sprintf("has %q open", other)}}, users)

	end()
	users, err = linux{}.Users([]Mount{m})
	require.NoError(t, err)
	assert.Empty(t, users)
}

func TestAProcessIsLookedIntoAgainOnlyOnceItHasRun(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	source, target := bound(t)
	m, err := linux{}.Inspect(target, FileSystem)
	require.NoError(t, err)
	other := t.TempDir()
	require.NoError(t, unix.Mount(source, other, "", unix.MS_BIND, ""))
	shell := exec.Command("sh", "-c", `read x; cd "$0"; echo; read x`, other)
	input, err := shell.StdinPipe()
	require.NoError(t, err)
	output, err := shell.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shell.Start())
	defer func() { _, _ = input.Close(), shell.Wait() }()
	awaitSleep := func() {
		var last *holdings
		require.Eventually(t, func() bool {
			c, err := freshCensus()
			before := last
			last = c.holdings[process(fmt.Sprint(shell.Process.Pid))]
			return err == nil && last != nil && last == before
		}, time.Minute, time.Millisecond)
	}
	awaitSleep()

	_, err = fmt.Fprintln(input)
	require.NoError(t, err)
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)
	awaitSleep()
	require.NoError(t, unix.Unmount(other, unix.MNT_DETACH)) // which the process sleeps through
	users, err := linux{}.Users([]Mount{m})
	require.NoError(t, err)
	require.Len(t, users, 1)
	assert.Equal(t, shell.Process.Pid, users[0].PID)
}

func TestLookingForUsersUnmountsNothing(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	_, target := bound(t)
	m, err := linux{}.Inspect(target, FileSystem)
	require.NoError(t, err)
	inheritor, _ := sleeper(t, func(cmd *exec.Cmd) { cmd.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS} })
	for range 3 {
		users, err := linux{}.Users([]Mount{m})
		require.NoError(t, err)
		assert.Empty(t, users)
	}
	for _, p := range []process{"self", process(fmt.Sprint(inheritor))} {
		table, err := readTable(p.file("mountinfo"))
		require.NoError(t, err)
		assert.NotNil(t, table.at(target), p)
	}
}

// BenchmarkUsers compares the check of a file system that nobody uses with a look into
// every process, which a block device takes, beside 2,000 processes in 21 namespaces.
func BenchmarkUsers(b *testing.B) {
	if !namespace.Enter(b) {
		return
	}
	_, target := bound(b)
	for i := range 2000 {
		sleeper(b, func(cmd *exec.Cmd) {
			if i%100 == 0 {
				cmd.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
			}
		})
	}
	m, err := linux{}.Inspect(target, FileSystem)
	require.NoError(b, err)
	timed := func(m Mount) time.Duration {
		began := time.Now()
		users, err := linux{}.Users([]Mount{m})
		require.NoError(b, err)
		require.Empty(b, users)
		return time.Since(began)
	}
	var first, fileSystem, device time.Duration
	for b.Loop() {
		latest.holdings = nil // as if all had run since the last look
		first += timed(m)
		fileSystem += timed(m)
		device += timed(Mount{Form: Device, Source: Source{Device: "4095:7"}})
	}
	b.ReportMetric(first.Seconds()*1000/float64(b.N), "ms/all-awake")
	b.ReportMetric(fileSystem.Seconds()*1000/float64(b.N), "ms/file-system")
	b.ReportMetric(device.Seconds()*1000/float64(b.N), "ms/device")
}
