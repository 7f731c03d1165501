// Package namespace gives a test mounts and processes of its own.
package namespace

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const variable = "VOLCLAIM_TEST_NAMESPACE"

// Enter runs a top-level test or benchmark again, in new mount and PID namespaces, and with a temporary
// directory in memory. Nothing that it mounts or starts there outlives it. Enter is true in that
// run. In the first it is false once the other has passed, and the test must return.
func Enter(t testing.TB) bool {
	t.Helper()
	if os.Getenv(variable) == t.Name() {
		require.NoError(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
		if err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("test", os.TempDir(), "tmpfs", 0, "")); err != nil {
			t.Skip("this test needs the right to mount:", err)
		}
		return true
	}
	dir, err := os.MkdirTemp("", "ns") //nolint:usetesting // t.TempDir is too long for the path of a socket
	require.NoError(t, err)
	defer func() { require.NoError(t, os.Remove(dir)) }()

	only := "^" + regexp.QuoteMeta(t.Name()) + "$"
	again := exec.Command(os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+only, "-test.bench="+only, "-test.benchtime="+flag.Lookup("test.benchtime").Value.String())
	again.Env = append(os.Environ(), variable+"="+t.Name(), "TMPDIR="+dir)
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	output, err := again.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("this test needs the right to make namespaces, and to mount in them:", err)
	}
	require.NoError(t, err, "%s", output)
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		_, _ = os.Stdout.Write(output)
	}
	return false
}
