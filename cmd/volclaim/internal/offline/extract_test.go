package offline

import (
	"go/format"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
)

func TestExtractAnIncident(t *testing.T) {
	compacted, _ := changedIncident(t, func(logs *raftboltdb.BoltStore, snapshot uint64) error { return logs.DeleteRange(1, snapshot) })
	damaged, _ := changedIncident(t, func(logs *raftboltdb.BoltStore, _ uint64) error {
		return logs.StoreLog(&raft.Log{Index: 9, Data: []byte("x")})
	})
	for _, dir := range []string{incidentDir, compacted, damaged} {
		text := program.Printed(t, "extract", dir, "db")
		for _, want := range []string{"\nnode-down n1\n", "\ngc db-1\n", "\nexpect claim db-2 db waiting\n", "\nexpect blocked db-1 db by=node-down\n"} {
			assert.Contains(t, text, want)
		}
		assert.NotContains(t, text, "assets")
		clitest.GiveInput(t, []byte(text))
		program.Printed(t, "run", "--strict", "-")
	}

	assert.NotRegexp(t, `\b(db|n1|n2|disks)\b`, program.Printed(t, "extract", incidentDir, "db", "--anonymize"))
	assert.Contains(t, program.Printed(t, "extract", incidentDir, "db", "--to", "51"), "expect claim db-1 db mounted")
	_, message := program.Refused(t, "extract", incidentDir, "bd")
	assert.Contains(t, message, `no volume is called "bd"`)
}

func TestExtractFromABackup(t *testing.T) {
	backups, err := filepath.Glob(incidentDir + "/snapshots/*/state.bin")
	require.NoError(t, err)
	text := program.Printed(t, "extract", backups[0], "queue")
	assert.Regexp(t, `\nfail \w+ volume=queue node=\w+\n`, text)
	assert.Contains(t, text, "by=call-failing")
}

func TestExtractWritesAGoTest(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "host.go"), []byte("package host\n"), 0o600))
	path := filepath.Join(dir, "stuck-db_test.go")
	assert.Empty(t, program.Printed(t, "extract", incidentDir, "db", "-o", path))
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	formatted, err := format.Source(source)
	require.NoError(t, err)
	assert.Equal(t, string(formatted), string(source))
	for _, want := range []string{"package host_test\n", "func TestStuckDb(", program.Printed(t, "extract", incidentDir, "db")} {
		assert.Contains(t, string(source), want)
	}

	_, message := program.Refused(t, "extract", incidentDir, "assets", "-o", path)
	assert.Contains(t, message, "--force")
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, source, kept)
	program.Printed(t, "extract", incidentDir, "assets", "-o", path, "--force")
}
