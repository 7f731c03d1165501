package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	var exported []string
	shell := func(line string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", strings.ReplaceAll(line, "127.0.0.1:7462", agents))
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &output, &output
		cmd.Env = []string{"PATH=" + dir + "/bin:" + os.Getenv("PATH"), "VOLCLAIM_ADDR=" + operators, "USER=newcomer"}
		cmd.Env = append(cmd.Env, exported...)
		return cmd
	}
	eventually := func(what string, done func() bool) {
		require.Eventually(t, done, time.Minute, 100*time.Millisecond, "%s\n%s", what, &output)
	}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		for _, line := range strings.Split(block[1], "\n") {
			if setting, ok := strings.CutPrefix(line, "export "); ok {
				exported = append(exported, setting)
				continue
			}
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
			if strings.HasPrefix(line, "volclaim server") {
				require.NoError(t, cmd.Process.Signal(syscall.SIGHUP), "the rest shows that it lives on")
			}
		}
	}
	assert.Contains(t, output.String(), "\nwritten on n1\n")
	eventually("the disk is deleted", func() bool {
		left, err := os.ReadDir(filepath.Join(dir, "disks"))
		return err == nil && len(left) == 0
	})
	t.Log(output.String())
}
