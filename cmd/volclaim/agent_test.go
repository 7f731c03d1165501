package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/internal/test/testlog"
)

// TestTheTutorial types each of its commands, and repeats one that comes too early.
func TestTheTutorial(t *testing.T) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "tutorial") //nolint:usetesting // the path of a socket must be short
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	built, err := exec.Command("go", "build", "-o", dir+"/bin/", ".", "../../docs/examples/dirplugin").CombinedOutput()
	require.NoError(t, err, "%s", built)

	var output testlog.Buffer
	var agents, operators string // the server's addresses, which are not the page's fixed ones
	shell := func(line string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", strings.ReplaceAll(line, "127.0.0.1:7462", agents))
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &output, &output
		cmd.Env = []string{"PATH=" + dir + "/bin:" + os.Getenv("PATH"), "VOLCLAIM_ADDR=" + operators, "USER=newcomer"}
		return cmd
	}
	eventually := func(what string, done func() bool) {
		require.Eventually(t, done, time.Minute, 100*time.Millisecond, "%s\n%s", what, &output)
	}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		for _, line := range strings.Split(block[1], "\n") {
			line, background := strings.CutSuffix(line, " &")
			if !background {
				require.EventuallyWithT(t, func(attempt *assert.CollectT) {
					cmd := shell(line)
					cmd.Stdout, cmd.Stderr = nil, nil
					printed, err := cmd.CombinedOutput()
					require.NoError(attempt, err, "%s", printed)
					_, _ = output.Write(printed)
				}, time.Minute, 100*time.Millisecond, line)
				continue
			}
			cmd := shell("exec " + strings.Replace(line, "volclaim server", "volclaim server --agents 127.0.0.1:0 --http 127.0.0.1:0", 1))
			require.NoError(t, cmd.Start())
			t.Cleanup(func() {
				assert.NoError(t, cmd.Process.Signal(os.Interrupt))
				assert.NoError(t, cmd.Wait(), line)
			})
			eventually("the server's addresses", func() bool {
				found := regexp.MustCompile(`takes agents at (\S+), and operators at (\S+)\n`).FindStringSubmatch(output.String())
				if found != nil {
					agents, operators = found[1], found[2]
				}
				return found != nil
			})
		}
	}
	assert.Contains(t, output.String(), "\nwritten on n1\n")
	eventually("the disk is deleted", func() bool {
		left, err := os.ReadDir(filepath.Join(dir, "disks"))
		return err == nil && len(left) == 0
	})
	t.Log(output.String())
}

func TestTheDaemonsNameWhatIsWrong(t *testing.T) {
	t.Chdir(t.TempDir())
	typed := func(line string) (int, string) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel() // so that one which starts by mistake ends
		var out testlog.Buffer
		status := execute(ctx, strings.Fields(line), &out, &out)
		return status, out.String()
	}
	for _, line := range []string{"cert server 127.0.0.1", "cert node ../n1"} {
		status, out := typed(line)
		require.Zero(t, status, out)
	}
	const node, server = " --tls-ca certs/ca.pem --tls-cert certs/node-..%2Fn1.pem", " --tls-ca certs/ca.pem --tls-cert certs/server-127.0.0.1.pem"
	own, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { assert.NoError(t, own.Close()) }()
	runAgent, runServer := "agent --dir n --server "+own.Addr().String(), "server --dir s --agents 127.0.0.1:0 --http 127.0.0.1:0"

	for line, want := range map[string]string{
		"cert node ../n1":                  "file exists",
		"cert node n1 n2":                  `"node" and one ID`,
		"cert node n2 --valid-for -1h":     "more than zero",
		"agent":                            "needs --dir and --server",
		runAgent:                           "or else --insecure-plaintext",
		runAgent + " --insecure-plaintext": "needs --node",
		runAgent + node + " --insecure-plaintext":       "does not go with",
		runAgent + server:                               "of a server, not of a node",
		runAgent + node + " --node n2":                  `that of node "../n1"`,
		runAgent + node + " --watchdog file":            "needs --stop-program",
		runAgent + node + " --stop-program ./missing":   "no such file",
		runAgent + node + " --tls-ca certs/ca-key.pem":  "holds no certificate",
		runAgent + node + " --tls-key certs/ca-key.pem": "does not match",
		runServer:                                "or else --insecure-plaintext",
		runServer + node:                         "not of a server",
		runServer + server + " --down-after 1ms": "must be between",
		runServer + server + " --agents " + own.Addr().String(): "listening for agents",
	} {
		status, out := typed(line)
		assert.NotZero(t, status, line)
		assert.Contains(t, out, want, line)
	}
}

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
