package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunExitStatus(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"good":      "plugin p\nnode n\nvolume v\nfail attach times=3\nplace a node=n volumes=v\nwait 1m\nexpect claim a v mounted",
		"failing":   "plugin p\nexpect plugin p gone",
		"malformed": "plugn p",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	t.Chdir(dir)
	for _, test := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"good", 0, `claim of "a" on "default/v" is mounted`, ""},
		{"failing good", 1, "ok   good", "failing:2: expect plugin p gone: wanted it gone, found it registered"},
		{"malformed failing", 2, "FAIL failing", `malformed:1: unknown statement "plugn"; did you mean "plugin"?`},
		{"missing", 2, "", "open missing"},
		{"", 2, "", "requires at least 1 arg"},
	} {
		var stdout, stderr, again strings.Builder
		args := strings.Fields("run " + test.args)
		assert.Equal(t, test.status, execute(t.Context(), args, &stdout, &stderr), test.args)
		assert.Contains(t, stdout.String(), test.stdout)
		assert.Contains(t, stderr.String(), test.stderr)
		execute(t.Context(), args, &again, &stderr)
		assert.Equal(t, stdout.String(), again.String(), "the same file prints the same timeline")
	}
}
