//go:build unix

package main

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/csitest"
)

var hostpath = flag.String("hostpath", "", "the program of the reference CSI driver; it needs the right to mount")

func move(t *testing.T, pluginDirs, withoutMounts []string) {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	var out strings.Builder
	require.NoError(t, run(ctx, t.TempDir(), pluginDirs, withoutMounts, &out))
	assert.Equal(t, "n1 reads:\nwritten on n1\nn2 reads:\nwritten on n1\nwritten on n2\n", out.String())
}

func TestWithTheTestPlugin(t *testing.T) {
	storage, err := csitest.New(csitest.Everything())
	require.NoError(t, err)
	defer func() { assert.NoError(t, storage.Close()) }()
	var dirs []string
	for _, machine := range []string{"m1", "m2"} {
		dir := filepath.Join(storage.Dir(), machine)
		require.NoError(t, os.Mkdir(dir, 0o700))
		_, err := storage.Serve(csitest.Role{Machine: machine, Controller: true, Socket: filepath.Join(dir, "csi.sock")})
		require.NoError(t, err)
		dirs = append(dirs, dir)
	}
	move(t, dirs, []string{csitest.Name})
	assert.Empty(t, storage.Contents())
}

// The reference driver keeps its books in one process, so both workers use the same one.
func TestWithTheReferenceDriver(t *testing.T) {
	if *hostpath == "" {
		t.Skip("give -hostpath")
	}
	dir, disks := t.TempDir(), t.TempDir()
	driver := exec.CommandContext(t.Context(), *hostpath, "--endpoint", "unix://"+filepath.Join(dir, "csi.sock"),
		"--statedir", disks, "--nodeid", "m1", "--enable-attach", "--check-volume-lifecycle")
	require.NoError(t, driver.Start())
	t.Cleanup(func() { _ = driver.Wait() })
	move(t, []string{dir, dir}, nil)

	left, err := filepath.Glob(filepath.Join(disks, "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(disks, "state.json")}, left)
}

func TestItFitsOnAPage(t *testing.T) {
	lines := 0
	for _, name := range []string{"main.go", "worker.go"} {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		lines += strings.Count(string(source), "\n")
	}
	assert.LessOrEqual(t, lines, 250)
}
