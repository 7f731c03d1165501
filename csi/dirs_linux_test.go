package csi_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/namespace"
	"github.com/volclaim/volclaim/structs"
)

// A plugin that has forgotten a mount answers that there is nothing to undo.
func TestUnmountThatLeavesTheMountIsNoSuccess(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	f := newFixture(t, csitest.Features{})
	require.NoError(t, os.MkdirAll(f.node.TargetPath, 0o750))
	require.NoError(t, syscall.Mount(t.TempDir(), f.node.TargetPath, "", syscall.MS_BIND, ""))
	err := f.call(t.Context(), structs.CallUnmount)
	require.NoError(t, syscall.Unmount(f.node.TargetPath, 0))
	assert.ErrorContains(t, err, "still a mount point")
	assert.Equal(t, finished, outcomeOf(err))

	f.must(t, structs.CallUnmount)
	assert.Empty(t, f.leftInRoot(t))
}

func TestAnyUserCanReachAMountWithNoDirectoryOfItsOwn(t *testing.T) {
	f := newFixture(t, csitest.Features{})
	require.NoError(t, os.Remove(f.config.MountRoot))
	defer syscall.Umask(syscall.Umask(0o077))
	f.must(t, structs.CallMount)
	for dir := filepath.Dir(f.node.TargetPath); dir != filepath.Dir(f.config.MountRoot); dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o755), info.Mode().Perm(), dir)
	}
}

func TestADeviceIsItsOwnersOnlyWhileItIsMounted(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this test needs the right to change a file's owner")
	}
	f := newFixture(t, csitest.Features{})
	f.node.Capability.Block, f.node.Owner = true, &structs.Owner{UID: 1000, GID: 50}
	f.must(t, structs.CallMount)
	device, err := filepath.EvalSymlinks(f.node.TargetPath)
	require.NoError(t, err)
	var mounted, after syscall.Stat_t
	require.NoError(t, syscall.Stat(device, &mounted))
	f.must(t, structs.CallUnmount)
	require.NoError(t, syscall.Stat(device, &after))
	assert.EqualValues(t, 1000, mounted.Uid)
	assert.Zero(t, after.Uid)
	assert.EqualValues(t, os.Getegid(), after.Gid)
}
