package agent

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/structs"
)

func TestMountsAreLookedForInTheKernel(t *testing.T) {
	// The thread gets a table of mounts of its own, and ends with the test.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("this test needs the right to mount:", err)
	}
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))

	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	a := &Agent{cfg: Config{MountRoot: root}}
	for name, block := range map[string]bool{"a file system": false, "a device": true} {
		source, target := filepath.Join(t.TempDir(), "source"), filepath.Join(root, name)
		for _, path := range []string{source, target} {
			if block {
				require.NoError(t, os.WriteFile(path, nil, 0o600)) // a plugin binds a device to a file
			} else {
				require.NoError(t, os.Mkdir(path, 0o700))
			}
		}
		present := func() bool {
			request := structs.NodeRequest{Attachment: structs.Attachment{Capability: structs.Capability{Block: block}}, TargetPath: target}
			missing, err := a.findMissing([]journal.Mount{{Request: request}})
			require.NoError(t, err)
			return len(missing) == 0
		}
		require.NoError(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
		assert.True(t, present(), name)
		require.NoError(t, unix.Unmount(target, 0))
		assert.False(t, present(), "%s leaves its path behind", name)
	}
}

func TestAnyUserCanReachTheMountRootAndNothingElse(t *testing.T) {
	f := newFixture(t)
	f.cfg.Dir, f.cfg.PluginDir = filepath.Join(t.TempDir(), "agent"), ""
	defer unix.Umask(unix.Umask(0o077))
	f.start()
	for name, want := range map[string]os.FileMode{".": 0o755, "volumes": 0o755, "plugins": 0o700, "journal.json": 0o600} {
		info, err := os.Stat(filepath.Join(f.cfg.Dir, name))
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), name)
	}
}
