package demo

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim/structs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onText calls f when the timeline prints a text.
type onText struct {
	text string
	f    func()
}

func (o onText) Write(p []byte) (int, error) {
	if strings.Contains(string(p), o.text) {
		o.f()
	}
	return len(p), nil
}

func TestInterruptedRunLeavesNothing(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	ctx, cancel := context.WithCancel(t.Context())
	err := Run(ctx, "", Resolved, onText{"no word to the others", cancel})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "The leader is killed")
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	require.Empty(t, left)
}

// The verdict comes from the storage's own books, and not from the script.
func TestSharedDiskFailsTheRun(t *testing.T) {
	var i *incident
	i = newIncident(t.TempDir(), onText{"Its allocation is collected", func() {
		i.storage.Preset(structs.CallAttach, structs.NodeRequest{Node: "n2", Attachment: structs.Attachment{
			Plugin: disk.Plugin, ExternalID: disk.ExternalID, ExternalNodeID: "n2",
		}})
	}})
	require.ErrorContains(t, i.play(t.Context(), Resolved), `attached to ["n1" "n2"]`)
}

func TestWrap(t *testing.T) {
	long := strings.Repeat("x", textWidth-5)
	require.Equal(t, []string{long + " four", "next"}, wrap(long+" four next\n"))
	require.Equal(t, []string{"  " + long, "    four next"}, wrap("  "+long+" four next"))
}
