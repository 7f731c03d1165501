// Package clitest runs command lines in tests.
package clitest

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
)

// Program makes a new root command for each run.
type Program func() *cobra.Command

// Of returns the program that has only some of the commands.
func Of(commands func() []*cobra.Command, groups ...*cobra.Group) Program {
	return func() *cobra.Command {
		root := &cobra.Command{Use: "volclaim"}
		root.AddGroup(groups...)
		root.AddCommand(commands()...)
		return root
	}
}

// Execute runs a command line, and returns its exit status.
func (p Program) Execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return cli.Execute(ctx, p(), args, stdout, stderr)
}

// Exited runs a command line that must end with a status.
func (p Program) Exited(t *testing.T, status int, args ...string) (output, message string) {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Equal(t, status, p.Execute(t.Context(), args, &stdout, &stderr), "%q\n%s%s", args, &stdout, &stderr)
	return stdout.String(), stderr.String()
}

// Printed runs a command line that must succeed.
func (p Program) Printed(t *testing.T, args ...string) string {
	t.Helper()
	output, message := p.Exited(t, 0, args...)
	assert.Empty(t, message)
	return output
}

// Refused runs a command line whose input is bad.
func (p Program) Refused(t *testing.T, args ...string) (output, message string) {
	t.Helper()
	return p.Exited(t, cli.Misused, args...)
}

// Parsed decodes JSON.
func Parsed[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// File returns the path of a new file.
func File(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// GiveInput sets standard input.
func GiveInput(t *testing.T, content []byte) {
	file, err := os.Open(File(t, content))
	require.NoError(t, err)
	saved := os.Stdin
	os.Stdin = file
	t.Cleanup(func() {
		os.Stdin = saved
		assert.NoError(t, file.Close())
	})
}

// UseServer points the commands at a server of the test's, and away from the user's settings.
func UseServer(t *testing.T, address string) {
	t.Setenv("VOLCLAIM_ADDR", address)
	t.Setenv("VOLCLAIM_OPERATOR", "on-call")
	t.Setenv("VOLCLAIM_TOKEN_FILE", "")
	t.Setenv("VOLCLAIM_CA_FILE", "")
}

// Pasted returns the arguments that a shell makes of a printed command.
func Pasted(t *testing.T, line string) []string {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	out, err := exec.CommandContext(t.Context(), "bash", "-c", `volclaim() { printf '%s\0' "$@"; }; `+line).Output()
	require.NoError(t, err)
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

// Ongoing is a command that runs until the test ends, and must then succeed.
type Ongoing struct {
	mu     sync.Mutex
	output strings.Builder
}

func (o *Ongoing) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.output.Write(text)
}

func (o *Ongoing) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.output.String()
}

// Start begins a command line.
func (p Program) Start(t *testing.T, args ...string) *Ongoing {
	o, done := new(Ongoing), make(chan int, 1)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	go func() { done <- p.Execute(ctx, args, o, o) }()
	t.Cleanup(func() {
		cancel()
		assert.Zero(t, <-done, o.String())
	})
	return o
}

// Await waits until the output matches a pattern, and returns the match.
func (o *Ongoing) Await(t *testing.T, pattern string) (match string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		match = regexp.MustCompile(pattern).FindString(o.String())
		assert.NotEmpty(t, match, o.String())
	}, 2*time.Minute, 20*time.Millisecond)
	return match
}
