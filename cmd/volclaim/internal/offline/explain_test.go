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
	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad/nomadtest"
	"github.com/volclaim/volclaim/internal/admin/api"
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

func TestExplainChecks(t *testing.T) {
	output, _ := program.Exited(t, cli.Failed, "explain", incidentDir, "--check")
	assert.Equal(t, program.Printed(t, "explain", incidentDir), output)
	program.Printed(t, "explain", incidentDir, "assets", "--check")
	program.Printed(t, "explain", incidentDir, "db", "--check", "--to", "050")
	program.Exited(t, cli.Failed, "explain", incidentDir, "db", "--check", "--to", "052")
	_, message := program.Refused(t, "explain", incidentDir, "bd", "--check")
	assert.Contains(t, message, `no volume is called "bd"`)
}

func TestExplainJudgesAsThePageDoes(t *testing.T) {
	const mounted = "plugin p\nnode n1\nnode n2\nvolume v\nplace a node=n1 volumes=v\nrun\n"
	const moving = mounted + "stop a\nplace b node=n2 volumes=v\n"
	for statements, want := range map[string]api.Verdict{
		mounted:                     api.Fine,
		mounted + "node-down n1":    api.Attention,
		moving + "wait 1m\nnode n3": api.UnderWay,
		moving + "wait 6m\nnode n3": api.Stuck,
		moving + "node-down n1":     api.Stuck,
	} {
		status := 0
		if want.NeedsOperator() {
			status = cli.Failed
		}
		output, _ := program.Exited(t, status, "explain", directoryOf(t, statements), "--check", "--json")
		assert.Equal(t, want, clitest.Parsed[explanation](t, output).Volumes[0].Verdict, statements)
	}
}

func TestExplainSaysWhichTimeItCountsTo(t *testing.T) {
	assert.Contains(t, program.Printed(t, "explain", incidentDir, "--to", "52"), "Durations count to 2026-01-05T09:08:35Z")
}

func TestStandardInputLeavesNoCopy(t *testing.T) {
	copies := t.TempDir()
	for want, input := range map[string]string{"reading standard input: it is empty": "", "opening standard input": "hello"} {
		clitest.GiveInput(t, []byte(input))
		t.Setenv("TMPDIR", copies)
		_, message := program.Refused(t, "explain", "-")
		assert.Contains(t, message, want)
	}
	left, err := os.ReadDir(copies)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestExplainADirectory(t *testing.T) {
	text := program.Printed(t, "explain", incidentDir)
	assert.True(t, strings.HasPrefix(text, `volume "default/db": STUCK`), text)
	for _, want := range []string{"waits for node-down", "remedy: Fence the node", `volume "default/scratch": deregistered`, "may be uncommitted"} {
		assert.Contains(t, text, want)
	}

	volumes := clitest.Parsed[explained](t, program.Printed(t, "explain", incidentDir, "--json")).Volumes
	require.Len(t, volumes, 3)
	db, idle := volumes[0], volumes[2]
	assert.Equal(t, []string{"default", "db", "single-node-writer"}, []string{db.Namespace, db.ID, db.Mode})
	assert.Equal(t, []explainedClaim{{"db-1", "n1", "past", "node-down"}, {"db-2", "n2", "waiting", "node-down"}}, db.Claims)
	assert.Equal(t, []bool{true, false, false}, []bool{db.Stuck, volumes[1].Stuck, idle.Stuck})
	assert.Equal(t, "none", idle.Mode)
	assert.Equal(t, []explainedClaim{}, idle.Claims)

	assert.Equal(t, volumes[1:2], clitest.Parsed[explained](t, program.Printed(t, "explain", incidentDir, "default/assets", "--json")).Volumes)
	assert.Contains(t, program.Printed(t, "explain", incidentDir, "d"), `No volume is called "d".`)
	assert.Contains(t, program.Printed(t, "explain", incidentDir, "d", "--json"), `"volumes": []`)
}

func TestExplainABackup(t *testing.T) {
	backups, err := filepath.Glob(incidentDir + "/snapshots/*/state.bin")
	require.NoError(t, err)
	text := program.Printed(t, "explain", backups[0], "queue")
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
	path := clitest.File(t, nomadtest.Snapshot(t,
		nomadtest.Record{Type: nomadtest.Node, Value: fields{"ID": "n1", "Status": "down"}},
		nomadtest.Record{Type: nomadtest.Plugin, Value: fields{"ID": "disks"}},
		nomadtest.Record{Type: nomadtest.Allocation, Value: fields{"ID": "a1", "ClientStatus": "running"}},
		volume("a-fine", "single-node-writer", "a1"),
		volume("b-stale", "multi-node-multi-writer", "a1"),
		volume("c-stuck\x1b\xff", "single-node-writer", "a2"),
	))
	text, asJSON := program.Printed(t, "explain", path), program.Printed(t, "explain", path, "--json")
	volumes := clitest.Parsed[explained](t, asJSON).Volumes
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
	clitest.GiveInput(t, nomadtest.Gzip(t, snap))
	assert.Equal(t, text, program.Printed(t, "explain", "-"))

	_, message := program.Refused(t, "explain", path, "--to", "1")
	assert.Contains(t, message, "has no history")
	_, message = program.Refused(t, "replay", path)
	assert.Contains(t, message, "`volclaim explain` reads it")
}

func TestExplainSaysWhyItCannotRead(t *testing.T) {
	for want, path := range map[string]string{
		"the .snap file is needed": clitest.File(t, []byte(`{"CSIVolumes": []}`)),
		"cut short":                clitest.File(t, nomadtest.Snapshot(t)[:100]),
		"Give a raft directory":    clitest.File(t, []byte("hello")),
		"not a raft directory":     t.TempDir(),
	} {
		output, message := program.Refused(t, "explain", path, "--json")
		assert.Contains(t, clitest.Parsed[api.Error](t, output).Message, want)
		assert.Contains(t, message, want)
	}
}
