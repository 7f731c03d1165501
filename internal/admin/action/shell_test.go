package action

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

func TestCommands(t *testing.T) {
	require.Equal(t, []string{
		"volclaim node fence n1 --as-of=7",
		"volclaim volume force-release 'default/db[0]' --node=n1 --detached --as-of=7",
		"volclaim node terminate --incarnation=3 --as-of=7 -- --yes",
	}, Commands([]structs.Remedy{
		{Action: structs.ActionFence, Node: "n1"},
		{Action: "from-a-later-release"},
		{Action: structs.ActionForceReleaseDetached, Volume: structs.VolumeKey{ID: "db[0]"}, Node: "n1"},
		{Action: structs.ActionTerminateNode, Node: "--yes", Incarnation: 3},
	}, 7))
}

func TestAShellReadsBackWhatWasQuoted(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	words := []string{"", "n1", "a b", "it's", `"$HOME"`, "`echo x`", "$(echo x)", "*", "~", "a;b", "#", "{a,b}", `\`, "é", "a\n1", "\x1b[2J'!\\", "\u202e7"}
	script := `printf '%s\0'`
	for _, word := range words {
		require.NotRegexp(t, `[\pC]`, quote(word))
		script += " " + quote(word)
	}
	out, err := exec.CommandContext(t.Context(), "bash", "-c", script).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(words, "\x00")+"\x00", string(out))
}
