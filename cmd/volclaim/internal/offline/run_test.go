package offline

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
)

func TestRunExitStatus(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"good":      "plugin p\nnode n\nvolume v\nfail attach times=3\nplace a node=n volumes=v\nwait 1m\nexpect claim a v mounted",
		"failing":   "plugin p\nexpect plugin p gone",
		"malformed": "plugn p",
		"idle":      "plugin p\nfail attach",

		"folder/a.scenario":        "plugin p",
		"folder/deeper/b.SCENARIO": "plugin p",
		"folder/._a.scenario":      "\x00",
		"folder/notes.txt":         "hello",
		"other/notes.txt":          "hello",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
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
		{"idle", 0, "ok   idle", "warning: idle:2"},
		{"--strict idle", 1, "FAIL idle", "idle:2"},
		{"-q folder", 0, "ok   folder/a.scenario\nok   folder/deeper/b.SCENARIO\n", ""},
		{"other good", 2, "ok   good", "other: the folder has no .scenario file"},
		{"missing", 2, "", "open missing"},
		{"", 2, "", "requires at least 1 arg"},
	} {
		var stdout, stderr, again strings.Builder
		args := strings.Fields("run " + test.args)
		assert.Equal(t, test.status, program.Execute(t.Context(), args, &stdout, &stderr), test.args)
		assert.Contains(t, stdout.String(), test.stdout)
		assert.Contains(t, stderr.String(), test.stderr)
		program.Execute(t.Context(), args, &again, &stderr)
		assert.Equal(t, stdout.String(), again.String(), "the same file prints the same timeline")
	}
}

func TestRunPrintsJSON(t *testing.T) {
	clitest.GiveInput(t, []byte("plugin p\nnode n\nvolume v\nfail detach\nwait 90s\nplace a node=n volumes=v"))
	output, message := program.Exited(t, cli.Misused, "run", "--json", "-", clitest.File(t, []byte("plugin p\nexpect plugin p gone")), "missing")
	assert.Empty(t, message)
	files := clitest.Parsed[struct{ Files []played }](t, output).Files
	require.Len(t, files, 3)
	assert.Equal(t, []string{"ok", "failed", "malformed"}, []string{files[0].Result, files[1].Result, files[2].Result})
	assert.Contains(t, files[0].Timeline, timelineLine{90, "event", `claim of "a" on "default/v" is starting`})
	require.Len(t, files[0].Warnings, 1)
	assert.Contains(t, files[0].Warnings[0], "standard input:4")
	assert.Contains(t, files[1].Error, "wanted it gone")
}
