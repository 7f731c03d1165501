package csi_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/testlog"
)

const asPlugin = "VOLCLAIM_TEST_AS_PLUGIN"

// The test runs itself as the plugin, in a mount namespace of its own.
func TestDialChecksMountPropagation(t *testing.T) {
	if os.Getenv(asPlugin) != "" {
		fmt.Println(serve(t, newBackend(t, csitest.Features{}), csitest.Role{Machine: "m1"}).Socket())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}

	// The mount root is a mount of its own, so that no other changes its propagation.
	root := t.TempDir()
	if err := syscall.Mount(root, root, "", syscall.MS_BIND, ""); err != nil {
		t.Skipf("needs the right to mount: %v", err)
	}
	defer func() { assert.NoError(t, syscall.Unmount(root, 0)) }()
	for _, test := range []struct {
		theirs, ours uintptr
		want         string
	}{
		{syscall.MS_SHARED, syscall.MS_SHARED, `^$`},
		{syscall.MS_PRIVATE, syscall.MS_SHARED, "in the plugin's mount namespace"},
		{syscall.MS_SHARED, syscall.MS_PRIVATE, "in this process's mount namespace"},
	} {
		require.NoError(t, syscall.Mount("", root, "", test.theirs, ""))
		plugin := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		plugin.Env = append(os.Environ(), asPlugin+"=1")
		plugin.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
		stdin, err := plugin.StdinPipe()
		require.NoError(t, err)
		stdout, err := plugin.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, plugin.Start())
		socket, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		require.NoError(t, syscall.Mount("", root, "", test.ours, ""))

		var log testlog.Buffer
		dial(t, csi.Config{Endpoint: strings.TrimSpace(socket), Node: "n1", MountRoot: root + "/volumes", Logger: slog.New(slog.NewTextHandler(&log, nil))})
		assert.Regexp(t, test.want, log.String())
		require.NoError(t, stdin.Close())
		require.NoError(t, plugin.Wait())
	}
}
