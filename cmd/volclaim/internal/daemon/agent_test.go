package daemon

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
)

func TestTheStopProgramGetsItsArgumentsAsText(t *testing.T) {
	program := filepath.Join(t.TempDir(), "stop")
	require.NoError(t, os.WriteFile(program, []byte("#!/bin/sh\nprintf '%s|' \"$@\"\ntest \"$2\" = over\n"), 0o700))
	assert.NoError(t, runStopProgram(t.Context(), program, agent.StopRequest{Allocation: "a1", Cause: agent.StopOver}))
	err := runStopProgram(t.Context(), program, agent.StopRequest{Allocation: "a 1; $HOME", Cause: agent.StopLeaseExpired})
	assert.ErrorContains(t, err, "a 1; $HOME|lease-expired|")
}

func TestSecretsComeFromTheirDirectoryOnly(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "secrets")
	require.NoError(t, os.Mkdir(dir, 0o700))
	for name, text := range map[string]string{"good": "{\"key\": \"hunter2\"}\r\n", "bad": `{"key": hunter2}`, "../outside": `{}`} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	secrets, err := readSecrets(dir, "good")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"key": "hunter2"}, secrets)
	_, err = readSecrets(dir, "bad")
	assert.ErrorContains(t, err, "not a JSON object")
	_, err = readSecrets(dir, "../outside")
	assert.ErrorContains(t, err, "escapes")
}
