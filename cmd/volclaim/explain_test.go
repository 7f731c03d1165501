package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/cli/nomad/nomadtest"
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
	assert.Equal(t, []explainedClaim{{"a2", "n1", "past", "node-down"}}, volumes[0].Claims)
	assert.Equal(t, []struct{ Kind string }{{"stale-mode"}}, volumes[1].Findings)
	assert.Equal(t, "a-fine", volumes[2].ID)
	assert.Contains(t, text, `stale-mode: The volume's stored access mode is "multi-node-multi-writer"`)
	for _, unwanted := range []string{"hunter2", "remedy", "force-release", "ence the node", "since", "\x1b", "\xff"} {
		assert.NotContains(t, text+asJSON, unwanted)
	}

	_, message := refused(t, "replay", path)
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
