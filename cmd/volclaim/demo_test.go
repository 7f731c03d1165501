package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/structs"
)

func playDemo(ctx context.Context, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = program.Execute(ctx, append([]string{"demo"}, args...), &out, &errs)
	return status, out.String(), errs.String()
}

func TestDemo(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "an incident")
	status, stdout, stderr := playDemo(t.Context(), "--data-dir", dir)
	require.Zero(t, status, stdout+stderr)
	require.Empty(t, stderr)

	rest := stdout
	for _, text := range []string{
		`attach "default/db" on "n1"`, "db-1 is writing", "goes silent", "garbage-collects db-1", "is elected",
		"waits for node-down", "remedy:", "powers n1 off", `detach "default/db" on "n1"`, `attach "default/db" on "n2"`,
		"db-2 is writing", "digests match",
	} {
		var found bool
		_, rest, found = strings.Cut(rest, text)
		require.True(t, found, "%q is missing or out of order in\n%s", text, stdout)
	}
	digests := regexp.MustCompile(`digest [0-9a-f]{64}`).FindAllString(stdout, -1)
	require.Len(t, digests, 3)
	require.Equal(t, digests[:2], digests[1:])

	for _, id := range []string{"s1", "s2", "s3"} {
		cfg := volclaim.ServerConfig{Dir: filepath.Join(dir, id)}
		output := program.Printed(t, "cluster", "recover", "--dir", cfg.Dir, "--yes", "--why=the others are lost", "--operator=ann", "--json")
		require.Equal(t, map[string]string{"recovered": cfg.Dir}, clitest.Parsed[map[string]string](t, output))
		server, err := volclaim.Open(cfg)
		require.NoError(t, err)
		snap, err := server.Read(t.Context(), volclaim.ReadOptions{})
		require.NoError(t, server.Close())
		require.NoError(t, err)
		maintenance, _ := snap.Maintenance()
		require.Equal(t, "ann", maintenance.By)
		node, _ := snap.Node("n1")
		require.Equal(t, structs.NodeFenced, node.Status, "the directory of %s has the incident", id)
	}
}

func TestDemoLeavesAUsedDirectoryAlone(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, ".notes\x1b")
	require.NoError(t, os.WriteFile(file, []byte("mine"), 0o600))
	for path, want := range map[string]string{
		dir: `holds ".notes\x1b"`, file: "not a directory", filepath.Join(file, "below"): "not a directory", "": "needs a path",
	} {
		status, stdout, stderr := playDemo(t.Context(), "--data-dir", path)
		require.Equal(t, cli.Misused, status)
		require.Empty(t, stdout)
		require.Contains(t, stderr, want)
		require.NotContains(t, stderr, "\x1b")
	}
	found, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, found, 1)
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, "mine", string(content))
}

func TestDemoFailsIfAStepDoes(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	status, _, stderr := playDemo(ctx)
	require.Equal(t, cli.Failed, status)
	require.Contains(t, stderr, "step 1")
}

func TestDemoStopsWhileStuck(t *testing.T) {
	dir := t.TempDir()
	status, stdout, stderr := playDemo(t.Context(), "--stuck", "--data-dir", dir)
	require.Zero(t, status, stdout+stderr)
	for _, id := range []string{"s1", "s2", "s3"} {
		output, _ := program.Exited(t, cli.Failed, "explain", filepath.Join(dir, id), "--check")
		require.Regexp(t, `(?s)"db-2".*waits for node-down`, output)
	}
}
