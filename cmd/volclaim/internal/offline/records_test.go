package offline

import (
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
)

// directoryOf returns a raft directory with the log of a scenario.
func directoryOf(t *testing.T, statements string) string {
	s, err := scenario.Parse("incident", []byte(statements))
	require.NoError(t, err)
	r := rig.New(rig.Config{})
	defer r.Close()
	require.NoError(t, s.Play(r, nil))
	var logs []*raft.Log
	for i, entry := range r.Log() {
		logs = append(logs, &raft.Log{Index: uint64(i + 1), Data: entry})
	}
	dir := t.TempDir()
	store, err := raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	require.NoError(t, err)
	require.NoError(t, store.StoreLogs(logs))
	require.NoError(t, store.Close())
	return dir
}

func TestProvisioningDriftAndMaintenanceAreShown(t *testing.T) {
	dir := directoryOf(t, `
		plugin p
		node n1
		create made flags=hunter2 secret=hunter2
		volume astray
		run
		storage-attach astray node=n1
		wait 30m
		fail snapshot
		snapshot nightly volume=made
		fail create
		create refused
		wait 1m
		maintenance on`)

	text, asJSON := program.Printed(t, "explain", dir), program.Printed(t, "explain", dir, "--json")
	for _, want := range []string{
		`volume "default/refused": STUCK, creating`, "next step: create", `snapshot "default/nightly" of volume "default/made": STUCK`,
		"stray-attachment: ", "\n      volclaim ", "The cluster is in maintenance",
	} {
		assert.Contains(t, text, want)
	}
	report := clitest.Parsed[explanation](t, asJSON)
	require.Len(t, report.Volumes, 3)
	assert.NotNil(t, report.Volumes[0].Provisioning.Blocker)
	assert.Len(t, report.Volumes[1].Drift, 1)
	assert.Len(t, report.Snapshots, 1)
	assert.NotNil(t, report.Maintenance)
	program.Exited(t, cli.Failed, "explain", dir, "made", "--check") // for its snapshot

	made := program.Printed(t, "replay", dir, "--volume", "made")
	assert.Regexp(t, `(?s)create "default/made".*succeeded.*snapshot "default/made" as "default/nightly".*was refused`, made)
	assert.NotRegexp(t, `astray|default/refused`, made)
	assert.Regexp(t, `audit|finding`, program.Printed(t, "replay", dir, "--volume", "astray"))
	assert.NotContains(t, text+asJSON+program.Printed(t, "replay", dir, "--json"), "hunter2")
}
