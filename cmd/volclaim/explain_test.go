package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad/nomadtest"
	"github.com/volclaim/volclaim/structs"
)

// explained is the JSON as a script would read it.
type explained struct {
	Volumes []struct {
		Namespace, ID, Mode string
		Stuck               bool
		Claims              []explainedClaim
		Findings            []struct{ Kind string }
	}
}

type explainedClaim struct{ Allocation, Node, State, Obstacle string }

func sourceFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// giveInput sets standard input.
func giveInput(t *testing.T, content []byte) {
	file, err := os.Open(sourceFile(t, content))
	require.NoError(t, err)
	saved := os.Stdin
	os.Stdin = file
	t.Cleanup(func() {
		os.Stdin = saved
		assert.NoError(t, file.Close())
	})
}

// exited runs a command line that must end with a status.
func exited(t *testing.T, status int, args ...string) (output, message string) {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Equal(t, status, execute(t.Context(), args, &stdout, &stderr), stderr.String())
	return stdout.String(), stderr.String()
}

func TestExplainChecks(t *testing.T) {
	output, _ := exited(t, exitFailed, "explain", incidentDir, "--check")
	assert.Equal(t, printed(t, "explain", incidentDir), output)
	printed(t, "explain", incidentDir, "assets", "--check")
	printed(t, "explain", incidentDir, "db", "--check", "--to", "051")
	exited(t, exitFailed, "explain", incidentDir, "db", "--check", "--to", "052")
	_, message := refused(t, "explain", incidentDir, "bd", "--check")
	assert.Contains(t, message, `no volume is called "bd"`)
}

func TestACallUnderWayIsStuckOnlyOnceItIsOverdue(t *testing.T) {
	pending, failing := &structs.Blocker{Obstacle: structs.ObstacleCallPending}, &structs.Blocker{Obstacle: structs.ObstacleCallFailing}
	began := time.Unix(1e9, 0)
	stuck := func(b *structs.Blocker, waited time.Duration) bool {
		claim := structs.ClaimView{State: structs.ClaimStarting, Since: began, Blocker: b}
		return reportVolume(structs.VolumeView{WriteClaims: []structs.ClaimView{claim}}, began.Add(waited)).Stuck
	}
	assert.False(t, stuck(pending, time.Minute))
	assert.False(t, stuck(&structs.Blocker{Obstacle: structs.ObstacleProvisioning, Behind: pending}, time.Minute))
	assert.True(t, stuck(pending, 5*time.Minute))
	assert.True(t, stuck(&structs.Blocker{Obstacle: structs.ObstacleProvisioning, Behind: failing}, 0))
	assert.True(t, stuck(&structs.Blocker{Obstacle: structs.ObstacleClaim, Behind: pending}, 0))
}

func TestExplainSaysWhichTimeItCountsTo(t *testing.T) {
	assert.Contains(t, printed(t, "explain", incidentDir, "--to", "52"), "Durations count to 2026-01-05T09:08:35Z")
}

func TestStandardInputLeavesNoCopy(t *testing.T) {
	copies := t.TempDir()
	for want, input := range map[string]string{"reading standard input: it is empty": "", "opening standard input": "hello"} {
		giveInput(t, []byte(input))
		t.Setenv("TMPDIR", copies)
		_, message := refused(t, "explain", "-")
		assert.Contains(t, message, want)
	}
	left, err := os.ReadDir(copies)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestExplainADirectory(t *testing.T) {
	text := printed(t, "explain", incidentDir)
	assert.True(t, strings.HasPrefix(text, `volume "default/db": STUCK`), text)
	for _, want := range []string{"waits for node-down", "remedy: Fence the node", `volume "default/scratch": deregistered`, "may be uncommitted"} {
		assert.Contains(t, text, want)
	}

	volumes := parsed[explained](t, printed(t, "explain", incidentDir, "--json")).Volumes
	require.Len(t, volumes, 3)
	db, idle := volumes[0], volumes[2]
	assert.Equal(t, []string{"default", "db", "single-node-writer"}, []string{db.Namespace, db.ID, db.Mode})
	assert.Equal(t, []explainedClaim{{"db-1", "n1", "past", "node-down"}, {"db-2", "n2", "waiting", "node-down"}}, db.Claims)
	assert.Equal(t, []bool{true, false, false}, []bool{db.Stuck, volumes[1].Stuck, idle.Stuck})
	assert.Equal(t, "none", idle.Mode)
	assert.Equal(t, []explainedClaim{}, idle.Claims)

	assert.Equal(t, volumes[1:2], parsed[explained](t, printed(t, "explain", incidentDir, "default/assets", "--json")).Volumes)
	assert.Contains(t, printed(t, "explain", incidentDir, "d"), `No volume is called "d".`)
	assert.Contains(t, printed(t, "explain", incidentDir, "d", "--json"), `"volumes": []`)
}

func TestExplainABackup(t *testing.T) {
	backups, err := filepath.Glob(incidentDir + "/snapshots/*/state.bin")
	require.NoError(t, err)
	text := printed(t, "explain", backups[0], "queue")
	assert.Contains(t, text, "waits for call-failing")
	assert.NotContains(t, text, "uncommitted")
}

func TestExplainANomadSnapshot(t *testing.T) {
	type fields = nomadtest.Fields
	claim := fields{"NodeID": "n1", "ExternalNodeID": "vm-1", "Mode": 1, "AccessMode": "single-node-writer"}
	volume := func(id, mode, allocation string) nomadtest.Record {
		return nomadtest.Record{Type: nomadtest.Volume, Value: fields{
			"ID": id, "PluginID": "disks", "AccessMode": mode, "WriteClaims": fields{allocation: claim}, "Secrets": fields{"key": "hunter2"},
		}}
	}
	path := sourceFile(t, nomadtest.Snapshot(t,
		nomadtest.Record{Type: nomadtest.Node, Value: fields{"ID": "n1", "Status": "down"}},
		nomadtest.Record{Type: nomadtest.Plugin, Value: fields{"ID": "disks"}},
		nomadtest.Record{Type: nomadtest.Allocation, Value: fields{"ID": "a1", "ClientStatus": "running"}},
		volume("a-fine", "single-node-writer", "a1"),
		volume("b-stale", "multi-node-multi-writer", "a1"),
		volume("c-stuck\x1b\xff", "single-node-writer", "a2"),
	))
	text, asJSON := printed(t, "explain", path), printed(t, "explain", path, "--json")
	volumes := parsed[explained](t, asJSON).Volumes
	require.Len(t, volumes, 3)
	assert.Equal(t, []explainedClaim{{"a2", "n1", "past", ""}}, volumes[0].Claims)
	assert.Equal(t, []struct{ Kind string }{{"stale-mode"}}, volumes[1].Findings)
	assert.Equal(t, []struct{ Kind string }{{"unmount-skipped"}}, volumes[0].Findings)
	assert.Equal(t, "a-fine", volumes[2].ID)
	assert.Contains(t, text, `stale-mode: The volume's stored access mode is "multi-node-multi-writer"`)
	for _, unwanted := range []string{"hunter2", "remedy", "force-release", "ence the node", "past since", "\x1b", "\xff"} {
		assert.NotContains(t, text+asJSON, unwanted)
	}

	snap, err := os.ReadFile(path)
	require.NoError(t, err)
	giveInput(t, nomadtest.Gzip(t, snap))
	assert.Equal(t, text, printed(t, "explain", "-"))

	_, message := refused(t, "explain", path, "--to", "1")
	assert.Contains(t, message, "has no history")
	_, message = refused(t, "replay", path)
	assert.Contains(t, message, "`volclaim explain` reads it")
}

func TestExplainSaysWhyItCannotRead(t *testing.T) {
	for want, path := range map[string]string{
		"the .snap file is needed": sourceFile(t, []byte(`{"CSIVolumes": []}`)),
		"cut short":                sourceFile(t, nomadtest.Snapshot(t)[:100]),
		"Give a raft directory":    sourceFile(t, []byte("hello")),
		"not a raft directory":     t.TempDir(),
	} {
		output, message := refused(t, "explain", path, "--json")
		assert.Empty(t, output)
		assert.Contains(t, message, want)
	}
}
