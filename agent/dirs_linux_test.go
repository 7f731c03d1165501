package agent

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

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
